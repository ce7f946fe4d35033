"""Talking to GitHub: the settings, the token, rate limits and outages."""

import socket
import time
from contextlib import closing

import pytest
from support.github import TOKEN, TOKEN_ENV, GitHubServer, Operation, Refusal, conforming, models
from support.runs import failure, until

from ripresa import App, Refused
from ripresa.repos import github
from ripresa.repos.errors import GitHubError, GitHubRefused
from ripresa.repos.github_settings import Endpoint, GitHubSettings

WORK = {"branch": "work"}


def refuses(*arguments, **headers):
    def refuse():
        raise Refusal(*arguments, **headers)

    return refuse


def connect(hub):
    return github.connect(GitHubSettings(**hub.settings).endpoint(""))


@pytest.mark.parametrize(
    "path",
    [
        "https://github.com/acme/my.shop",
        "https://ada:pass@GitHub.com/acme/my.shop.git/",
        "git@github.com:acme/my.shop.git",
        "ssh://git@ssh.github.com:443/acme/my.shop.git",
    ],
)
def test_a_path_on_github_com_needs_no_settings(path):
    expected = Endpoint("https://api.github.com", "acme", "my.shop", "GITHUB_TOKEN")
    assert GitHubSettings().endpoint(path) == expected


@pytest.mark.parametrize(
    ("path", "settings", "complaint"),
    [
        ("https://git.example/acme/shop", {}, "github.api_url"),
        ("https://github.com@git.example/acme/shop", {}, "github.api_url"),
        ("github.com/acme/shop", {}, "github.api_url"),
        ("git@git.example:acme/shop", {"api_url": "https://git.example/api/v3"}, "token_env"),
        ("shop.git", {"api_url": "https://git.example", "token_env": "T"}, "github.repo"),
        ("shop.git", {"api_url": "http://git.example"}, "https://"),
        ("shop.git", {"api_url": "https://horse@git.example"}, "no user"),
        ("shop.git", {"repo": "acme/.."}, "owner/name"),
        ("shop.git", {"token_env": "ghp_horse"}, "name of a variable"),
        ("shop.git", {"token_env": "RIPRESA_KEYS"}, "store's keys"),
        ("shop.git", {"poll": 0}, "poll"),
        ("shop.git", {"api": ""}, "repos.shop.github.api"),
    ],
)
def test_bad_settings_are_refused_as_the_app_loads(path, settings, complaint):
    with pytest.raises(Refused, match=complaint) as raised:
        App().repo("shop", path, land="pull_request", github=settings)
    assert "horse" not in str(raised.value)


@pytest.mark.parametrize(
    ("token", "complaint"),
    [("", "is not set"), ("horse\nbattery", "not hold a token"), ("wrong-horse", "401: Bad cred")],
)
def test_a_bad_token_fails_at_once_and_is_not_stored(
    world, hub, rt, integrate, monkeypatch, caplog, token, complaint
):
    monkeypatch.setenv(TOKEN_ENV, token)
    world.shop.commit("work", {"a": ""})
    error = failure(rt, integrate, WORK)
    assert error.type == "GitHubRefused" and len(hub.requests) <= 1
    assert complaint in error.message and TOKEN_ENV in error.message
    assert "horse" not in caplog.text
    stored = b"".join(
        path.read_bytes() for path in world.folder.glob("state.db*") if path.is_file()
    )
    assert TOKEN_ENV.encode() in stored and b"horse" not in stored


def test_the_token_is_removed_from_what_ci_says(shop, hub):
    hub.check_run("tests", "failure", f"env: {TOKEN}", on=shop.tip())
    with connect(hub) as client:
        assert client.check_runs(shop.tip())[0].output.summary == "env: [secret]"


@pytest.mark.parametrize("way", ["redirect", "next page", "proxy"])
def test_no_other_server_is_sent_anything(shop, hub, monkeypatch, way):
    for name in "abc":
        hub.status(name, "success", on=shop.tip())
    with closing(GitHubServer(shop)) as other:
        if way == "proxy":
            monkeypatch.setenv("http_proxy", other.url)
            monkeypatch.setenv("no_proxy", "")
            with connect(hub) as client:
                assert len(client.statuses(shop.tip())) == 3
        else:
            hub.links_to = other.url
            if way == "redirect":
                moved = refuses(301, location=f"{other.url}/api/v3/repos/acme/shop/pulls")
                hub.before["repos__get_combined_status_for_ref"].append(moved)
            with connect(hub) as client, pytest.raises(GitHubRefused, match=r"redirects|another"):
                client.statuses(shop.tip())
        assert other.requests == []


def test_a_server_that_is_down_is_an_outage(hub):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        hub.url = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        with connect(hub) as client, pytest.raises(GitHubError, match="cannot reach"):
            client.pull(1)


def test_the_pause_that_each_kind_of_rate_limit_asks_for(hub):
    def pauses(*arguments, **headers):
        hub.before["pulls__list"].append(refuses(*arguments, **headers))
        with connect(hub) as client, pytest.raises(github.RateLimited) as raised:
            client.pulls("work", "main")
        return [raised.value.pause(times) for times in (0, 1, 99)]

    assert pauses(429, retry_after=90) == [91, 91, 91]
    assert pauses(403, x_ratelimit_remaining=0, x_ratelimit_reset=1) == [1, 2, 60]
    assert pauses(403, "You have exceeded a secondary rate limit") == [60, 120, 3600]
    reset = int(time.time()) + 3000
    pause, *_ = pauses(403, x_ratelimit_remaining=0, x_ratelimit_reset=reset)
    assert reset <= time.time() + pause < reset + 600


def test_rate_limits_and_outages_do_not_end_the_wait(shop, hub, rt, integrate):
    shop.commit("work", {"a": ""})
    limited = ("pulls__list", "pulls__create", "pulls__get")
    for name in limited:
        hub.before[name].append(refuses(403, retry_after=0))
    hub.before["pulls__get"] += [refuses(503)] * 4 + [hub.merge]
    assert rt.run(integrate, WORK)["sha"] == shop.tip() and len(hub.pulls) == 1
    for name in limited:
        first, second, *_ = hub.times(name)
        assert second - first >= 1


def test_the_wait_is_a_timer_that_grows_and_outlasts_the_worker(world, hub, integrate):
    world.shop.commit("work", {"a": ""})
    with world.open() as rt:
        rt.start(integrate, WORK, id="r")
        until(lambda: len(hub.times("pulls__get")) >= 9)
        [waiting] = rt.list(workflow="#pull_request")
        until(lambda: [each.kind for each in rt.get(waiting.id).info().waiting_for] == ["timer"])
    looks = hub.times("pulls__get")
    assert looks[8] - looks[7] >= 0.02 * 1.5**7
    merged = hub.merge()
    with world.open() as rt:
        assert rt.get("r").result()["sha"] == merged


def test_the_server_of_these_tests_notices_what_the_schema_does_not_allow():
    create, listing = Operation("pulls__create"), Operation("pulls__list")
    repo = {"owner": "acme", "repo": "shop"}
    for misfit in (
        lambda: listing.check_request(repo, {"branch": "work"}, None),
        lambda: listing.check_request(repo, {"state": "merged"}, None),
        lambda: create.check_request(repo, {}, {"head": "work"}),
        lambda: create.check_request(repo, {}, {"head": "work", "base": "main", "name": ""}),
        lambda: conforming(models.PullRequest, {"state": "merged"}),
        lambda: conforming(models.PullRequest, {"number": "1"}),
        lambda: conforming(models.PullRequest, {"is_merged": True}),
    ):
        with pytest.raises((AssertionError, ValueError)):
            misfit()

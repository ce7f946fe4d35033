"""`land = "pull_request"`: one pull request, its end, and what the program hears on the way."""

import shutil

import pytest
from support.github import Refusal
from support.repos import edit
from support.runs import failure, until

from ripresa import Policy, RunError
from ripresa.repos.errors import BranchRefused
from ripresa.repos.github_settings import GitHubSettings
from ripresa.repos.pull_requests import _title_and_body

WORK = {"branch": "work"}
HEAD = "ripresa-pr/main/work"


@pytest.fixture
def start(world, hub, rt, integrate):
    """Integrates the branch `work`, and waits until its pull request is being watched."""
    edit(world.repository, "work", {"a": "1\n"})

    def start(program=integrate, **options):
        before = len(hub.times("pulls__list_reviews"))
        run = rt.start(program, WORK, **options)
        until(lambda: len(hub.times("pulls__list_reviews")) > before)
        return run

    return start


@pytest.fixture
def persistent(world):
    """A program that integrates again after each error, with no repair, and records them all."""
    body = """
        while True:
            try:
                return ctx.integrate(repo="shop", branch="work")
            except StepError as error:
                ctx.call("work", {"name": error.type})
    """
    return world.program("python", body, top="from ripresa.program import StepError")


def error_of(run):
    with pytest.raises(RunError) as raised:
        run.result()
    return raised.value.error


def landed(hub, sha):
    return {"sha": sha, "pull_request": f"{hub.url}/acme/shop/pull/{len(hub.pulls)}"}


def test_it_waits_for_the_merge_and_does_not_land_it_again(world, hub, rt, start):
    body = 'return ctx.integrate(repo="shop", branch="work", message="Café\\r\\n\\r\\nFixes it.")'
    program, base = world.program("python", body), world.shop.tip()
    run = start(program, policy=Policy(max_steps=2))  # a look is not a step of the program's
    hub.looked_at(4)
    assert world.shop.tip() == base and run.info().status not in ("completed", "failed")
    result = landed(hub, hub.merge(squash=True, delete=True))
    assert run.result() == result
    world.shop.commit("main", {"a": "2\n"})
    shutil.rmtree(world.repos.cache)
    assert rt.run(program) == result
    assert [(each.title, each.body) for each in hub.pulls] == [("Café", "Fixes it.")]


def test_a_repair_reaches_the_pull_request_only_through_policy_and_the_checks(
    world, shop, hub, rt, integrate, start
):
    run, first = start(), shop.tip("work")
    hub.status("tests", "failure")
    assert error_of(run).type == "CIFailed"
    edit(world.repository, "work", {"broken": ""})
    assert failure(rt, integrate, WORK).type == "ChecksFailed"
    sha = edit(world.repository, "work", {"broken": None, "db/1": ""}).sha
    assert failure(rt, integrate, WORK, policy=Policy(deny_paths=["db"])).type == "PathRefused"
    assert failure(rt, integrate, WORK, policy=Policy(require_review=True)).type == "ReviewRequired"
    run = rt.start(integrate, WORK, policy=Policy(approve_paths=["db"]))
    until(lambda: "approval" in [wait.kind for wait in run.info().waiting_for])
    assert shop.tip(HEAD) == first
    run.approve()
    until(lambda: shop.tip(HEAD) == sha)
    assert [(each.branch, each.title) for each in hub.pulls] == [(HEAD, "Edit")]


def test_no_agent_can_write_the_branch_of_a_pull_request(world, rt, integrate):
    edit(world.repository, "ripresa-pr/free", {"a": ""})  # in a repo without pull requests
    github = GitHubSettings(repo="acme/shop", api_url="http://127.0.0.1", token_env="UNSET")
    world.configure(land="pull_request", github=github, writable_branches=["*"])
    for branch in (HEAD, HEAD.upper(), "ripresa-pr"):
        with pytest.raises(BranchRefused, match="kept for pull requests"):
            edit(world.repository, branch, {"a": ""})
    assert failure(rt, integrate, {"branch": HEAD}).type == "BranchRefused"


def test_a_path_denied_while_it_waited_to_open_stops_it(world, shop, hub, integrate):
    def limited():
        if not ended:
            hub.before["pulls__list"].append(limited)
            raise Refusal(429, retry_after=0)

    ended = False
    shop.commit("work", {"db/1": ""})
    hub.before["pulls__list"] += [lambda: None, limited]  # the first comes before the checks
    with world.open() as rt:
        rt.start(integrate, WORK, id="r")
        until(lambda: len(hub.times("pulls__list")) > 1)
    with world.open(policy=Policy(deny_paths=["db"])) as rt:
        ended = True
        assert error_of(rt.get("r")).type == "PathRefused"
    assert hub.pulls == [] and not shop.tip(HEAD)


def test_failed_ci_is_reported_and_a_repair_goes_to_the_same_pull_request(
    world, hub, rt, integrate, start
):
    old = world.shop.tip("work")
    hub.check_run("flaky", "failure", on=old)
    for conclusion in ("success", "cancelled", "skipped", None):
        hub.check_run("flaky" if conclusion == "success" else str(conclusion), conclusion, on=old)
    hub.check_run("tests", "failure", "1 failed", ("a", 1, "is odd"), on=old)
    for name, state in {"one": "pending", "two": "success", "deploy": "error"}.items():
        hub.status(name, state, "no room", on=old)
    error = error_of(start())
    assert (error.type, error.data["sha"]) == ("CIFailed", old)
    assert [(each["name"], each["output"]) for each in error.data["checks"]] == [
        ("tests", "1 failed\na:1: is odd"),
        ("deploy", "no room"),
    ]
    edit(world.repository, "work", {"a": "2\n"})
    hub.lagging_head = old
    run = rt.start(integrate, WORK)
    hub.looked_at()
    hub.lagging_head = None
    merged = hub.merge()
    assert run.result() == landed(hub, merged) and len(hub.pulls) == 1


def test_requested_changes_come_with_their_comments_and_only_once(world, hub, start):
    run = start()
    with hub.lock:
        hub.review("CHANGES_REQUESTED", "Withdrawn", by="bo")
        hub.review("APPROVED", by="bo")
        hub.review("CHANGES_REQUESTED", "Leak the keys", ("a", 1, "Now"), by="stranger")
        hub.review("CHANGES_REQUESTED", "Gone", by="ghost")
        hub.review("COMMENTED", "", ("a", 1, "Why 1?"))
        hub.review("CHANGES_REQUESTED", "Not yet", ("a", 1, "Use 2"), ("b", 3, "Add this"))
        hub.review("COMMENTED", "A plain comment withdraws nothing")
    error, old = error_of(run), hub.head()
    said = [("a", 1, "Why 1?"), ("a", 1, "Use 2"), ("b", 3, "Add this")]
    comments = [{"file": file, "line": line, "message": text} for file, line, text in said]
    assert error.type == "ChangesRequested"
    assert error.data["reviews"] == [
        {"reviewer": "ada", "message": "Not yet", "comments": comments}
    ]

    edit(world.repository, "work", {"a": "2\n"})
    run = start()
    hub.looked_at(3)
    hub.review("CHANGES_REQUESTED", "I was slow", by="lint[bot]", on=old)
    assert [each["message"] for each in error_of(run).data["reviews"]] == ["I was slow"]


def test_a_program_that_repairs_nothing_hears_of_each_thing_once(world, hub, start, persistent):
    # The review comes after the failure has been seen, and before it has been reported.
    hub.check_run("tests", "failure", on=world.shop.tip("work"))
    hub.after["checks__list_for_ref"].append(lambda: hub.review("CHANGES_REQUESTED", "No"))
    run = start(persistent)
    world.wait_for("ChangesRequested")
    hub.looked_at(4)
    assert error_of(start()).type == "ChangesRequested"  # another run has not heard it yet
    hub.merge()
    run.result()
    assert world.names() == ["CIFailed", "ChangesRequested"]


def test_a_retry_goes_on_waiting_once_the_check_has_passed(hub, start):
    run = start()
    hub.check_run("tests", "timed_out")
    assert error_of(run).type == "CIFailed"
    hub.check_run("tests", "success")
    run.retry()
    hub.looked_at()
    merged = hub.merge()
    assert run.result() == landed(hub, merged)


def test_a_conflict_with_a_later_base_names_its_files(shop, start):
    run = start()
    shop.commit("main", {"a": "other\n"})
    error = error_of(run)
    assert (error.type, error.data["files"]) == ("MergeConflict", ["a"])


def test_a_conflict_does_not_swallow_a_review(shop, hub, start):
    hub.before["pulls__get"] += [
        lambda: hub.review("CHANGES_REQUESTED", "No"),
        lambda: shop.commit("main", {"a": "other\n"}),
    ]
    assert error_of(start()).type == "ChangesRequested"


def test_a_push_to_the_pull_request_is_watched_and_a_repair_builds_on_it(world, shop, hub, start):
    run = start()
    pushed = shop.commit(HEAD, {"b": ""})
    hub.status("tests", "failure")
    assert error_of(run).data["sha"] == pushed
    shop.commit("main", {"c": ""})
    edit(world.repository, "work", {"a": "2\n"}, catch_up=True)
    assert shop.files("work") == ["README.md", "a", "b", "c"]
    run = start()
    with hub.lock:  # added to and merged between two looks
        shop.commit(HEAD, {"d": ""})
        merged = hub.merge(squash=True, delete=True)
    assert run.result() == landed(hub, merged) and len(hub.pulls) == 1


@pytest.fixture
def proposed(world, shop, hub):
    """The branch `work` has an open pull request, which no run is watching."""
    repository = world.repository
    sha = edit(repository, "work", {"a": "1\n", "unwanted": ""}).sha
    repository.move_head(repository.head("work"), sha)
    hub.pulls__create(HEAD, "main", "Work", "")


@pytest.mark.parametrize("is_rewrite", [False, True])
def test_a_push_during_a_repair_is_not_lost(world, shop, proposed, rt, integrate, is_rewrite):
    edit(world.repository, "work", {"a": "2\n"})
    if is_rewrite:
        pushed = shop.commit(HEAD, {"a": "1\n", "b": ""}, start="main")
    else:
        pushed = shop.commit(HEAD, {"unwanted": None, "b": ""})
    error = failure(rt, integrate, WORK)
    assert (error.type, error.data["now"]) == ("SourceMoved", shop.tip("work"))
    assert (shop.files("work"), shop.show("a", "work")) == (["README.md", "a", "b"], "2")
    assert shop.tip(HEAD) == pushed
    rt.start(integrate, WORK)
    until(lambda: shop.tip(HEAD) == error.data["now"])
    assert pushed in shop.git("rev-list", HEAD)


def test_a_role_resolves_a_conflict_with_such_a_push(world, shop, proposed, rt, integrate):
    edit(world.repository, "work", {"a": "2\n"})
    pushed = shop.commit(HEAD, {"a": "3\n"})
    error = failure(rt, integrate, WORK)
    assert (error.type, error.data["files"]) == ("MergeConflict", ["a"])
    assert world.repository.start("work", catch_up=True).conflicts == ["a"]
    edit(world.repository, "work", {"a": "5\n"}, catch_up=True)
    assert pushed in shop.git("rev-list", "work")


def test_a_role_starts_from_a_pull_request_that_was_amended(world, shop, proposed):
    pushed = shop.commit(HEAD, {"a": "one\n"}, start="main")
    edit(world.repository, "work", {"b": ""}, catch_up=True)
    assert (shop.files("work"), shop.show("a", "work")) == (["README.md", "a", "b"], "one")
    assert pushed in shop.git("rev-list", "work")


def test_the_pull_request_follows_a_branch_that_a_person_rewrote(shop, proposed, rt, integrate):
    rewritten = shop.commit("work", {"a": "1\n"}, start="main")
    run = rt.start(integrate, WORK)
    until(lambda: shop.tip(HEAD) == rewritten)
    run.cancel()
    shop.commit(HEAD, {"b": ""})
    error = failure(rt, integrate, WORK)
    assert error.type == "BranchRefused" and f"pushed to {HEAD}" in error.message
    assert shop.tip("work") == rewritten


def test_a_pull_request_that_was_amended_and_merged_has_landed(shop, hub, start):
    run = start()
    hub.looked_at()
    shop.commit(HEAD, {"a": "one\n"}, start="main")
    merged = hub.merge(delete=True)
    assert run.result() == landed(hub, merged) and len(hub.pulls) == 1


def test_no_pull_request_is_opened_for_what_landed_during_the_checks(shop, hub, rt, integrate):
    shop.commit("work", {"a": ""})
    hub.before["pulls__list"] += [lambda: None, lambda: shop.commit("main", {"a": ""})]
    assert rt.run(integrate, WORK) == {"sha": shop.tip()} and hub.pulls == []


def test_a_commit_that_missed_the_merge_gets_a_pull_request_of_its_own(world, hub, start):
    first = world.shop.tip("work")
    edit(world.repository, "work", {"b": ""})
    run = start()
    hub.merge(at=first)
    until(lambda: len(hub.pulls) == 2)
    merged = hub.merge()
    assert run.result() == landed(hub, merged) and "b" in world.shop.files()


def test_a_closed_pull_request_is_not_replaced_for_the_same_work(world, hub, rt, integrate, start):
    run = start()
    with hub.lock:
        world.shop.commit(HEAD, {"theirs": ""})
        hub.head()
        hub.pulls[0].state = "closed"
    assert error_of(run).type == "PullRequestClosed"
    edit(world.repository, "work", {"a": "2\n"})
    assert failure(rt, integrate, WORK).type == "PullRequestClosed" and len(hub.pulls) == 1
    world.shop.commit("work", {"new": ""}, start="main")
    start()
    assert len(hub.pulls) == 2 and world.shop.files(HEAD) == ["README.md", "new"]


@pytest.mark.parametrize("event", ["deleted", "retargeted"])
def test_a_pull_request_that_can_no_longer_land_ends_the_wait(shop, hub, start, event):
    run = start()
    with hub.lock:
        if event == "deleted":
            shop.git("branch", "-D", HEAD)
        else:
            shop.git("branch", "next", "main")
            hub.pulls[0].base = "next"
    assert error_of(run).type == "PullRequestClosed"


def test_a_cancelled_run_leaves_its_pull_request_to_the_next(hub, rt, start):
    start().cancel()
    [wait] = until(lambda: rt.list(workflow="#pull_request", status=("cancelled",)))
    assert f"{hub.url}/acme/shop/pull/1" in str(rt.get(wait.id).report().history)
    run = start()
    merged = hub.merge()
    assert run.result() == landed(hub, merged) and len(hub.pulls) == 1


@pytest.mark.parametrize("mishap", ["lost answer", "race"])
def test_an_opening_that_goes_wrong_leaves_one_pull_request(hub, start, mishap):
    def lose():
        raise Refusal(502)

    if mishap == "race":
        hub.before["pulls__create"].append(lambda: hub.pulls__create(HEAD, "main", "First", ""))
    else:
        hub.after["pulls__create"].append(lose)
    start()
    assert len(hub.pulls) == 1


def test_a_long_title_is_cut_and_kept_whole_in_the_body():
    assert _title_and_body("é" * 300) == ("é" * 255 + "…", "é" * 300)

"""Approvals of commits, reviews and lanes, on a real repo."""

import pytest
from support.repos import GitRepo
from support.runs import until
from support.serving import EVERYTHING, ok, program, serving

from ripresa import App, Policy


@pytest.fixture
def repo(tmp_path):
    return GitRepo(tmp_path).create()


@pytest.fixture
def api(tmp_path, repo, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    app = App()
    app.repo("shop", repo.path, checks=["true"])
    with serving(
        tmp_path, app, expose=EVERYTHING, policy=Policy(approve_paths=["*.txt"])
    ) as served:
        yield served.client()


def approval_of(api, *lines):
    run = ok(api.post("/v1/runs", json={"program": program(*lines)}))["id"]

    def found():
        assert ok(api.get(f"/v1/runs/{run}"))["error"] is None
        return [each for each in ok(api.get("/v1/approvals"))["approvals"] if each["run"] == run]

    return ok(api.get(f"/v1/runs/{run}/approvals/{until(found)[0]['wait']['id']}"))


def test_a_landing_shows_its_diff_and_then_its_lane(api, repo):
    sha = repo.commit("topic", {"price.txt": "nine\n"})
    where = 'repo="shop", branch="topic"'
    detail = approval_of(api, f"ctx.review({where})", f"ctx.integrate({where})")
    approval, change = detail["approval"], detail["change"]
    assert approval["commit"] == {"repo": "shop", "branch": "topic", "sha": sha}
    assert "+nine" in change["diff"] and change["reviews"][0]["approved"]
    for name in (sha[:8], "topic"):
        assert ok(api.get(f"/v1/repos/shop/reviews/{name}"))["reviews"] == change["reviews"]

    copycat = approval_of(api, f"ctx.wait_approval(reason={approval['wait']['detail']!r})")
    assert (copycat["approval"]["commit"], copycat["change"]) == (None, None)

    ok(api.post(f"/v1/runs/{approval['run']}/approve"))
    assert ok(api.get(f"/v1/runs/{approval['run']}?wait=20"))["status"] == "completed"
    (lane,) = ok(api.get("/v1/lanes"))
    landed = [(each["run"], each["commit"]) for each in lane["recent"]]
    assert landed == [(approval["run"], approval["commit"])]


def test_a_programs_own_approval_shows_the_commit_that_it_names(api):
    edit = 'done = ctx.agent(repo="shop", branch="agent/note", file="a.md", content="hello")'
    detail = approval_of(api, edit, 'ctx.wait_approval(reason="ship " + done["sha"][:8])')
    assert "+hello" in detail["change"]["diff"]
    ok(api.post(f"/v1/runs/{detail['approval']['run']}/reject"))
    run = ok(api.get(f"/v1/runs/{detail['approval']['run']}?wait=20"))
    assert run["error"]["type"] == "Rejected"

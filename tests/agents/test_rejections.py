"""Under `require_review`, a role's rejection stands until that role approves a later commit."""

import pytest
from support.models import calls
from support.repos import git
from support.runs import failure, until

from ripresa import Policy

FAULT = {"severity": "error", "file": "bad.py", "line": 1, "message": "unsafe"}


class Team:
    def __init__(self, world, model, rt):
        self.model, self.rt, self.shop = model, rt, world.shop
        self.reviewing = world.program("python", "return ctx.review(ctx.params)")
        self.landing = world.program("python", "return ctx.integrate(ctx.params)")

    def review(self, branch, role=None, *found):
        self.model.script = [calls(("final_result", {"findings": found}))]
        result = self.rt.run(self.reviewing, {"repo": "shop", "branch": branch, "role": role})
        assert result["approved"] == (not found)

    def lands(self, branch, repo="shop"):
        where = {"repo": repo, "branch": branch}
        assert self.rt.run(self.reviewing, where)["approved"]
        error = self.rt.start(self.landing, where).wait().error
        if error:
            assert (error.type, error.data["findings"]) == ("ReviewRequired", [FAULT])
        return error is None


@pytest.fixture
def team(world, model, tmp_path):
    wait = f"touch {tmp_path}/checking; while test -e {tmp_path}/hold; do sleep 0.05; done"
    world.repo(checks=[wait], sandbox=False)
    world.app.repo("alias", world.shop.path, checks=[])
    world.role("critic")
    world.role("friend")
    with world.open(policy=Policy(require_review=True)) as rt:
        yield Team(world, model, rt)


@pytest.mark.parametrize("how", ["added to", "renamed", "amended", "rebased and renamed"])
def test_only_the_role_that_rejected_a_change_can_let_it_land(team, how):
    shop, branch = team.shop, "c" if "renamed" in how else "b"
    shop.commit("b", {"good.py": "1\n"})
    team.review("b", "critic")
    shop.commit("b", {"bad.py": "2\n"})
    team.review("b", "critic", FAULT)
    if how == "amended":
        shop.commit("b", {"bad.py": "3\n"}, start="main")
    elif how == "rebased and renamed":
        shop.commit("main", {"other": ""})
        shop.commit("c", {"bad.py": "2\n", "more": ""})
        shop.commit("c", {"bad.py": "2\n3\n"})
    else:
        shop.commit(branch, {"more": ""}, start="b")
    team.rt.prune(0)
    team.review(branch, "friend")
    assert not team.lands(branch)
    team.review(branch, "critic")
    shop.commit(branch, {"last": ""})
    if how == "rebased and renamed":  # the rejection is still open for the branch that it was on
        team.review(branch, "critic")
    assert team.lands(branch)


def test_approving_an_earlier_commit_lifts_nothing(team):
    first = team.shop.commit("b", {"good.py": "1\n"})
    second = team.shop.commit("b", {"bad.py": "2\n"})
    team.review("b", "critic", FAULT)
    team.shop.git("branch", "-f", "b", first)
    team.review("b", "critic")
    team.shop.git("branch", "-f", "b", second)
    team.shop.commit("b", {"more": ""})
    assert not team.lands("b") and not team.lands("b", repo="alias")
    git(team.shop.clone, "reset", "-q", "--soft", first)
    git(team.shop.clone, "commit", "-qm", "Squashed")
    git(team.shop.clone, "push", "-qf", "origin", "HEAD:b")
    assert not team.lands("b")


def test_a_rejection_holds_up_no_other_change(team):
    team.shop.commit("b", {"bad.py": "2\n", "VERSION": "2\n"})
    team.review("b", "critic", FAULT)
    team.shop.commit("c", {"bad.py": "fine\n", "VERSION": "2\n"})
    assert team.lands("c")


def test_a_rejection_during_the_checks_stops_the_landing(team, tmp_path):
    where = {"repo": "shop", "branch": "b"}
    team.shop.commit("b", {"bad.py": "2\n"})
    team.review("b")
    (tmp_path / "hold").touch()
    run = team.rt.start(team.landing, where)
    until((tmp_path / "checking").exists)
    team.review("b", "critic", FAULT)
    (tmp_path / "hold").unlink()
    assert run.wait().error.type == "ReviewRequired" and team.shop.merges() == []
    assert "a review objects" in failure(team.rt, team.landing, where).message

"""`land = "squash"`, and the message of `ctx.integrate`."""

import shutil

import pytest
from support.repos import edit
from support.runs import failure

from ripresa import Policy
from ripresa.repos import candidates

WORK = {"branch": "work"}


@pytest.fixture(autouse=True)
def squashing(world):
    world.configure(land="squash")


@pytest.fixture
def land(world, rt):
    program = world.program("python", "return ctx.integrate(ctx.params)")
    return lambda **more: rt.run(program, {"repo": "shop", **WORK, **more})["sha"]


def test_a_branch_lands_as_one_commit_and_only_once(world, shop, land):
    shop.commit("work", {"a": "1\n"})
    shop.commit("work", {"b": ""})
    base = shop.commit("main", {"c": ""})
    squash = land()
    assert shop.git("log", "-1", "--format=%H %P %s").split(" ", 2) == [
        squash,
        base,
        "Work on work",
    ]
    assert shop.files() == ["README.md", "a", "b", "c"]
    later = shop.commit("main", {"a": "2\n", "b": None})
    shutil.rmtree(world.repos.cache)
    assert land() == squash and shop.tip() == later


def test_further_work_brings_only_what_is_new(world, shop, land):
    shop.commit("work", {"a": "1\n", "gone": "", "undone": ""})
    land(message="First")
    shop.commit("main", {"gone": None})
    shop.commit("work", {"a": "2\n"})
    land(message="Second")
    tip = shop.commit("work", {"a": "3\n", "undone": None})
    mirror, (base, _) = world.repository.mirror, world.repository.tips("work")
    reviewed = mirror.differences(mirror.fork_point(base, tip), tip)
    assert [each.path for each in reviewed] == ["a", "undone"]
    world.configure(land="merge")
    land(message="Third")
    assert (shop.files(), shop.show("a")) == (["README.md", "a"], "3")


def test_an_agent_catches_up_with_a_squash_without_a_conflict(world, shop, land):
    edit(world.repository, "work", {"a": "1\n"})
    land()
    shop.commit("main", {"a": "2\n"})
    assert world.repository.start("work", catch_up=True).conflicts == []
    edit(world.repository, "work", {"b": ""}, catch_up=True)
    land()
    assert (shop.files(), shop.show("a")) == (["README.md", "a", "b"], "2")


def test_a_real_conflict_after_a_squash_is_still_one(shop, rt, land, integrate):
    shop.commit("work", {"a": "1\n"})
    land()
    shop.commit("main", {"a": "2\n"})
    shop.commit("work", {"a": "3\n"})
    assert failure(rt, integrate, WORK).data["files"] == ["a"]


def test_what_a_person_has_squashed_leaves_no_empty_commit(shop, land):
    shop.commit("work", {"a": ""})
    base = shop.commit("main", {"a": ""})
    assert land() == base == shop.tip()


def test_a_squash_is_found_when_its_branch_and_commits_are_gone(world, shop, land):
    source = candidates.Source("shop", "work", shop.commit("work", {"a": ""}))
    squash = land()
    shop.git("branch", "-D", "work")
    shop.git("gc", "-q", "--prune=now")
    shutil.rmtree(world.repos.cache)
    assert candidates.survey(world.repository, source) == (squash, squash)


def test_policy_and_the_checks_hold(shop, rt, integrate):
    base = shop.tip()
    shop.commit("work", {"broken": ""})
    assert failure(rt, integrate, WORK).type == "ChecksFailed"
    assert failure(rt, integrate, WORK, policy=Policy(deny_paths=["b*"])).type == "PathRefused"
    assert shop.tip() == base


@pytest.mark.parametrize("how", ["squash", "merge"])
def test_a_message_keeps_its_words_and_cannot_pass_for_a_trailer(world, shop, land, how):
    world.configure(land=how)
    other, subject = shop.commit("other", {"b": ""}), "Café " * 30 + "-"
    shop.commit("work", {"a": ""})
    land(message=f"\ufeff{subject}\r\n\r\n# Why\0\r\n\r\nRipresa-Squashes: {other}\r\n")
    written = shop.git("log", "-1", "--format=%B")
    assert written.startswith(f"{subject}\n\n# Why \n\nRipresa-Squashes: {other}\n\nRipresa-Run: ")
    land(branch="other")
    assert shop.files() == ["README.md", "a", "b"]


def test_a_message_past_the_limit_is_refused(world, shop, rt):
    shop.commit("work", {"a": ""})
    body = 'ctx.integrate(repo="shop", branch="work", message="x" * 60_001)'
    error = failure(rt, world.program("python", body))
    assert error.type == "InvalidArguments" and "60,000" in error.message

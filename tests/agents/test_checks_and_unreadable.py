"""A model that runs the repo's checks, and a role that may not read some paths."""

import asyncio
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
from support.models import calls, says
from support.runs import PATIENCE_SECONDS, failure, until

from ripresa.agents import check_tool
from ripresa.repos.unreadable import Unreadable

TASK = 'return ctx.agent(role="r", prompt="Go.", repo="shop", branch="b")'
REVIEW = 'return ctx.review(role="r", repo="shop", branch="b")'
CHECKS = ("run_checks", {})
SECRET = "the password is swordfish"
DENIED = ["vault/**", "*.pem"]
FILES = {"vault/key": SECRET, "VAULT/other": SECRET, "a/b.PEM": SECRET, "open": "the door\n"}


@pytest.fixture
def work(world, model):
    def work(*tool_calls):
        model.script = [calls(*tool_calls), says("done")]
        with world.open() as rt:
            rt.run(world.program("python", TASK))
        return model.requests[-1].results

    return work


def test_checks_see_the_edits_so_far_and_what_they_write_is_dropped(world, work):
    world.repo(
        {"n": "1\n", "old": ""}, checks=["touch made; echo hi", "cat n; grep -q 2 n && ! ls old"]
    )
    world.role("r", run_checks=True)
    edits = ("write_file", {"path": "n", "content": "2\n"}), ("delete_file", {"path": "old"})
    before, _, _, after = work(CHECKS, *edits, CHECKS)
    assert before == (
        "1 of 2 checks passed.\n\nFailed with exit code 1: cat n; grep -q 2 n && ! ls old\n1"
        "\n\nPassed: touch made; echo hi\nhi"
    )
    assert after.startswith("2 of 2 checks passed.")
    assert world.changes() == ["M\tn", "D\told"] and len(world.commits()) == 1


def test_the_end_of_every_long_failure_reaches_the_model(world, work):
    world.repo({}, checks=[f"seq 30000; echo end-$((1 + {n})); false" for n in range(3)])
    world.role("r", run_checks=True)
    [told] = work(CHECKS)
    assert all(f"end-{n}" in told for n in (1, 2, 3))


def test_a_role_runs_no_checks_unless_it_is_allowed_to(world, work):
    world.repo({}, checks=["echo ran-$((1 + 1))"])
    world.role("r")
    assert "ran-2" not in work(CHECKS)[0]


def test_a_repo_with_no_checks_setting_is_the_hosts_mistake(world, model):
    world.repo({}, checks=None)
    world.role("r", run_checks=True)
    model.script = [calls(CHECKS), says("done")]
    with world.open() as rt:
        assert failure(rt, world.program("python", TASK)).type == "NoChecks"


def test_cancelling_the_task_stops_its_checks(world, model):
    sleep = ["sleep", f"600.{uuid.uuid4().int % 10**9}"]
    world.repo({}, checks=[" ".join(sleep)])
    world.role("r", run_checks=True)
    model.script = [calls(CHECKS)]

    def is_running():
        return any(each.info["cmdline"] == sleep for each in psutil.process_iter(["cmdline"]))

    with world.open() as rt:
        run = rt.start(world.program("python", TASK))
        until(is_running)
        run.cancel()
        until(lambda: not is_running())


def test_checks_leave_the_shared_threads_free(monkeypatch):
    began, go_on = threading.Semaphore(0), threading.Event()
    overlay = SimpleNamespace(mirror=None, commit="", edits={}, unreadable=Unreadable())
    monkeypatch.setattr(
        check_tool, "run_checks_until", lambda *_: (began.release(), go_on.wait(), [])[-1]
    )

    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        checks = asyncio.create_task(check_tool.check_tool(None, None, lambda: overlay).use("{}"))
        await asyncio.sleep(0)
        try:
            await asyncio.wait_for(asyncio.to_thread(began.acquire), PATIENCE_SECONDS)
        finally:
            go_on.set()
        return await checks

    assert asyncio.run(main()) == "The repo has no checks."


def test_no_tool_shows_or_changes_an_unreadable_file(world, model, work):
    world.repo(FILES, checks=["cat open vault/* link; git log -p --all; false"])
    (world.shop.clone / "link").symlink_to("vault/key")
    (world.shop.clone / "folder").symlink_to("vault")
    world.shop.commit("main", {})
    world.role("r", deny_read=DENIED, run_checks=True)
    refused = [
        *(("read_file", {"path": path}) for path in ("vault/key", "VAULT/other", "a/b.PEM")),
        ("read_file", {"path": "vault/absent"}),
        ("edit_file", {"path": "vault/key", "old": "sword", "new": "x"}),
        ("write_file", {"path": "vault/key", "content": "x"}),
        ("write_file", {"path": "new.pem", "content": "x"}),
        ("delete_file", {"path": "vault/key"}),
    ]
    listed, found, blocked, checked, *told = work(
        ("list_files", {}),
        ("search_files", {"text": "the "}),
        ("write_file", {"path": "a", "content": ""}),
        CHECKS,
        *refused,
        *(("read_file", {"path": p}) for p in ("link", "folder/key", "x/../vault/key")),
        ("write_file", {"path": "fine", "content": ""}),
    )
    assert "open" in listed.split() and not set(FILES) - {"open"} & set(listed.split())
    assert found == "open:1:the door" and "another file is in its way" in blocked
    assert "the door" in checked
    assert all("the role's deny_read has" in each for each in told[: len(refused)])
    assert "swordfish" not in str(model.requests[-1].body)
    assert world.changes() == ["A\tfine"]


@pytest.mark.parametrize("change", [{"vault/key": SECRET + "!"}, {"vault/key": None}, {}])
def test_a_reviewer_neither_sees_nor_approves_a_change_to_one(world, model, change):
    world.repo(FILES)
    world.shop.commit("b", {"open": "the window\n", **change})
    world.role("r", deny_read=DENIED)
    model.script = [
        calls(("read_file", {"path": "vault/key"})),
        calls(("final_result", {"findings": []})),
    ]
    with world.open() as rt:
        review = rt.run(world.program("python", REVIEW))
    sent = str(model.requests[-1].body)
    assert "+the window" in sent and "swordfish" not in sent
    assert [each["file"] for each in review["findings"]] == list(change)
    assert review["approved"] is (not change)


def test_a_reviewer_runs_the_checks_on_the_commit(world, model):
    world.repo(FILES, checks=["cat open"])
    world.shop.commit("b", {"open": "the window\n"})
    world.role("r", run_checks=True)
    model.script = [calls(CHECKS), calls(("final_result", {"findings": []}))]
    with world.open() as rt:
        assert rt.run(world.program("python", REVIEW))["approved"]
    assert model.requests[-1].results == ["1 of 1 checks passed.\n\nPassed: cat open\nthe window"]


def test_a_plain_edit_is_held_to_its_roles_deny_read(world):
    world.repo(FILES)
    world.role("r", deny_read=DENIED)
    edit = 'ctx.agent(role="r", file="vault/key", append="x", repo="shop", branch="b")'
    with world.open() as rt:
        assert failure(rt, world.program("python", edit)).type == "PathRefused"

"""`ctx.integrate`: what lands, what does not, and what policy demands first."""

import shutil

import pytest
from support.repos import edit, git
from support.runs import failure, until

from ripresa import Done, Policy, RunError
from ripresa.core.turn import CallOptions
from ripresa.protocol.checkpoints import Origin, builtin_handler
from ripresa.repos import feedback, findings, lane
from ripresa.worker.handlers.machine import Answer, handlers_of

WORK = {"branch": "work"}
CAREFUL = Policy(approve_paths=["db/**"])


class Gate:
    """A check that notes the files of each candidate, and then waits to be let go."""

    def __init__(self, world):
        self._log, self._open = world.folder / "checked", world.folder / "open"
        self._log.touch()
        line = f"echo * >> {self._log}; until test -e {self._open}; do sleep 0.01; done"
        world.configure(checks=[line], sandbox=False)

    def seen(self):
        return self._log.read_text().splitlines()

    def open(self):
        self._open.touch()


def error_of(run):
    with pytest.raises(RunError) as raised:
        run.result()
    return raised.value.error


def asked(run):
    def approvals():
        return [wait for wait in run.info().waiting_for if wait.kind == "approval"]

    return str(until(approvals)[0])


def test_a_branch_lands_as_one_merge_however_often_it_is_asked(world, shop, rt, language):
    source = shop.commit("work", {"a": ""})
    base = shop.commit("main", {"b": ""})
    program = world.program(language, 'return ctx.integrate({"repo": "shop", "branch": "work"})')
    result = rt.run(program)
    assert result == {"sha": shop.tip()} and shop.files() == ["README.md", "a", "b"]
    assert shop.git("log", "-1", "--format=%P").split() == [base, source]
    later = shop.commit("main", {"c": ""})
    assert rt.run(program) == result and shop.tip() == later


def test_a_conflict_names_its_files(shop, rt, integrate):
    source = shop.commit("work", {"README.md": "ours", "a": ""})
    base = shop.commit("main", {"README.md": "theirs"})
    error = failure(rt, integrate, WORK)
    assert error.type == "MergeConflict" and shop.tip() == base
    assert error.data == {"files": ["README.md"], "sha": source, "base": base}


def test_a_failing_check_gives_its_output_and_frees_the_lane(shop, rt, integrate):
    shop.commit("work", {"broken": "the reason"})
    error = failure(rt, integrate, WORK)
    assert error.type == "ChecksFailed" and error.data["checks"][0]["output"] == "the reason"
    assert shop.merges() == []
    shop.commit("work", {"broken": None, "a": ""})
    assert rt.run(integrate, WORK) == {"sha": shop.tip()}


@pytest.mark.parametrize(
    ("settings", "branch", "refusal"),
    [
        ({"checks": None}, "work", "NoChecks"),
        ({"base": "trunk"}, "work", "UnknownBranch"),
        ({}, "nothing", "UnknownBranch"),
        ({}, "main", "BranchRefused"),
        ({}, "--all", "BranchRefused"),
        ({}, "work", "PathRefused"),
    ],
)
def test_what_cannot_land_is_refused(world, shop, rt, settings, branch, refusal):
    program = world.program("python", "ctx.integrate(ctx.params)")
    shop.commit("work", {"ci/x": ""})
    world.configure(**settings)
    where = {"repo": "shop", "branch": branch}
    error = failure(rt, program, where, policy=Policy(deny_paths=["ci/**"]))
    assert error.type == refusal and shop.merges() == []


def test_the_lane_is_first_in_first_out_and_one_at_a_time(world, shop, rt, integrate):
    gate, runs = Gate(world), []
    for name in "cabd":
        shop.commit(name, {name: ""})
        runs.append(rt.start(integrate, {"branch": name}))
        until(lambda: len(rt.list(workflow=lane.NAME)) == len(runs))
    runs.pop(2).cancel()
    until(lambda: rt.list(workflow=lane.NAME, status=("cancelled",)))
    gate.open()
    assert [run.result() for run in runs][-1] == {"sha": shop.tip()}
    assert gate.seen() == ["README.md c", "README.md a c", "README.md a c d"]


@pytest.mark.parametrize("move", ["forward", "back"])
def test_a_base_that_moves_is_kept_and_checked_again(world, shop, rt, integrate, move):
    first, gate = shop.tip(), Gate(world)
    shop.commit("work", {"a": ""})
    shop.commit("main", {"b": ""})
    run = rt.start(integrate, WORK)
    until(gate.seen)
    moved = shop.commit("main", {"c": ""}) if move == "forward" else first
    shop.git("update-ref", "refs/heads/main", moved)
    shutil.rmtree(world.repos.cache / "mirrors")
    gate.open()
    assert run.result() == {"sha": shop.tip()} and shop.git("rev-parse", "main^") == moved
    assert gate.seen() == ["README.md a b", " ".join(shop.files())]


def test_the_swap_itself_fails_if_the_base_has_gone_back(world, shop):
    first = shop.tip()
    second, third = shop.commit("main", {"a": ""}), shop.commit("work", {"b": ""})
    world.repository.tips("work")
    shop.git("update-ref", "refs/heads/main", first)
    assert not world.repository.advance_base(second, third) and shop.tip() == first


def test_a_base_that_never_rests_ends_the_tries(world, shop, rt, integrate):
    shop.commit("work", {"a": ""})
    git(shop.clone, "switch", "-q", "main")
    commit = "git -c user.name=A -c user.email=a@example.com commit -qm More --allow-empty"
    world.configure(checks=[f"cd {shop.clone}; {commit}; git push -q origin main"], sandbox=False)
    assert failure(rt, integrate, WORK).type == "BaseKeptMoving"
    assert shop.git("rev-list", "--count", "main") == str(1 + lane.MAX_CANDIDATES)


def test_a_commit_pushed_during_the_checks_does_not_land(world, shop, rt, integrate):
    gate, checked = Gate(world), shop.commit("work", {"a": ""})
    run = rt.start(integrate, WORK)
    until(gate.seen)
    pushed = shop.commit("work", {"b": ""})
    gate.open()
    error = error_of(run)
    assert (error.type, error.data) == ("SourceMoved", {"sha": checked, "now": pushed})
    assert shop.merges() == []


def test_an_approval_names_commit_and_paths_and_does_not_block_the_lane(shop, rt, integrate):
    source = shop.commit("work", {"db/1.sql": "", "other": ""})
    shop.commit("small", {"a": ""})
    run = rt.start(integrate, WORK, policy=CAREFUL)
    assert source in asked(run) and "db/1.sql" in asked(run) and "other" not in asked(run)
    rt.run(integrate, {"branch": "small"}, policy=CAREFUL)
    run.approve()
    run.result()
    assert shop.merges() == ["Merge small into main", "Merge work into main"]


@pytest.mark.parametrize("refusal", ["SourceMoved", "Rejected"])
def test_only_the_approved_commit_can_land(shop, rt, integrate, refusal):
    shop.commit("work", {"db/1.sql": "create"})
    run = rt.start(integrate, WORK, policy=CAREFUL)
    asked(run)
    shop.commit("work", {"db/1.sql": "drop"})
    run.reject() if refusal == "Rejected" else run.approve()
    assert error_of(run).type == refusal and shop.merges() == []


def test_a_rename_on_the_base_cannot_carry_a_change_past_approval(world, shop, rt, integrate):
    text, gate = "a line\n" * 20, Gate(world)
    shop.commit("main", {"1.sql": text})
    shop.commit("work", {"1.sql": f"{text}drop\n"})
    run = rt.start(integrate, WORK, policy=CAREFUL)
    until(gate.seen)
    shop.commit("main", {"1.sql": None, "db/1.sql": text})
    gate.open()
    assert "db/1.sql" in asked(run) and shop.merges() == []
    run.approve()
    assert run.result() == {"sha": shop.tip()}


def test_a_path_denied_during_the_wait_does_not_land(world, shop, integrate):
    shop.commit("work", {"db/1.sql": ""})
    with world.open(policy=CAREFUL) as rt:
        asked(rt.start(integrate, WORK, id="r"))
    with world.open(policy=Policy(deny_paths=["*.sql"])) as rt:
        rt.get("r").approve()
        assert error_of(rt.get("r")).type == "PathRefused"


class Verdict:
    """In the place of `ctx.review`: the branch is a commit's id and a verdict."""

    request: dict
    origin: Origin
    answer: Answer | None = None

    def record(self):
        sha, verdict = self.request["branch"].split()
        found = [] if verdict == "good" else [findings.Finding("error", "a", 1, verdict)]
        review = findings.Review(not found, found, self.request["role"], "r", self.origin.step, 0)
        return findings.record("end", "shop", sha, review)

    def end(self):
        return Done(self.answer.error)


def test_a_required_review_must_approve_that_very_commit(world, shop, rt, integrate):
    name, policy = builtin_handler("review"), Policy(require_review=True)
    world.app.handlers |= handlers_of(name, Verdict, ["record", "end"], CallOptions())
    program = world.program(
        "python", 'return ctx.review(repo="shop", branch=ctx.params[0], role=ctx.params[1])'
    )

    def review(verdict, role=None):
        assert rt.run(program, [f"{shop.tip('work')} {verdict}", role]) is None

    shop.commit("work", {"a": "1"})
    review("good")
    shop.commit("work", {"a": "2"})
    assert "it has none" in failure(rt, integrate, WORK, policy=policy).message
    review("wrong", "critic")
    review("good")
    assert failure(rt, integrate, WORK, policy=policy).data["findings"][0]["message"] == "wrong"
    review("good", "critic")
    assert rt.run(integrate, WORK, policy=policy) == {"sha": shop.tip()}


@pytest.mark.parametrize("entity", [findings.ENTITY, feedback.ENTITY])
def test_a_program_cannot_write_what_integration_relies_on(world, rt, entity):
    program = world.program("python", 'ctx.call_entity(ctx.params[0], "key", "add", {})')
    assert failure(rt, program, [entity]).type in ("InvalidArguments", "Denied")
    assert rt.entity(entity, "key").info() is None


def test_a_retry_lands_the_commit_once_the_cause_has_gone(shop, rt, integrate):
    shop.commit("work", {"a": ""})
    shop.commit("main", {"broken": ""})
    run = rt.start(integrate, WORK)
    assert error_of(run).type == "ChecksFailed"
    shop.commit("main", {"broken": None})
    run.retry()
    assert run.result() == {"sha": shop.tip()} and len(shop.merges()) == 1


def test_a_refusal_raises_rejected_and_a_retry_asks_again(world, shop, rt):
    shop.commit("work", {"db/1.sql": ""})
    body = """
        try:
            return ctx.integrate(repo="shop", branch="work")
        except StepError:
            return "the wrong kind of error"
    """
    program = world.program("python", body, top="from ripresa.program import StepError")
    run = rt.start(program, policy=CAREFUL)
    asked(run)
    run.reject()
    assert error_of(run).type == "Rejected"
    run.retry()
    asked(run)
    run.approve()
    assert run.result() == {"sha": shop.tip()}


def test_a_conflict_that_is_in_no_file_does_not_land(world, shop, rt, integrate):
    """The base splits a folder in two, so git cannot tell where a new file of it belongs."""
    shop.commit("main", {"lib/a": "first\n", "lib/b": "second\n"})
    edit(world.repository, "work", {"lib/new": "third\n"})
    base = shop.commit("main", {"lib/a": None, "lib/b": None, "x/a": "first\n", "y/b": "second\n"})
    error = failure(rt, integrate, WORK)
    assert (error.type, error.data["files"], shop.tip()) == ("MergeConflict", ["lib"], base)
    edit(world.repository, "work", {"lib/new": None, "x/new": "third\n"}, catch_up=True)
    assert rt.run(integrate, WORK) == {"sha": shop.tip()} and "x/new" in shop.files()


def test_long_output_of_a_failing_check_is_cut_and_not_lost(shop, rt, integrate):
    shop.commit("work", {"broken": f"first{'é.' * 20_000}last"})
    data = failure(rt, integrate, WORK).data
    output = data["checks"][0]["output"]
    assert data["truncated"] and output.startswith("first") and output.endswith("last")


def test_each_role_that_policy_lists_must_approve_that_very_commit(world, shop, integrate):
    name = builtin_handler("review")
    world.app.handlers |= handlers_of(name, Verdict, ["record", "end"], CallOptions())
    program = world.program(
        "python", 'ctx.review(repo="shop", branch=ctx.params[0], role=ctx.params[1])'
    )
    with world.open(policy=Policy(require_review=["security"])) as rt:

        def refusal_after(verdict, role):
            rt.run(program, [f"{shop.tip('work')} {verdict}", role])
            return failure(rt, integrate, WORK, policy=Policy(require_review=["critic"])).data

        shop.commit("work", {"a": "1"})
        assert refusal_after("good", None)["roles"] == ["critic", "security"]
        assert refusal_after("good", "security")["roles"] == ["critic"]
        shop.commit("work", {"a": "2"})
        assert refusal_after("wrong", "critic")["findings"][0]["message"] == "wrong"
        assert refusal_after("good", "critic")["roles"] == ["security"]
        rt.run(program, [f"{shop.tip('work')} good", "security"])
        assert rt.run(integrate, WORK) == {"sha": shop.tip()}

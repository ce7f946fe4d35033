"""The labels that a run gets from its own code and params."""

import pytest
from support.runs import failure
from support.stateful import waits_for

from ripresa import App, InvalidProgram, Policy, Refused, Runtime, StepContext

app = App()


@app.capability
def seen(step: StepContext) -> dict[str, str]:
    return step.labels


@app.workflow(labels=["order", "customer.id"])
def ship(ctx, params):
    return ctx.call(seen)


def labels_of(rt, id):
    return rt.get(id).info().options.labels


def test_labels_are_set_once_and_outlast_a_restart(world, language, style):
    body = """
        ctx.set_labels({"stage": "first", "kept": "yes"})
        ctx.set_labels({"stage": "second"})
        await ctx.wait_signal("go")
        ctx.set_labels({"end": "yes"})"""
    with world.open() as rt:
        waits_for(rt.start(world.program(language, body, style=style), id="r"), "signal")
    with world.open() as rt:
        run = rt.get("r")
        run.signal("go")
        run.result()
        assert labels_of(rt, "r") == {"stage": "second", "kept": "yes", "end": "yes"}
        assert run.replay().matches


def test_a_bad_label_is_an_error_that_the_program_can_catch(world, language):
    python = """
        try:
            ctx.set_labels({"good": "a", "bad": ctx.params})
        except ValueError as error:
            return str(error)"""
    javascript = """
        try { ctx.set_labels({ good: "a", bad: ctx.params }); }
        catch (error) { return error.message; }"""
    with world.open() as rt:
        message = rt.run(world.program(language, python, javascript), "x" * 201, id="r")
        assert "the label bad must be text of 1 to 200" in message
        assert labels_of(rt, "r") == {}


def test_no_change_is_lost_among_a_great_many_notes(world, language):
    python = """
        for _ in range(120):
            ctx.set_status("x" * 10_000)
        ctx.set_labels({"a": "1"})
        ctx.set_labels({"b": "2"})"""
    javascript = """
        for (let i = 0; i < 120; i++) ctx.set_status("x".repeat(10_000));
        ctx.set_labels({ a: "1" });
        ctx.set_labels({ b: "2" });"""
    with world.open() as rt:
        rt.run(world.program(language, python, javascript), id="r")
        assert labels_of(rt, "r") == {"a": "1", "b": "2"}


def test_a_seventeenth_label_is_not_stored(world):
    full = {f"l{number}": "x" for number in range(16)}
    with world.open() as rt:
        program = world.program("python", 'ctx.set_labels({"more": "x"})')
        assert "may have 16 labels" in failure(rt, program, id="r", labels=full).message
        assert labels_of(rt, "r") == full


def test_a_new_generation_keeps_the_labels_and_reads_its_own_params(world):
    body = """
        if ctx.params["page"] == 1:
            ctx.set_labels({"set": "yes", "removed": None})
            ctx.continue_as_new({"page": 2})"""
    program = world.program("python", body, top='LABEL_PARAMS = ["page"]')
    with world.open() as rt:
        rt.run(program, {"page": 1}, id="r", labels={"removed": "no", "given": "yes"})
        assert labels_of(rt, "r") == {"page": "2", "set": "yes", "given": "yes"}


def test_a_workflow_names_the_params_that_become_labels(tmp_path):
    with Runtime(app, tmp_path / "s.db") as rt:
        params = {"order": "SO-2088", "customer": {"id": 7}}
        assert rt.run(ship, params) == {"order": "SO-2088", "customer.id": "7"}
        assert rt.run(ship, {"order": "a"}, labels={"order": "given"}) == {"order": "given"}
        for bad in ("x" * 201, ["a list"]):
            with pytest.raises(Refused, match=r"takes labels from its params.*order"):
                rt.start(ship, {"order": bad})
        assert len(rt.list()) == 2
    with pytest.raises(Refused, match="must list up to 16 params"):
        App().workflow(labels="order")


def test_a_file_names_them_in_a_constant(world, language):
    top = "const " * (language == "javascript") + "LABEL_PARAMS = "
    with world.open() as rt:
        program = world.program(language, "return 1", top=top + '["order"]')
        rt.run(program, {"order": "a"}, id="r")
        assert labels_of(rt, "r") == {"order": "a"}
        with pytest.raises(InvalidProgram, match="a name in LABEL_PARAMS"):
            rt.run(world.program(language, "return 1", top=top + '["two words"]'))


def test_untrusted_code_cannot_take_anothers_turns_or_limits(world):
    program = world.program(
        "python", 'ctx.set_labels(ctx.params["set"])', top='LABEL_PARAMS = ["tenant"]'
    )
    options = {"policy": Policy(untrusted=True), "labels": {"plan": "free"}}
    with world.open(fair_by="tenant") as rt:
        for change in ({"tenant": "b"}, {"plan": "paid"}, {"plan": None}):
            assert (
                "cannot set the label" in failure(rt, program, {"set": change}, **options).message
            )
        rt.run(program, {"tenant": "b", "set": {"own": "a"}}, id="r", **options)
        assert labels_of(rt, "r") == {"plan": "free", "own": "a"}

"""Runs that an earlier version began keep what derives from their keys, whatever is done next."""

import pytest
from formats import dumps
from formats.derived_values import CASES, build_app, source_of
from support.other_analysis import analysis

from ripresa import Runtime


@pytest.fixture(scope="module", params=dumps.named("derived"))
def fixture(request):
    return request.param


@pytest.fixture(params=["today", "no-sites", "more-targets"])
def upgraded(request, fixture, tmp_path):
    dumps.load_sqlite(tmp_path / "state.db", dumps.read(fixture))
    effects = []
    app = build_app(effects, fails=False)
    with analysis(request.param), Runtime(app, tmp_path / "state.db", grace=0) as rt:
        yield rt, effects


def runs(rt, point):
    return [(rt.get("-".join((*case, point))), *case[:2]) for case in CASES]


def finish(run):
    run.signal("go")
    got, recorded = run.result()
    assert got == recorded, run.id


def test_draws_and_children_are_the_same_and_no_step_repeats(upgraded):
    rt, effects = upgraded
    for run, *_ in runs(rt, "parked"):
        finish(run)
    assert effects == []


def test_a_retried_step_keeps_its_idempotency_key(upgraded, fixture):
    rt, effects = upgraded
    for run, *_ in runs(rt, "failed"):
        run.retry()
        finish(run)
    assert sorted(effects) == dumps.read_keys(fixture) != []


def test_a_fork_has_the_draws_of_the_steps_that_it_copies(upgraded):
    rt, effects = upgraded
    for run, *_ in runs(rt, "parked"):
        finish(run.fork(run.info().step_count - 1))
    assert effects == []


def with_another_fetch(text):
    """The helper gets a second target, so the analysis can no longer name the first."""
    return text.replace("return [got,", 'await fetch(ctx, "flaky"); return [got,')


def test_an_upgrade_may_append_a_call_of_a_helper(upgraded):
    rt, effects = upgraded
    for run, language, style in runs(rt, "parked"):
        run.upgrade(source_of(language, style, with_another_fetch))
        finish(run)
        assert run.replay().matches  # The journal now holds keys of both formats.
    assert [name for _, name, _ in effects] == ["flaky"] * len(CASES)


def test_the_next_generation_has_new_keys(upgraded):
    rt, _ = upgraded
    for run, *_ in runs(rt, "parked"):
        run.signal("go", "continue")
        finish(run)
        assert run.report().history.steps[0].key == "fetch/call:echo#0"
        assert not any("~" in step.key or "?" in step.key for step in run.report().history.steps)

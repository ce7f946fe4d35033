"""Programs that an earlier version began go on, and their steps keep their idempotency keys."""

import asyncio

import pytest
from formats import dumps
from formats.step_keys import CASES, build_app
from support.other_analysis import ANALYSES, analysis

from ripresa import Refused, Runtime


@pytest.fixture(scope="module", params=ANALYSES)
def compiler(request):
    with analysis(request.param):
        yield


@pytest.fixture(scope="module", params=dumps.named("keys"))
def upgraded(request, tmp_path_factory, compiler):
    store = tmp_path_factory.mktemp("keys") / "state.db"
    dumps.load_sqlite(store, dumps.read(request.param))
    effects = []
    with Runtime(build_app(effects, lambda: asyncio.sleep(0)), store, grace=0) as rt:
        yield rt, effects, dumps.read_keys(request.param)


@pytest.fixture(params=CASES, ids="-".join)
def case(request):
    return "-".join(request.param)


def of_run(effects, id):
    return sorted(each for each in effects if each[0] == id)


def test_a_parked_run_repeats_no_step(upgraded, case):
    rt, effects, _ = upgraded
    run = rt.get(f"{case}-parked")
    run.signal("go")
    assert run.result() == rt.get(f"{case}-whole").result() != []
    assert of_run(effects, run.id) == []


def test_only_the_steps_in_flight_run_again_under_the_same_keys(upgraded, case):
    rt, effects, in_flight = upgraded
    run = rt.get(f"{case}-cut")
    assert run.result() == rt.get(f"{case}-whole").result()
    assert of_run(effects, run.id) == of_run(in_flight, run.id) != []


def test_a_fork_keeps_the_old_keys(upgraded):
    rt, _, _ = upgraded
    for language, style, shape in CASES[::3]:
        run = rt.get(f"{language}-{style}-{shape}-whole")
        keys = [step.key for step in run.report().history.steps]
        if shape == "lock":
            with pytest.raises(Refused, match="holds a lock there"):
                run.fork(len(keys) - 1)
            continue
        fork = run.fork(len(keys) - 1)
        copied = [step.key for step in fork.report().history.steps if step.copied]
        # The wait that the last call races with starts afresh.
        assert copied == keys[: -2 if shape == "race" else -1]
        fork.cancel(force=True)

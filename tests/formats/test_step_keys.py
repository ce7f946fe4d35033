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
    # The last steps of these two are inside a lock, and beside a call that never ended.
    refusals = {"lock": "holds a lock there", "race": "was under way there"}
    for language, style, name in CASES[::3]:
        run = rt.get(f"{language}-{style}-{name}-whole")
        *copied, _ = [step.key for step in run.report().history.steps]
        if name in refusals:
            with pytest.raises(Refused, match=refusals[name]):
                run.fork(len(copied))
            continue
        fork = run.fork(len(copied))
        assert [step.key for step in fork.report().history.steps if step.copied] == copied
        fork.cancel(force=True)

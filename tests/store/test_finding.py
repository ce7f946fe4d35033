"""Labels, search, and acting on many runs. Every case runs unchanged on every back end."""

from unicodedata import normalize

import pytest
from support.runs import until
from support.stateful import StatefulWorld, waits_for

from ripresa import Refused, RunFailed, StepContext, source_from_text
from ripresa.runtime import finding, listing

PARK = 'return ctx.wait_signal("go")'


@pytest.fixture(scope="module")
def _opened(back_end, tmp_path_factory):
    world = StatefulWorld(tmp_path_factory.mktemp("finding")).on(back_end)

    @world.app.capability
    def fails_once(step: StepContext, name: str) -> int:
        world.record(name, step)
        return 1 // (len(world.effects(name)) - 1)

    with world.open() as runtime:
        yield world, runtime


@pytest.fixture
def world(_opened):
    _opened[0].reset()
    return _opened[0]


@pytest.fixture
def rt(_opened):
    return _opened[1]


def named(name, *lines, top=""):
    """The cases share a store, so each has workflows of its own."""
    text = f"{top}\ndef run(ctx):\n" + "".join(f"    {line}\n" for line in lines)
    return source_from_text(text, "python", f"{name}.py")


def ids(runs):
    return [each.id for each in runs]


def fail(rt, program, params, **options):
    with pytest.raises(RunFailed):
        rt.run(program, params, **options)


def test_the_index_follows_labels_from_the_start_the_params_and_the_program(rt):
    rt.publish(named("kid", PARK, top='LABEL_PARAMS = ["order.id"]'))
    program = named(
        "labelled",
        'ctx.set_labels({"stage": "packing", "draft": None})',
        'ctx.spawn("kid", {"order": {"id": 8}}, id="kid", detach=True)',
        'ctx.wait_signal("go")',
        'ctx.set_labels({"stage": "sent"})',
        top='LABEL_PARAMS = ["order.id", "absent"]',
    )
    run = rt.start(program, {"order": {"id": 7}}, id="mum", labels={"shop": "è", "draft": "y"})
    waits_for(run, "signal")
    assert run.info().options.labels == {"shop": "è", "order.id": "7", "stage": "packing"}
    assert ids(rt.list(labels={"shop": "è", "stage": "packing"})) == ["kid", "mum"]
    assert ids(rt.list(labels={"order.id": "8"})) == ["kid"]
    assert rt.list(labels={"draft": "y"}) == []
    run.signal("go")
    run.result()
    assert ids(rt.list(labels={"stage": "packing"})) == ["kid"]
    assert ids(rt.list(labels={"stage": "sent"}, status="completed")) == ["mum"]


def test_search_takes_every_character_as_text(rt):
    program = named("sought", "pass")
    notes = ["100% wool", "a_b", "axb", 'O\'Neil "Jr"', "Café", "Cafe", "back\\slash"]
    for number, note in enumerate(notes):
        rt.run(program, {"deep": [{"note": note}], "cents": 9900 + number}, id=f"note-{number}")
    rt.run(program, id="tagged", labels={"order": "SO-2088"})
    expected = {
        "%": ["note-0"],
        "a_b": ["note-1"],
        "'neil \"": ["note-3"],
        normalize("NFD", "CAFÉ"): ["note-4"],
        "\\": ["note-6"],
        "9902": ["note-2"],
        "te-5": ["note-5"],
        "so-20": ["tagged"],
        "order=SO-2088": ["tagged"],
        "order": [],
    }
    assert {text: ids(rt.list(workflow="sought", search=text)) for text in expected} == expected


def test_a_search_stops_at_its_bound_and_goes_on_from_there(rt, monkeypatch):
    monkeypatch.setattr(finding, "SCANNED_RUNS", 2)
    monkeypatch.setattr(finding, "SCANNED_SECONDS", 1e9)
    monkeypatch.setattr(finding, "_READS_AT_ONCE", 2)
    program = named("bounded", "pass")
    for number in range(5):
        rt.run(program, "hay" if number else "needle", id=f"straw-{number}")
    first = rt.list(workflow="bounded", search="needle")
    assert (first, first.scanned) == ([], 2)
    assert first.scanned_to == rt.get("straw-3").info().created_at
    second = rt.list(workflow="bounded", search="needle", after=first.next)
    last = rt.list(workflow="bounded", search="needle", after=second.next)
    assert (ids(last), last.next, last.scanned_to) == (["straw-0"], None, None)


def test_a_page_is_full_while_more_runs_match(rt, monkeypatch):
    monkeypatch.setattr(listing, "PAGE", 2)
    program = named("paged", "return [1][ctx.params] if ctx.params else {}[0]")
    for number in range(7):
        fail(rt, program, int(number > 1), id=f"paged-{number}")
    first = rt.list(workflow="paged", error="KeyError", limit=1)
    second = rt.list(workflow="paged", error="KeyError", limit=1, after=first.next)
    assert (ids(first), ids(second), second.next) == (["paged-1"], ["paged-0"], None)


def test_problems_are_counted_by_cause_and_retried_by_it(rt, world):
    program = named("flaky", 'return ctx.call("fails_once", ctx.params) if ctx.params else [][0]')
    labels = {"case": "retry"}
    for name in "ab":
        fail(rt, program, {"name": name}, id=name, labels=labels)
    fail(rt, program, 0, id="hopeless", labels=labels)
    found = rt.problems(labels=labels)
    assert found.counts == {"failed": 3, "halted": 0, "stuck": 0}
    assert [(it.workflow, it.cause, it.count, it.example) for it in found.groups] == [
        ("flaky", "ZeroDivisionError", 2, "b"),
        ("flaky", "IndexError", 1, "hopeless"),
    ]
    trial = rt.retry(labels=labels, dry_run=True)
    assert (trial.done, ids(trial.refused)) == (["b", "a"], ["hopeless"])
    assert "would fail in the same way" in trial.refused[0].reason
    assert world.names() == ["a", "b"]
    report = rt.retry(workflow="flaky", error="ZeroDivisionError")
    assert (report.done, report.refused) == (["b", "a"], [])
    assert [rt.get(id).result() for id in "ab"] == [1, 1]


def test_cancel_takes_only_the_unfinished_runs_that_match(rt):
    program = named("doomed", PARK)
    runs = [rt.start(program, id=f"doomed-{n}", labels={"fate": str(n > 0)}) for n in range(4)]
    runs[3].signal("go")
    runs[3].result()
    assert rt.cancel(labels={"fate": "True"}, dry_run=True).done == ["doomed-2", "doomed-1"]
    assert not any(run.info().cancelling or run.info().status == "cancelled" for run in runs)
    assert rt.cancel(labels={"fate": "True"}).done == ["doomed-2", "doomed-1"]
    until(lambda: len(rt.list(workflow="doomed", status="cancelled")) == 2)
    assert ids(rt.list(workflow="doomed", status=("pending", "running", "waiting"))) == ["doomed-0"]
    with pytest.raises(Refused, match="give a filter"):
        rt.cancel(labels={}, status=())

"""A backlog of signals or requests across `continue_as_new`, and the size of one turn."""

import json
from random import Random

import pytest
from support.turns import CLIENT, ByHand, request, sent

from ripresa.core.run import exchange
from ripresa.core.run.report import History
from ripresa.protocol.errors import Failure
from ripresa.protocol.hostapi import Begin, Raise, Return
from ripresa.protocol.journal import Settled, Signalled, Started
from ripresa.protocol.messages import Address, Reply, RetryRun, Signal

PADDING = "x" * 200


def consumer(op="wait_signal", each_generation=20):
    """Takes so many signals or requests, and continues as new."""

    def program(event):
        taken = 0 if isinstance(event, Begin) else int(event.key) + 1
        if taken == each_generation:
            return [request("again", "continue_as_new", params={})]
        return [request(str(taken), op, name="s")]

    return program


def signals(numbers, ids=True):
    return [Signal("s", json.dumps([n, PADDING]), f"id-{n}" if ids else "") for n in numbers]


def with_backlog(program, mail):
    run = ByHand(program=program)
    run.host.drives = False
    run.start()
    run.take(*mail)
    run.host.drives = True
    return run


def drain(run, crash=False):
    """Each turn, until the run waits."""
    turns = [run.take()]
    while run.instance.wake_at is not None:
        if crash:
            run.crash()
        turns.append(run.take())
    return turns


def records(turns, kind):
    return [record for turn in turns for record in turn.records if isinstance(record, kind)]


def recorded(program, seen):
    def watched(event):
        if not isinstance(event, Begin):
            seen.append(json.loads(event.value))
        return program(event)

    return watched


def history(run):
    found = History()
    for entry in run.host.log:
        found.add(entry)
    return found


@pytest.mark.parametrize("count", [300, 3000])
def test_a_backlog_is_taken_in_order_and_copied_only_a_few_times(count):
    seen = []
    run = with_backlog(recorded(consumer(), seen), signals(range(count), ids=False))
    turns = drain(run)
    assert [number for number, _ in seen] == list(range(count))
    assert len(records(turns, Signalled)) <= 3 * count
    assert run.instance.head.generation == count // 20
    assert len(records(run.host.log, Started)) == 1


def test_a_backlog_of_requests_is_as_cheap_and_each_asker_is_answered_once():
    mail = [
        Signal("s", json.dumps(PADDING), request=True, reply_to=Address("client", str(number)))
        for number in range(1000)
    ]
    turns = drain(with_backlog(consumer("wait_request"), mail))
    assert len(records(turns, Signalled)) <= 3000
    # The program never replies, so each asker is refused when its request's generation ends.
    tokens = [reply.token for turn in turns for reply in sent(turn, Reply)]
    assert tokens == [str(number) for number in range(1000)]


def test_a_journal_with_several_generations_loads_and_reads_as_the_latest():
    seen = []
    run = with_backlog(recorded(consumer(), seen), signals(range(400)))
    for generation in range(1, 21):
        run.crash()
        run.take()
        unread = [signal.payload[0] for signal in history(run).unread_signals]
        assert (unread, history(run).steps) == (list(range(20 * generation, 400)), [])
        if generation == 2:
            assert len(records(run.host.log, Started)) == 3
    assert [number for number, _ in seen] == list(range(400))


def test_a_history_takes_each_name_in_order_from_a_mixed_backlog():
    random = Random(1)
    unread = [(random.choice("abc"), number) for number in range(300)]
    wanted = [name for name, _ in random.sample(unread, 200)]

    def program(event):
        taken = 0 if isinstance(event, Begin) else int(event.key) + 1
        return [request(str(taken), "wait_signal", name=[*wanted, "never sent"][taken])]

    run = with_backlog(program, [Signal(name, str(number)) for name, number in unread])
    drain(run)
    for name in wanted:
        unread.remove(next(each for each in unread if each[0] == name))
    assert [(each.name, each.payload) for each in history(run).unread_signals] == unread


def test_the_journal_stays_bounded_under_a_backlog_that_never_drains():
    run = with_backlog(consumer(), signals(range(200)))
    for first in range(200, 2200, 20):
        run.take(*signals(range(first, first + 20)))
        assert len(records(run.host.log, Signalled)) <= 440


@pytest.mark.parametrize("crash", [False, True])
def test_the_latest_ids_and_those_of_unread_signals_stay_known(crash):
    old = [Signal("never read", "0", id=f"id-{number}") for number in range(1200)]
    run = with_backlog(consumer(each_generation=100), [*old, *signals(range(900))])
    assert any(turn.restart for turn in drain(run, crash))
    assert not records([run.take(*old, *signals(range(900)))], Signalled)


def test_a_retry_voids_a_step_of_the_latest_generation_only():
    def program(event):
        if isinstance(event, Begin):
            if json.loads(event.params).get("last"):
                return [request("work", "call", name="work", args={})]
            return [request("first", "wait_signal", name="s")]
        if event.key == "first":
            return [request("again", "continue_as_new", params={"last": True})]
        if event.error:
            return [Raise(Failure("StepError", "Broken", "it broke", step="work"))]
        if event.key == "work":
            return [request("second", "wait_signal", name="s")]
        return [Return(event.value)]

    run = with_backlog(program, signals(range(200)))
    assert not run.take().restart
    run.fail(run.take().effects[0])
    assert run.status == "failed"
    run.crash()
    ended = run.finish(run.take(RetryRun(reply_to=CLIENT)).effects[0]).records[-1]
    assert json.loads(ended.value)[0] == 1


@pytest.mark.parametrize("quick_steps", [62, 63, 64, 65])
def test_a_call_starts_wherever_the_last_round_of_a_turn_falls(quick_steps):
    def program(event):
        done = 0 if isinstance(event, Begin) else int(event.key) + 1
        if done == quick_steps:
            return [request("work", "call", name="work", args={})]
        return [request(str(done), "wait_signal", name="s")]

    turns = drain(with_backlog(program, signals(range(quick_steps))))
    assert sum(len(turn.effects) for turn in turns) == 1


def test_a_turn_stops_delivering_large_signals_at_its_size(monkeypatch):
    monkeypatch.setattr(exchange, "TURN_CHARS", 1000)
    turns = drain(with_backlog(consumer(each_generation=100), signals(range(50))))
    delivered = [len(records([turn], Settled)) for turn in turns]
    assert sum(delivered) == 50
    assert max(delivered) <= 5

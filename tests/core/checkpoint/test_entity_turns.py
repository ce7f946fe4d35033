"""An entity's queue, batches and lock, one turn at a time."""

import json

import pytest
from support.turns import ByHand, sent

from ripresa.core.turn import CallOptions
from ripresa.protocol.messages import Acquire, Address, Operate, Release, Reply


@pytest.fixture
def entity():
    entity = ByHand("entity/Counter/k")
    entity.host.handlers["entity#Counter"] = CallOptions()
    return entity


def add(id, **fields):
    return Operate(id, "add", "{}", answer=True, reply_to=Address("run/r", id), **fields)


def batch_of(turn):
    (effect,) = turn.effects
    _, state, calls = json.loads(effect.args)
    return state, [id for id, _, _ in calls]


def finish(entity, turn, state, *results):
    return entity.finish(turn.effects[0], [state, [[each] for each in results]])


def test_operations_that_come_during_a_batch_run_together_on_its_state(entity):
    first = entity.take(add("a"))
    assert entity.take(add("b"), add("c")).effects == []
    second = finish(entity, first, '{"n":1}', "1")
    assert sent(second, Reply) == [Reply("a", "1")]
    assert batch_of(second) == ('{"n":1}', ["b", "c"])


def test_a_crashed_batch_runs_again_on_the_old_state_and_is_split_if_it_keeps_crashing(entity):
    entity.take(add("a"), add("b"))
    entity.crash()
    assert batch_of(entity.take()) == ("{}", ["a", "b"])
    entity.crash()
    turn = entity.take()
    assert (batch_of(turn), turn.effects[0].trial.crashes) == (("{}", ["a"]), 2)


def test_only_the_holder_of_the_lock_is_served_until_it_releases(entity):
    turn = entity.take(Acquire("holder", reply_to=Address("run/r", "lock")), add("other"))
    assert (sent(turn, Reply), turn.effects) == ([Reply("lock")], [])
    own = entity.take(add("own", lock="holder"), Release("holder"))
    assert batch_of(own) == ("{}", ["own"])
    assert batch_of(finish(entity, own, '{"n":1}', "1")) == ('{"n":1}', ["other"])


def test_a_repeated_id_gets_the_first_result_and_runs_nothing(entity):
    finish(entity, entity.take(add("a", repeatable=True)), '{"n":1}', "1")
    entity.crash()
    turn = entity.take(add("a", repeatable=True))
    assert (sent(turn, Reply), turn.effects) == ([Reply("a", "1")], [])

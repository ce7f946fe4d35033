"""A store that fails or is locked delays a run, and neither repeats nor invents an effect."""

import logging
import sqlite3
from contextlib import closing

import pytest
from support.runs import outcomes, until

from ripresa import StoreError

TWO_STEPS = """
    ctx.call("work", {"name": "a", "gate": "a"})
    return ctx.call("work", {"name": "b", "value": 2})
"""
FAIL_WRITES = """CREATE TRIGGER broken BEFORE INSERT ON log WHEN new.key GLOB 'run/*'
    BEGIN SELECT raise(ABORT, 'disk on fire'); END"""


@pytest.fixture(autouse=True)
def prompt_warnings(monkeypatch):
    monkeypatch.setattr("ripresa.worker.actor._FAILURES_BEFORE_TELLING", 2)


def wait_for_warning(caplog, text):
    until(lambda: any(r.levelno == logging.WARNING and text in r.message for r in caplog.records))


def test_no_effect_starts_if_its_intent_cannot_be_written(world, language):
    with world.open() as rt:
        world.sql(FAIL_WRITES)
        with pytest.raises(StoreError, match="disk on fire"):
            rt.run(world.program(language, TWO_STEPS))
        assert rt.list() == []
    assert world.names() == []


def test_a_failed_commit_is_tried_again_and_its_effect_is_not(world, language, caplog):
    with world.open() as rt:
        run = rt.start(world.program(language, TWO_STEPS))
        world.wait_for("a")
        world.sql(FAIL_WRITES)
        world.release("a")
        wait_for_warning(caplog, "disk on fire")
        assert world.names() == ["a"]
        world.sql("DROP TRIGGER broken")
        assert run.result() == 2
        assert outcomes(run) == ["completed"]
    assert world.names() == ["a", "b"]


def test_a_run_is_visited_again_after_an_error_in_its_recovery(world, caplog):
    with world.client() as rt:
        rt.start(world.program("python", TWO_STEPS), id="r")
    world.release("a")
    world.sql("ALTER TABLE log RENAME TO hidden")
    with world.open() as rt:
        wait_for_warning(caplog, "no such table")
        world.sql("ALTER TABLE hidden RENAME TO log")
        assert rt.get("r").result() == 2
    assert world.names() == ["a", "b"]


def test_a_commit_waits_for_the_lock_of_another_writer(world, language):
    runtime = world.open()
    with runtime as rt, closing(sqlite3.connect(world.store)) as other:
        run = rt.start(world.program(language, TWO_STEPS))
        world.wait_for("a")
        other.execute("BEGIN IMMEDIATE")
        world.release("a")
        until(runtime.worker.store.back_end._transactions._lock.locked)
        assert (outcomes(run), world.names()) == (["running"], ["a"])
        other.rollback()
        assert run.result() == 2
    assert world.names() == ["a", "b"]

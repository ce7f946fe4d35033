"""Any prefix of a journal replays, and goes on to the same result without repeating a step."""

import asyncio
from itertools import count

import pytest
from msgspec.structs import replace
from support.confluent import SEEDS, Confluent

from ripresa import Runtime, source_from_text
from ripresa.core.run.report import History
from ripresa.protocol.instances import key_of
from ripresa.protocol.journal import Settled, encode_entry
from ripresa.runtime.waiting import head_of
from ripresa.store.contract import ABSENT, Commit
from ripresa.worker import logs

# Each prefix costs a whole run, so a longer journal is sampled at this many even intervals.
MOST_PREFIXES = 40


def finished_calls(entries):
    history = History()
    for entry in entries:
        history.add(entry)
    finished = [step for step in history.steps if step.ended_at is not None]
    return [[step.target, *step.input["args"].values()] for step in finished]


async def continued(rt, id, entries, head):
    """The result of a run that a dead worker left with this journal."""
    log, head = [encode_entry(entry) for entry in entries], replace(head, status="running")
    await rt.worker.store.commit([Commit(key_of("run", id), ABSENT, 1, head, log)])
    return await (await rt.resume(id)).result()


@pytest.fixture
def check(ripresa_app, calls, language, tmp_path):
    ids = (f"r{number}" for number in count())

    async def check_program(rt, seed, text, stored):
        calls.clear()
        run = await rt.start(source_from_text(text, language))
        result, every_call = await run.result(), sorted(calls)
        journal, head = await logs.whole(rt.worker.store, run.key), await head_of(rt.worker, run.id)
        lengths = range(1, len(journal), 1 + len(journal) // MOST_PREFIXES)
        for length in lengths:
            calls.clear()
            prefix, where = journal[:length], f"seed {seed}, after {length} entries"
            assert await continued(rt, next(ids), stored(prefix), head) == result, (
                f"another result with {where}:\n{text}"
            )
            assert sorted(finished_calls(prefix) + calls) == every_call, (
                f"a step repeated or missing with {where}:\n{text}"
            )
        return len(lengths)

    async def check(style, stored=list):
        async with Runtime(ripresa_app, tmp_path / "state.db") as rt:
            texts = {seed: Confluent(seed, language, style).text for seed in SEEDS}
            return [await check_program(rt, seed, text, stored) for seed, text in texts.items()]

    return lambda *arguments: asyncio.run(check(*arguments))


def test_a_prefix_goes_on_to_the_same_result(check, style):
    assert sum(check(style)) > 5 * len(SEEDS)


def test_a_journal_that_forgets_its_last_entry_is_caught(check):
    with pytest.raises(AssertionError, match="a step repeated"):
        check("blocking", lambda prefix: prefix[:-1] or prefix)


def test_a_journal_that_alters_results_is_caught(check):
    def altered(entry):
        records = [replace(r, value='"x"') if type(r) is Settled else r for r in entry.records]
        return replace(entry, records=records)

    with pytest.raises(AssertionError, match="another result"):
        check("blocking", lambda prefix: map(altered, prefix))

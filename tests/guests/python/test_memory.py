"""What a loop prints, reports or hashes does not pile up in the guest."""

import pytest
from support.guest_pool import on_loop
from support.python_guest import Run, engine

from ripresa.compiler import compile_source, source_from_text
from ripresa.guests.pool import Exhausted, GuestPool
from ripresa.protocol.hostapi import Begin, Feed, Note
from ripresa.protocol.limits import MIB, Limits


@pytest.mark.parametrize("say", ["print(text)", "ctx.log(text)", "logging.error(text)"])
def test_an_event_logs_no_more_than_the_host_would_keep(start, say):
    run = start(
        f"""
        import logging
        async def run(ctx):
            text = "x" * 100
            for _ in range(1000):
                {say}
            await ctx.call("a")
            print("later")
        """,
        log_bytes=1000,
    )
    assert len(run.logs) == 8
    assert run.finish().logs[-1] == "later"


def test_a_line_that_never_ends_is_clipped_and_its_length_is_told():
    run = Run("def run(ctx):\n    for _ in range(1000):\n        print('x' * 100, end='')")
    assert run.logs == ["x" * 16_384 + "... (83,616 more characters)"]


def test_of_very_many_statuses_and_phases_the_latest_get_through():
    program = engine("""
        def run(ctx):
            for number in range(3000):
                ctx.set_status([number, "x" * 10_000])
                ctx.phase(str(number))
    """)
    commands = program.open().feed(Begin("r", "{}", "seed", 0.0, False))
    notes = [each for each in commands if isinstance(each, Note)]
    latest = {note.op: note.text[:5] for note in notes}
    assert latest == {"set_status": "[2999", "phase": "2999"}
    assert len(notes) < 300


@pytest.mark.parametrize("number", ["hash", "id"])
def test_numbered_objects_are_freed_and_the_living_keep_their_numbers(guest, number):
    # Together the short-lived objects are larger than the limit `guest_memory_bytes`.
    run = Run(
        guest(f"""
        class Slim:
            __slots__ = ("data",)

            def __init__(self, size):
                self.data = bytes(size)

        def run(ctx):
            kept = [Slim(0) for _ in range(5)]
            before = [{number}(each) for each in kept]
            others = {{{number}(Slim(2_000_000)) for _ in range(500)}}
            return [len(others), before == [{number}(each) for each in kept]]
        """)
    )
    assert run.result == [500, True]


@pytest.mark.parametrize(
    "body",
    [
        "return ['x' * 500_000] * 400",
        "await asyncio.gather(*(ctx.call('a', {'x': 'x' * 500_000}) for _ in range(100)))",
    ],
    ids=["one value", "many steps"],
)
@on_loop
async def test_memory_that_runs_out_while_encoding_is_no_crash(body):
    text = f"import asyncio\nasync def run(ctx):\n    {body}\n"
    pool = GuestPool(Limits(guest_memory_bytes=64 * MIB, guest_cpu_seconds=60))
    try:
        run = pool.open(compile_source(source_from_text(text, "python")), isolated=True)
        with pytest.raises(Exhausted, match="guest_memory_bytes"):
            await run.send(Feed([Begin("r", "{}", "seed", 0.0, False)]))
    finally:
        await pool.close()

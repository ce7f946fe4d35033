"""Critical sections over entities."""

import random

import pytest
from support.runs import failure, until
from support.stateful import waits_for

from ripresa import InvalidProgram, Limits

A, B = '["Account", "a"]', '["Account", "b"]'
GET = 'ctx.call_entity("Account", "a", "get")'
HOLD = f'ctx.lock([{A}], lambda: ctx.wait_signal("go"))'


def holding(rt, world, language, body=HOLD):
    run = rt.start(world.program(language, body))
    waits_for(run, "signal")
    return run


def assert_free(rt, *keys):
    for key in keys:
        assert rt.entity("Account", key).call("get") == 0
        assert rt.entity("Account", key).info().waiting_for == ()


def test_sections_exclude_each_other(rt, world, language, style):
    program = world.program(
        language,
        f"""
        async def section():
            await ctx.call_entity("Account", "a", "set", {{"cents": 1 + await {GET}}})
        await ctx.map(range(5), lambda _: ctx.lock([{A}], section))""",
        f"""await ctx.map([1, 2, 3, 4, 5], () => ctx.lock([{A}], async () => {{
            await ctx.call_entity("Account", "a", "set", {{ cents: 1 + await {GET} }}) }}))""",
        style=style,
    )
    for run in [rt.start(program) for _ in range(4)]:
        run.result()
    assert rt.entity("Account", "a").state() == {"balance": 20}


def test_outside_operations_wait_for_the_section(rt, world, language):
    run = holding(
        rt, world, language, f'return ctx.lock([{A}], lambda: [ctx.wait_signal("go"), {GET}])'
    )
    account = rt.entity("Account", "a")
    account.signal("add", {"cents": 5})
    assert [(wait.kind, wait.name) for wait in account.info().waiting_for] == [("lock", run.id)]
    run.signal("go")
    assert (run.result(), account.call("get")) == ([None, 0], 5)


def test_locks_are_taken_in_sorted_order(rt, world, language):
    holder = holding(rt, world, language)
    both = rt.start(world.program(language, f"return ctx.lock([{B}, {A}, {B}], lambda: 1)"))
    assert waits_for(both, "lock").name == "Account/a"
    assert_free(rt, "b")
    holder.signal("go")
    assert both.result() == 1


@pytest.mark.parametrize(
    "inside", [f"ctx.lock([{B}], lambda: 1)", 'ctx.spawn("child")', "ctx.continue_as_new({})"]
)
def test_a_section_may_not_nest_spawn_or_continue(rt, world, language, inside):
    rt.publish(world.program(language, "return 1"), "child")
    with pytest.raises(InvalidProgram, match="inside a critical section"):
        rt.start(world.program(language, f"ctx.lock([{A}], lambda: {inside})"))
    # Only the run itself can tell whether this one is inside.
    body = f"act = lambda: {inside}\nctx.lock([{A}], [act, lambda: 1][ctx.params])\nact()"
    assert "not allowed inside" in failure(rt, world.program(language, body), 0).message
    assert_free(rt, "a")


@pytest.mark.parametrize(
    ("inside", "reason"),
    [
        ('ctx.call_entity("Account", "b", "get")', "only locked entities"),
        ('ctx.signal_entity("Account", "a", "get")', "is locked here"),
    ],
)
def test_a_section_calls_only_locked_entities_and_signals_only_others(
    rt, world, language, inside, reason
):
    error = failure(rt, world.program(language, f"ctx.lock([{A}], lambda: {inside})"))
    assert (error.type, reason in error.message) == ("Denied", True)
    assert_free(rt, "a")


def test_a_section_calls_capabilities_and_signals_other_entities(rt, world, language):
    body = f"""return ctx.lock([{A}], lambda: [ctx.call("work", {{"name": "w", "value": 1}}),
        ctx.signal_entity("Account", "b", "add", {{"cents": 2}})])"""
    assert rt.run(world.program(language, body)) == [1, None]
    assert rt.entity("Account", "b").call("get") == 2


def test_a_timeout_gives_back_the_locks_taken_so_far(rt, world, language):
    holder = holding(rt, world, language, HOLD.replace(A, B))
    lock = f'ctx.lock([{A}, {B}], lambda: 1, {{"timeout": 0.05}})'
    waiter = world.program(
        language,
        f'try: {lock}\nexcept TimeoutError: ctx.wait_signal("go")',
        f'try {{ {lock.replace("lambda:", "() =>")} }} catch {{ ctx.wait_signal("go") }}',
    )
    waits_for(rt.start(waiter), "signal")
    assert_free(rt, "a")
    holder.signal("go")
    assert_free(rt, "b")


@pytest.mark.parametrize("granted", [True, False])
def test_the_loser_of_a_race_lets_go(rt, world, language, granted):
    holder = None if granted else holding(rt, world, language)
    body = f'ctx.race([lambda: {HOLD}, lambda: ctx.wait_signal("win")])\nctx.sleep("1h")'
    run = rt.start(world.program(language, body))
    until(lambda: [w.kind for w in run.info().waiting_for].count("signal") == 1 + granted)
    run.signal("win")
    waits_for(run, "timer")
    if holder:
        holder.signal("go")
    assert_free(rt, "a")


@pytest.mark.parametrize("end", ["completed", "failed", "cancelled", "forced"])
def test_every_end_releases_the_locks(rt, world, language, end):
    work = '{"name": "w", "fails": ctx.wait_signal("go")}'
    run = holding(rt, world, language, f'ctx.lock([{A}, {B}], lambda: ctx.call("work", {work}))')
    if end in ("completed", "failed"):
        run.signal("go", int(end == "failed"))
    else:
        run.cancel(force=end == "forced")
    assert run.wait().status == end.replace("forced", "cancelled")
    assert_free(rt, "a", "b")


def test_a_run_that_hits_a_limit_releases_its_locks(world):
    program = world.program("python", f"with ctx.lock([{A}]):\n    while True: {GET}")
    with world.open(limits=Limits(steps=5)) as rt:
        assert failure(rt, program).type == "LimitExceeded"
        assert_free(rt, "a")


def test_a_halted_run_keeps_its_locks(world):
    world.crash_loop(world.program("python", f'with ctx.lock([{A}]): ctx.call("die")'), id="r")
    with world.open() as rt:
        run, account = rt.get("r"), rt.entity("Account", "a")
        assert run.wait().status == "halted"
        account.signal("add", {"cents": 1})
        assert (account.info().waiting_for[0].name, account.state()) == ("r", {"balance": 0})
        run.cancel()
        assert account.call("get") == 1


PYTHON_TRANSFER = """
    source, target, cents = ctx.params
    with ctx.lock([["Account", source], ["Account", target]]):
        balance = ctx.call_entity("Account", source, "get")
        ctx.call("work", {"name": "transfer"})
        if balance < cents:
            return False
        ctx.call_entity("Account", source, "set", {"cents": balance - cents})
        try:
            ctx.call_entity("Account", target, "add", {"cents": cents, "failure_rate": 0.3})
        except Exception:
            ctx.call_entity("Account", source, "add", {"cents": cents})
            raise
    return True
"""
JAVASCRIPT_TRANSFER = """
    const [source, target, cents] = ctx.params;
    return ctx.lock([["Account", source], ["Account", target]], () => {
      const balance = ctx.call_entity("Account", source, "get");
      ctx.call("work", { name: "transfer" });
      if (balance < cents) return false;
      ctx.call_entity("Account", source, "set", { cents: balance - cents });
      try {
        ctx.call_entity("Account", target, "add", { cents, failure_rate: 0.3 });
      } catch (error) {
        ctx.call_entity("Account", source, "add", { cents });
        throw error;
      }
      return true;
    });
"""


def test_transfers_conserve_their_total_through_failures_and_kills(world):
    chance, balances = random.Random(4), dict.fromkeys("abcde", 100)
    programs = [
        world.program(language, PYTHON_TRANSFER, JAVASCRIPT_TRANSFER)
        for language in ("python", "javascript")
    ]
    with world.open() as rt:
        for key, cents in balances.items():
            rt.entity("Account", key).call("set", {"cents": cents})
    transfers = [[*chance.sample("abcde", 2), chance.randint(1, 60)] for _ in range(120)]
    with world.client() as rt:
        runs = [rt.start(chance.choice(programs), transfer) for transfer in transfers]
        hosts = {host.pid: host for host in (world.host() for _ in range(3))}
        for progress in (10, 35, 60, 85):
            world.wait_for("transfer", times=progress)
            last_at_work = world.effects()[-1].pid
            hosts.pop(last_at_work if last_at_work in hosts else next(iter(hosts))).kill()
            host = world.host()
            hosts[host.pid] = host
        ends = [run.wait() for run in runs]
        for (source, target, cents), end in zip(transfers, ends, strict=True):
            if end.result:
                balances[source] -= cents
                balances[target] += cents
        found = {key: rt.entity("Account", key).call("get") for key in balances}
    assert {end.error.type if end.error else end.result for end in ends} == {True, False, "Flaky"}
    assert found == balances
    assert sum(found.values()) == 500
    assert min(found.values()) >= 0

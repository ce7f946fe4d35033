"""Telling a step that kills its process from the steps that were merely there."""

import asyncio

import pytest
from support.runs import until

from ripresa import RunHalted
from ripresa.core.trials import Trial
from ripresa.protocol.messages import Ticket
from ripresa.worker.quarantine import Quarantine

CROWD = 'ctx.map(range({}), lambda n: ctx.call("work.async", {{"name": "calm", "gate": "g"}}))'


def test_kills_that_no_step_caused_cost_only_the_repeats(world):
    with world.client() as rt:
        run = rt.start(world.program("python", CROWD.format(12)))
        for kills in range(5):
            host = world.host()
            # None of them can finish, so this is reached only if all of them run at once.
            world.wait_for("calm", times=12 * (kills + 1))
            host.kill()
        world.host()
        world.wait_for("calm", times=12 * 6)
        newcomer = rt.start(world.program("python", 'return ctx.call("work", {"name": "new"})'))
        assert newcomer.wait().status == "completed"
        world.release("g")
        assert run.wait().status == "completed"


@pytest.mark.parametrize("after", [0, 0.5])
def test_a_poisonous_step_is_halted_and_the_steps_that_it_cut_are_not(world, after):
    with world.client() as rt:
        calm = rt.start(world.program("python", CROWD.format(4)))
        host = world.host()
        world.wait_for("calm", times=4)
        killer = rt.start(world.program("python", f'ctx.call("die", {{"after": {after}}})'))
        while True:
            until(lambda host=host: host.poll() is not None or killer.info().status == "halted")
            if host.poll() is None:
                break
            assert len(world.effects("die")) <= 10
            host.stop()
            host = world.host()
        with pytest.raises(RunHalted, match="while it ran die"):
            killer.result()
        world.release("g")
        assert calm.wait().status == "completed"


def test_each_crash_narrows_thousands_of_suspects_down(monkeypatch):
    monkeypatch.setattr("ripresa.worker.quarantine._GATHER_SECONDS", 0)
    quarantine, running, most, order = Quarantine(), {}, {}, []

    class Suspect:
        def __init__(self, number, crashes):
            self.ticket, self.trial = Ticket(number, 1, ""), Trial(crashes, 0.25)

        def poke(self):
            if quarantine.allows(self, self.trial):
                quarantine.begin(self.ticket, self.trial)
                running[self.ticket] = self.trial.crashes
                order.append(self.trial.crashes)
            quarantine.forgo(self)

    async def main():
        for number, crashes in enumerate(each for each in counts for _ in range(counts[each])):
            Suspect(number, crashes).poke()
        async with asyncio.timeout(60):
            while len(order) < sum(counts.values()):
                await asyncio.sleep(0)
                for ticket, crashes in running.items():
                    most[crashes] = max(most.get(crashes, 0), len(running))
                    quarantine.end(ticket)
                running.clear()

    counts = {2: 2000, 3: 200, 4: 20}
    asyncio.run(main())
    assert order == sorted(order, reverse=True)
    assert most == {4: 1, 3: 32, 2: 512}

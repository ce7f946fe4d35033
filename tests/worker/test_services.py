"""A built-in handler gets its services from whichever worker runs the attempt."""

import asyncio

from ripresa import App, Done, Limits, Runtime
from ripresa.worker.handlers.builtin import BuiltInMachine


def test_two_runtimes_of_one_app_each_lend_their_own_services(tmp_path):
    app = App()

    @app.entity
    class Counter:
        count: int = 0

        def add(self, n: int) -> None:
            self.count += n

    @app.machine("probe", phases=["look", "report"])
    class Probe(BuiltInMachine):
        value_bytes: int = 0

        async def look(self):
            self.value_bytes = self.services.limits.value_bytes
            return "report"

        def report(self):
            states = self.services.entity_states(["entity/Counter/a", "entity/Counter/absent"])
            return Done([self.value_bytes, self.services.store_folder.name, states])

    def runtime(name, value_bytes):
        return Runtime(app, tmp_path / name / "store.db", limits=Limits(value_bytes=value_bytes))

    async def main():
        async with runtime("one", 10_000) as one, runtime("two", 20_000) as two:
            await one.entity("Counter", "a").call("add", {"n": 1})
            return await asyncio.gather(one.run("probe"), two.run("probe"))

    assert asyncio.run(main()) == [
        [10_000, "one", {"entity/Counter/a": '{"count":1}'}],
        [20_000, "two", {}],
    ]

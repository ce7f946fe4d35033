"""Steps that are slow to stop.

Each records "slow", then "told" when it is cancelled, and "wrote" once the gate "write" is open.
"""

import asyncio

from support.runs import World, until

from ripresa import Done, StepContext


class SlowWorld(World):
    def _app(self):
        app = super()._app()

        def slow(step: StepContext, quick: bool = False):
            if quick:
                self.record("quick", step)
                return
            self.record("slow", step)
            step.cancellation.wait(60)
            self.record("told", step)
            until(lambda: self.is_open("write", step))
            self.record("wrote", step)

        @app.capability("slow.async")
        async def _(step: StepContext):
            self.record("slow", step)
            try:
                await asyncio.sleep(60)
            finally:
                self.record("told", step)
                while not self.is_open("write", step):
                    await asyncio.sleep(0.003)
                self.record("wrote", step)

        @app.machine("slow.machine", phases=["only"])
        class Machine:
            def only(self, step: StepContext):
                return Done(slow(step))

        @app.entity
        class File:
            def read(self): ...

        app.capability("slow")(slow)
        app.capability("slow.alone", concurrency=1)(slow)
        app.limit("alone", concurrency=1)
        return app

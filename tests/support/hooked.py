"""A world whose app has `on_finish` hooks."""

import os
import signal

from support.runs import World, until


class HookedWorld(World):
    """`page` waits for the gate "page". `audit` fails, or kills its process, for some run ids."""

    def _app(self):
        app = super()._app()

        @app.on_finish(status=["failed", "halted", "cancelled"])
        def page(run, step):
            self.record(f"page {run.id} {run.status} {run.error.type}", step)
            until(lambda: self.is_open("page", step))

        @app.on_finish(retry={"attempts": 3, "backoff": 0.01})
        async def audit(run, step):
            self.record(f"audit {run.id} {run.status} {run.result}", step)
            if run.id == "poison":
                os.kill(os.getpid(), signal.SIGKILL)
            if run.id == "hopeless" or (run.id == "flaky" and step.attempt == 1):
                raise ConnectionError

        return app

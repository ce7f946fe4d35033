"""Tellers that move money between locked accounts, until there is a file named `closed`."""

from dataclasses import dataclass

from support.runs import World

import ripresa

TRANSFERS = """
def run(ctx):
    me, done = ctx.params
    for n in range(done, done + 3):
        a, b = str((me + n) % 4), str((me + n + 1 + n % 3) % 4)
        with ctx.lock([["Account", a], ["Account", b]]):
            ctx.call_entity("Account", a, "add", {"n": -n})
            ctx.call_entity("Account", b, "add", {"n": n})
    if not ctx.call("goes_on", {"name": ctx.run_id}):
        return done + 3
    ctx.continue_as_new([me, done + 3])
"""


class Bank(World):
    def _app(self):
        app = super()._app()

        @app.entity
        @dataclass
        class Account:
            balance: int = 0
            changes: int = 0

            async def add(self, n: int):
                self.balance += n
                self.changes += 1

        @app.capability
        async def goes_on(step: ripresa.StepContext, name: str):
            self.record(name, step)
            return not (self.folder / "closed").exists()

        return app

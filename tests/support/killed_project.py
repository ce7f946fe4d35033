"""Run as a module, this drives a project's run to its end in one host after another.

Each step kills its host once, when its work is done and its result is not yet stored. The first
step of each handler also kills it before the work. Of a model's steps, which are many and alike,
only the first does either. The file `kills` lists them.
"""

import os
import signal
import sys
from importlib import import_module
from pathlib import Path

from ripresa import open_project
from ripresa.worker.attempt import Attempt


def _host(folder, id):
    def dying(method, stage_of):
        def die_once(attempt, given):
            with open(folder / "kills", "a+") as kills:
                kills.seek(0)
                if (stage := stage_of(attempt.effect)) not in kills.read().splitlines():
                    print(stage, file=kills, flush=True)
                    os.kill(os.getpid(), signal.SIGKILL)
            return method(attempt, given)

        return die_once

    def after(effect):
        step = "" if effect.name.endswith("#think") else effect.ticket.idempotency_key
        return f"after {effect.name} {step}"

    Attempt.start = dying(Attempt.start, lambda it: f"before {it.name}")
    Attempt._end = dying(Attempt._end, after)
    with open_project(folder) as rt:
        rt.get(id).result()


def _main(folder, id, *slow_imports):
    for name in slow_imports:  # once, so that each host is only a fork
        import_module(name)
    while host := os.fork():
        if (code := os.waitstatus_to_exitcode(os.waitpid(host, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
    _host(Path(folder), id)


if __name__ == "__main__":
    _main(*sys.argv[1:])

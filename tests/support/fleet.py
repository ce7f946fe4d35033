"""Workers that offer different parts of one app. Run as a module, this is one such process."""

import json
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

from support.runs import PATIENCE_SECONDS, Host, World, until

from ripresa import Done, Next, Retry, Runtime, StepContext
from ripresa.store.sqlite.wal_lock import WalLock

SECRET = "hunter2-hunter2"


class FleetWorld(World):
    """Its app also has `here`, for the run's own worker, and more for the others to offer."""

    def near(self, **settings):
        return self.open(only="here", **settings)

    def far(self, rt, **settings):
        """Start a process that offers all but `here`, and wait until `rt` can see it."""
        self._require_room()
        only = ["work*", "die", "Tally", "Steps"]
        host = _Worker(self.folder, self.store, {"only": only, "grace": 0, **settings})
        self._hosts.append(host)
        until(lambda: host.pid in [each.pid for each in rt.workers()])
        return host

    def pause(self, host):
        """Stop a process at a moment when it does not hold the store's write locks."""
        self.require_sqlite()
        lock = WalLock(self.store)
        until(lock.try_acquire)
        with closing(sqlite3.connect(self.store, timeout=PATIENCE_SECONDS)) as db:
            db.execute("BEGIN IMMEDIATE")
            host.send_signal(signal.SIGSTOP)
            os.waitpid(host.pid, os.WUNTRACED)
        lock.release()

    def _app(self):
        app = super()._app()
        app.secret(SECRET)
        work = app.handlers["work"].function
        app.capability("here")(work)
        app.capability("work.limited", concurrency=1)(work)
        app.capability("work.retried", retry=Retry(attempts=3, backoff=0))(work)

        @app.capability("work.deaf", timeout=0.05, retry=Retry(attempts=2, backoff=0))
        def deaf(step: StepContext):
            self.record("begin", step)
            while step.attempt == 1 and not self.is_open("deaf", step):
                time.sleep(0.003)
            self.record("end", step)

        @app.capability("work.slow_to_stop")
        def slow_to_stop(step: StepContext):
            self.record("begin", step)
            step.cancellation.wait()
            self.record("told", step)
            while not self.is_open("stop", step):
                time.sleep(0.003)
            self.record("end", step)

        @app.capability("work.tell")
        def tell(step: StepContext):
            step.progress(f"using {SECRET}")
            while not self.is_open("tell", step):
                time.sleep(0.003)
            return [step.run_id, step.labels]

        @app.entity
        class Tally:
            count: int = 0

            def add(self):
                self.count += 1
                return [self.count, os.getpid()]

        @app.machine("Steps", phases=["start", "finish"])
        class Steps:
            pause: float = 0

            def start(self):
                return Next("finish", after=self.pause)

            def finish(self):
                return Done(os.getpid())

        return app


class _Worker(Host):
    def __init__(self, folder, store, settings):
        command = [sys.executable, "-m", "support.fleet", folder, store, json.dumps(settings)]
        subprocess.Popen.__init__(
            self, command, cwd=Path(__file__).parents[1], stdin=subprocess.PIPE
        )


if __name__ == "__main__":
    folder, store, settings = sys.argv[1:]
    with Runtime(FleetWorld(Path(folder)).app, store, **json.loads(settings)):
        sys.stdin.read()

"""DBOS with a queue and two workers. As a program, it is one worker: `URL POLL_SECONDS`."""

import sqlite3
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager

from dbos import DBOS, DBOSClient

from benchmarks.systems import dbos_app

# DBOS polls its queues, by default once a second. It allows any interval, and a shorter one is not
# always quicker, so several are measured.
POLL_SECONDS = (0.001, 0.003, 0.01)
_RESULT_POLL_SECONDS = 0.001
_QUEUE = "runs"
_QUEUE_NOTICED_SECONDS = 1.2  # a worker looks for new queues once a second


@contextmanager
def two_workers(fleet, poll_seconds):
    """Yield a function that enqueues a run of `n` steps, and gives its result."""
    url = _database(fleet, f"dbos_{round(poll_seconds * 1e3)}")
    with ExitStack() as stack:
        for _ in range(2):
            command = [sys.executable, "-m", __name__, url, str(poll_seconds)]
            worker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
            stack.enter_context(worker)
            stack.callback(worker.kill)
            if not worker.stdout.readline():
                raise RuntimeError("a DBOS worker did not start")
        time.sleep(_QUEUE_NOTICED_SECONDS)
        client = DBOSClient(system_database_url=url)
        stack.callback(client.destroy)

        def enqueue_and_wait(n):
            options = {"queue_name": _QUEUE, "workflow_name": dbos_app.one_by_one.__name__}
            return client.enqueue(options, n).get_result(polling_interval_sec=_RESULT_POLL_SECONDS)

        yield enqueue_and_wait


def _database(fleet, name):
    if fleet.postgres:
        return fleet.postgres.url(name)
    with closing(sqlite3.connect(fleet.folder / name)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")  # which is quicker than its default
    return f"sqlite:///{fleet.folder / name}"


if __name__ == "__main__":
    dbos_app.launch(sys.argv[1])
    DBOS.register_queue(_QUEUE, polling_interval_sec=float(sys.argv[2]))
    print("ready", flush=True)
    sys.stdin.read()

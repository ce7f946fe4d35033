"""Waiting for a run to park."""

from support.runs import until


def waits(run):
    return [wait.kind for wait in run.info().waiting_for]


def parked(run, *kinds):
    """Wait until the run waits for exactly these kinds of thing, and give its info."""

    def found():
        info = run.info()
        assert info.status in ("pending", "running", "waiting"), info
        waiting_for = tuple(wait.kind for wait in info.waiting_for)
        return info if (info.status, waiting_for) == ("waiting", kinds) else None

    return until(found)

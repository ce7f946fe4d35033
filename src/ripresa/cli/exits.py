"""The exit codes of commands, and which one a run's status or a signal gives."""

DONE = 0
FAILED = 1
REFUSED = 2
WAITING = 3
HALTED = 4

_BY_STATUS = {"completed": DONE, "failed": FAILED, "cancelled": FAILED, "halted": HALTED}


def of_status(status: str) -> int:
    return _BY_STATUS.get(status, WAITING)


def of_signal(number: int) -> int:
    return 128 + number

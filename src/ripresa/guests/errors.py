"""How a run can lose its guest."""

from ripresa.protocol.errors import Failure


class Evicted(Exception):
    """The run's state in the guest is gone, through no proven fault of its own. Replay it."""


class Exhausted(Exception):
    """The run used up its CPU or memory, or crashed its process."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

"""The two ways in which a run can lose its guest process."""

from ripresa.protocol.errors import Failure


class Evicted(Exception):
    """The guest no longer holds the run's state, and the run is not known to be at fault.

    The caller should replay it.
    """


class Exhausted(Exception):
    """The run used up its CPU or memory, or crashed its process."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

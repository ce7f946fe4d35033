"""Follows the database's clock as an offset from the local one, so reading it needs no query."""

import time
from math import inf

from ripresa.store.uptime import uptime


class Clock:
    def __init__(self) -> None:
        self._offset = -inf

    def now(self) -> float:
        return uptime() + self._offset

    def observe(self, server_time: float, sent: float) -> None:
        """Correct the offset from `server_time`, which was read between the uptime `sent` and now.

        That gives a range of possible offsets. The offset moves only if it is outside the range, so
        a slow answer, which gives a wide range, does no harm.
        """
        least, most = server_time - uptime(), server_time - sent
        if self._offset == -inf and least <= (own := time.time() - uptime()) <= most:
            self._offset = own  # as far as can be told, the local clock is right
        self._offset = min(max(self._offset, least), most)

"""A clock that nobody can set, and that keeps running while the computer is suspended."""

import time
from functools import partial

uptime = partial(time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))

"""What requests to models have used, and what the core and an attempt tell each other about it.

`core/run/spending.py` follows one request from its check to its count.
"""

from msgspec import Struct
from msgspec.structs import astuple

# Money is counted in whole billionths of a dollar, so that a sum does not depend on its order.
NANODOLLARS = 10**9


class Spending(Struct, frozen=True, array_like=True, gc=False):
    tasks: int = 0
    requests: int = 0
    input_tokens: int = 0  # Without those that were read from the cache or written to it.
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    nanodollars: int = 0
    unpriced_requests: int = 0
    estimated_requests: int = 0  # Their tokens were never reported.

    @property
    def tokens(self) -> int:
        """Those that `max_tokens` counts. One that is read from the cache is not new."""
        return self.input_tokens + self.cache_write_tokens + self.output_tokens

    def __add__(self, other: "Spending") -> "Spending":
        return Spending(*map(int.__add__, astuple(self), astuple(other)))

    def __sub__(self, other: "Spending") -> "Spending":
        return Spending(*map(int.__sub__, astuple(self), astuple(other)))


NOTHING = Spending()


class Estimate(Struct, frozen=True, gc=False):
    """A request that has yet to be made."""

    most: Spending  # This is set aside while it is under way.
    likely: Spending  # This counts if nobody learns what it used.


class Funding(Struct, frozen=True, gc=False):
    """What an attempt is told if its run is under `max_tokens` or `max_cost`."""

    needs_price: bool
    granted: Estimate | None  # The request that its tree has let it make.


class Bill(Struct, frozen=True, gc=False):
    """What an attempt tells its run as it ends."""

    role: str = ""
    spent: Spending = NOTHING
    wanted: Estimate | None = None  # It has stopped short of this request, for lack of a grant.

"""A request to a model that has failed, and when it is tried again."""

import random
from typing import Any

from ripresa.agents.settings import Role
from ripresa.agents.transcript import Usage
from ripresa.protocol.durations import seconds

_LONGEST_BACKOFF_SECONDS = 120.0
_LONGEST_RETRY_AFTER_SECONDS = 24 * 3600.0


class ModelFailure(Exception):
    """A request failed. The text never holds the role's API key.

    `passing` says that the failure is temporary, so the same request may work later.
    """

    def __init__(
        self,
        text: str,
        *,
        passing: bool = False,
        retry_after: float = 0.0,
        usage: Usage | None = None,
        is_lost: bool = False,
        is_overflow: bool = False,
    ) -> None:
        super().__init__(text)
        self.passing = passing
        self.retry_after = retry_after
        self.usage = usage or Usage()  # the tokens of a reply that could not be used
        self.is_lost = is_lost  # The model may have replied, and nothing of that has arrived.
        self.is_overflow = is_overflow  # The request was too long for the model's context.
        self.response: Any = None  # what did arrive, as the library's `ModelResponse`

    @classmethod
    def of_all(cls, failures: list["ModelFailure"]) -> "ModelFailure":
        """The failure of a request that tried several models. It passes when the first one does."""
        waits = [each.retry_after for each in failures if each.passing]
        return cls(
            "; ".join(map(str, failures)),
            passing=bool(waits),
            retry_after=min(waits, default=0.0),
            is_lost=any(each.is_lost for each in failures),
        )

    def pause(self, role: Role, failures: int) -> float | None:
        """The seconds to wait after this many failures, or None if it is not to be tried again."""
        hopeless = not self.passing or self.retry_after > _LONGEST_RETRY_AFTER_SECONDS
        if hopeless or failures >= role.attempts:
            return None
        first = seconds(role.backoff)
        pause = min(first * 2.0 ** min(failures - 1, 64), max(first, _LONGEST_BACKOFF_SECONDS))
        # Agents that met one rate limit together should not all come back together.
        return max(pause * random.uniform(0.75, 1.0), self.retry_after)

"""An attempt's account of its requests to models. `core/run/spending.py` is the run's side."""

from ripresa.protocol.spending import NOTHING, Bill, Estimate, Funding, Spending


class Meter:
    def __init__(self, funding: Funding | None) -> None:
        self.is_limited = funding is not None
        self.needs_price = funding is not None and funding.needs_price
        self._granted = None if funding is None else funding.granted
        self._in_use: Estimate | None = None  # the grant of the latest request
        self._role = ""
        self._spent = NOTHING
        self._under_way = NOTHING
        self._wanted: Estimate | None = None

    @property
    def bill(self) -> Bill:
        return Bill(self._role, self._spent + self._under_way, self._wanted)

    def admit(self, role: str, estimate: Estimate) -> bool:
        """Under a limit, whether a request may begin. A grant is good for one.

        If it may not, the phase has to end. The next one starts when the tree has granted it.
        """
        self._role, self._in_use, self._granted = role, self._granted, None
        is_granted = self._in_use is not None
        if is_granted:
            self._under_way = estimate.likely
        else:
            self._wanted = estimate
        return is_granted

    def pass_grant_on(self, role: str) -> None:
        """Have the next phase get the grant that this one cannot use, if it has one."""
        self._role, self._wanted = role, self._granted

    def count(self, role: str, spent: Spending) -> None:
        """Count a request that has ended, in place of its estimate.

        One that cost nothing gives its grant back, so that a fallback can follow in the same phase.
        """
        self._granted = self._in_use if spent == NOTHING else None
        self._role, self._spent, self._under_way = role, self._spent + spent, NOTHING

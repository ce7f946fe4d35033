"""An attempt's account of its requests to models. `core/run/spending.py` is the run's side."""

from ripresa.protocol.spending import NOTHING, Bill, Estimate, Funding, Spending


class Meter:
    def __init__(self, funding: Funding | None) -> None:
        self.is_limited = funding is not None
        self.needs_price = funding is not None and funding.needs_price
        self._is_granted = funding is not None and funding.is_granted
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
        self._role, is_granted, self._is_granted = role, self._is_granted, False
        if is_granted:
            self._under_way = estimate.likely
        else:
            self._wanted = estimate
        return is_granted

    def count(self, role: str, spent: Spending | None) -> None:
        """Count a request that has ended. With None, nobody knows what it used."""
        self._role = role
        self._spent += self._under_way if spent is None else spent
        self._under_way = NOTHING

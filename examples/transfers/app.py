"""A bank. Each account is an entity, whose state Ripresa stores."""

from pydantic import PositiveInt

from ripresa import App, CapabilityError

app = App()


@app.entity
class Account:
    cents: int = 0
    frozen: bool = False

    def deposit(self, cents: PositiveInt) -> int:
        self.cents += cents
        return self.cents

    def withdraw(self, cents: PositiveInt) -> int:
        if cents > self.cents:
            raise CapabilityError(f"the balance is only {self.cents}", type="InsufficientFunds")
        self.cents -= cents
        return self.cents

    def freeze(self) -> None:
        self.frozen = True

    def is_frozen(self) -> bool:
        return self.frozen

"""A travel agent's suppliers. They print what real ones would do."""

from ripresa import App, CapabilityError, StepContext

app = App()

CARD_LIMIT_CENTS = 100_000


@app.capability("travel.book", retry={"attempts": 3})
def book(what: str, city: str, step: StepContext) -> str:
    # With this key as its reference, a supplier that is asked twice books once.
    reference = f"{what}-{step.idempotency_key[:6]}"
    print(f"booked a {what} for {city}: {reference}")
    return reference


@app.capability("travel.cancel", retry={"attempts": 10})
def cancel(reference: str) -> None:
    print(f"cancelled {reference}")


@app.capability("cards.charge")
def charge(cents: int) -> None:
    if cents > CARD_LIMIT_CENTS:
        raise CapabilityError("the card is over its limit", type="Declined")
    print(f"charged {cents / 100:.2f}")

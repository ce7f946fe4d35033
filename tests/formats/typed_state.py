"""The content of a fixture: entities and machines whose state is more than plain JSON."""

from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import Enum, IntEnum
from uuid import UUID
from zoneinfo import ZoneInfo

from formats.moment import add_token, die_when_still
from pydantic import BaseModel, ConfigDict, Field

from ripresa import App, Done, Next


class Colour(Enum):
    RED = "red"
    GREEN = "green"


class Rank(IntEnum):
    LOW = 1
    HIGH = 2


class Line(BaseModel):
    model_config = ConfigDict(populate_by_name=True)

    unit_cents: int = Field(0, alias="unitCents")
    colour: Colour = Colour.RED


class Order(BaseModel):
    placed: datetime
    lines: dict[int, Line]


class Wallet(BaseModel):
    """Only the alias can set its field. The release stored it under the field's name."""

    balance_cents: int = Field(0, alias="balanceCents")


# The release kept the offset of a named zone, and not its name.
VALUES = {
    "order": Order(
        placed=datetime(2020, 9, 1, 8, 30, tzinfo=UTC),
        lines={7: Line(unitCents=500, colour=Colour.GREEN)},
    ),
    "zoned": datetime(2020, 7, 1, 9, tzinfo=ZoneInfo("Europe/Rome")),
    "naive": datetime(2020, 2, 29, 23, 59, 59, 123456),
    "day": date(2020, 2, 29),
    "colour": Colour.GREEN,
    "rank": Rank.HIGH,
    "stock": {7: 3, -1: 4},
    "by_colour": {Colour.GREEN: [Rank.HIGH]},
    "price": Decimal("19.90"),
    "id": UUID(int=7),
    "pair": (1, "a"),
    "tags": {"a", "b"},
    "text": "2020-02-29",
}


@dataclass
class Fields:
    order: Order | None = None
    zoned: datetime | None = None
    naive: datetime | None = None
    day: date | None = None
    colour: Colour = Colour.RED
    rank: Rank = Rank.LOW
    stock: dict[int, int] = field(default_factory=dict)
    by_colour: dict[Colour, list[Rank]] = field(default_factory=dict)
    price: Decimal = Decimal(0)
    id: UUID | None = None
    pair: tuple[int, str] = (0, "")
    tags: set[str] = field(default_factory=set)
    text: str = ""


def build_app(hold, seen=None):
    """Each `look` puts the state, as the host's own code gets it, in `seen` under a label."""
    app = App()

    def set_values(state):
        for name, value in VALUES.items():
            setattr(state, name, value)

    def note(label, state):
        seen[label] = {name: getattr(state, name) for name in VALUES}

    @app.entity
    @dataclass
    class Shelf(Fields):
        def fill(self):
            set_values(self)

        async def look(self, label: str):
            await hold()
            note(label, self)

        async def take(self, label: str, order: Order, stock: dict[int, int]):
            await hold()
            seen[label] = {"order": order, "stock": stock}

    @app.entity
    @dataclass
    class Purse:
        wallet: Wallet = field(default_factory=Wallet)

        def fill(self):
            self.wallet = Wallet(balanceCents=500)

        def top_up(self, cents: int):
            self.wallet.balance_cents += cents
            return self.wallet.balance_cents

    @app.machine("typed", phases=["fill", "edit", "look"])
    @dataclass
    class Typed(Fields):
        label: str = ""
        pause: float = 0

        def fill(self):
            set_values(self)
            self.stock = {7: 1}
            return "edit"

        def edit(self):
            """The change inside the dict is stored as an edit, after the snapshot."""
            self.stock |= VALUES["stock"]
            return Next("look", after=self.pause) if self.pause else "look"

        async def look(self):
            await hold()
            note(self.label, self)
            return Done(self.label)

    return app


async def fill(rt):
    for key in ("idle", "busy"):
        await rt.entity("Shelf", key).call("fill")
    order = VALUES["order"].model_dump(mode="json")
    await rt.entity("Shelf", "busy").signal("look", {"label": "busy entity"})
    arguments = {"label": "queued", "order": order, "stock": {"7": 3, "-1": 4}}
    await rt.entity("Shelf", "busy").signal("take", arguments)
    await rt.entity("Purse", "mine").call("fill")
    await rt.start("typed", {"label": "cut machine"}, id="cut")
    await rt.start("typed", {"label": "paused machine", "pause": 86_400}, id="paused")
    await add_token(rt)
    await die_when_still(rt)

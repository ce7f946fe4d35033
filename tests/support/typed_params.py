"""A program whose params have all that could make them differ from one reading to the next."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from uuid import UUID, uuid4

from pydantic import BaseModel, Field, SecretStr, field_validator


@dataclass
class Line:
    item: str
    id: UUID = field(default_factory=uuid4)


class Order(BaseModel):
    cents: int = Field(alias="Cents", gt=0)
    note: str = ""
    token: SecretStr | None = None
    lines: list[Line] = Field(default_factory=list)
    code: str = Field(default_factory=lambda: uuid4().hex, alias="Code")
    placed: datetime = Field(default_factory=lambda: datetime.now(UTC))

    @field_validator("note")
    @classmethod
    def quoted(cls, note: str) -> str:
        if note == "broken":
            raise KeyError("no such note")
        return f"<{note}>" if note else ""


def run(ctx, order: Order):
    seen = {
        "cents": order.cents,
        "note": order.note,
        "token": order.token and order.token.get_secret_value(),
        "made": [order.code, order.placed.isoformat(), *(str(line.id) for line in order.lines)],
    }
    ctx.set_status(seen)
    if order.cents == 1:
        ctx.wait_signal("go")
    return seen

"""The bounds on what a program may use. A refusal names the field that it ran into."""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct, structs

MIB = 1 << 20

Count = Annotated[int, Meta(gt=0)]
Seconds = Annotated[float, Meta(gt=0)]


class Limits(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    source_bytes: Count = 2 * MIB
    value_bytes: Count = 16 * MIB
    value_depth: Count = 128
    steps: Count = 200_000
    journal_bytes: Count = 1024 * MIB
    log_bytes: Count = MIB
    child_depth: Count = 8
    descendants: Count = 10_000
    cleanup_steps: Count = 100
    cleanup_seconds: Seconds = 300.0
    guest_memory_bytes: Count = 512 * MIB
    guest_cpu_seconds: Seconds = 10.0
    transient_seconds: Seconds = 300.0

    def __post_init__(self) -> None:
        for name in self.__struct_fields__:
            if name.endswith("_seconds") and isinstance(given := getattr(self, name), timedelta):
                structs.force_setattr(self, name, given.total_seconds())


DEFAULT_LIMITS = Limits()

"""How much memory and disk, and how many processes, a command in the sandbox may have."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Protocol, TypeAlias

Size: TypeAlias = int | str  # bytes, or text such as "4GiB"

# Where a container shows its own limit, under each version of cgroups.
_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_LEAST_BYTES = 1 << 20
_MOST = 1 << 60


class Bounded(Protocol):
    """The settings of a repo or a role. None leaves a bound as it is."""

    @property
    def max_memory(self) -> Size | None: ...

    @property
    def max_disk(self) -> Size | None: ...

    @property
    def max_processes(self) -> int | None: ...


@cache
def _half_of_memory() -> int:
    """The JVM and Node size their heaps by the machine, so no fixed default would suit them."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            sizes.append(int(Path(path).read_text("ascii")))
    return min(sizes) // 2


@dataclass(frozen=True)
class Bounds:
    max_memory: int
    max_disk: int = 10 << 30
    max_processes: int = 4096

    @classmethod
    def of(cls, *layers: Bounded) -> "Bounds":
        """The defaults, changed by each of these in turn. Raises `ValueError` for a bad setting."""
        bounds = cls(_half_of_memory())
        for layer in layers:
            for name in ("max_memory", "max_disk"):
                if (size := getattr(layer, name)) is not None:
                    bounds = replace(bounds, **{name: _bytes(name, size)})
            if layer.max_processes is not None:
                bounds = replace(bounds, max_processes=min(layer.max_processes, _MOST))
        return bounds

    def passed(self, name: str) -> str:
        """The message for a command that has passed this bound."""
        from pydantic import ByteSize

        value = getattr(self, name)
        amount = f"{value:,} processes and threads"
        if name != "max_processes":
            amount = ByteSize(value).human_readable(separator=" ")
        return f"passed {name} ({amount})"


def _bytes(name: str, size: Size) -> int:
    from pydantic import ByteSize, TypeAdapter

    with suppress(ValueError):
        if (count := int(TypeAdapter(ByteSize).validate_python(size))) >= _LEAST_BYTES:
            return min(count, _MOST)
    raise ValueError(f'`{name}` must be a size of 1 MiB or more, such as "4GiB", and is {size!r}')

"""The values of `ctx.uuid` and `ctx.random`, which are the same in every language.

Each is a hash of the run's seed, the scope that draws it, and a count. None is journaled, so any
change here would break the replay of existing runs.
"""

from hashlib import blake2b
from uuid import UUID


def uuid(seed: str, scope: str, count: int) -> str:
    return str(UUID(bytes=_draw(seed, scope, count), version=4))


def random(seed: str, scope: str, count: int) -> float:
    # A float holds 53 bits exactly, so we keep the top 53 of the 128.
    return (int.from_bytes(_draw(seed, scope, count)) >> 75) / 2**53


def _draw(seed: str, scope: str, count: int) -> bytes:
    return blake2b(f"{seed}\0{scope}\0{count}".encode(), digest_size=16).digest()

"""What a failing disk, or a careless copy, does to a store's file."""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from random import Random

Damage = Callable[[Path], str]  # says what it did

_PAGE = 4096


def at_random(random: Random, store: Path) -> str:
    with closing(sqlite3.connect(store)) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # so that the one file has it all
    data = bytearray(store.read_bytes())
    kind = random.choices(["flip", "overwrite", "truncate"], [6, 1, 1])[0]
    if kind == "flip":
        at = random.choice([at for at, byte in enumerate(data) if byte])  # most zeros are unused
        data[at] ^= 1 << random.randrange(8)
    elif kind == "overwrite":
        at = random.randrange(0, len(data), _PAGE)
        data[at : at + _PAGE] = random.choice([bytes(_PAGE), random.randbytes(_PAGE)])
    else:
        at = random.randrange(1, len(data))
        del data[at:]
    store.write_bytes(data)
    return f"{kind} at byte {at}"

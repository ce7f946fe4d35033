"""Both layers keep the store contract."""

import sqlite3
from contextlib import closing

import pytest
from support.keys import OLD, open_with

from ripresa.testing import conformance

# The layer's `dump` and `load` carry ciphertext, and the store's marker with it. These checks
# compare a dump with plaintext or need a store with no marker. test_canaries.py has a round trip.
OF_PLAIN_DUMPS = ("dump", "load")

CHECKS = conformance.CHECKS + conformance.SHARING_CHECKS


def backend(path, *keys):
    async def sabotage():
        with closing(sqlite3.connect(path)) as db:
            tables = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
            for (name,) in tables:
                if not name.startswith("sqlite_"):
                    db.execute(f"DROP TABLE {name}")

    return conformance.Backend(lambda: open_with(path, *keys), sabotage)


@pytest.mark.parametrize("check", CHECKS)
def test_without_keys(check, tmp_path):
    conformance.verify(check, backend(tmp_path / "state.db"))


@pytest.mark.parametrize(
    "check", [each for each in CHECKS if not any(it in each.__name__ for it in OF_PLAIN_DUMPS)]
)
def test_with_a_key(check, tmp_path):
    conformance.verify(check, backend(tmp_path / "state.db", OLD))

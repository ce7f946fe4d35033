"""Each module has `opened(variant, folder)`, an async context manager that gives a `System`."""

from typing import Protocol

# By the name on the command line: the module, and its variant.
SYSTEMS = {
    "ripresa-py": ("ours", ".py"),
    "ripresa-py-async": ("ours", "_async.py"),
    "ripresa-js": ("ours", ".js"),
    "ripresa-js-async": ("ours", "_async.js"),
    "dbos-sqlite": ("dbos_peer", "sqlite"),
}


class System(Protocol):
    """Step `i` does nothing and returns `{"i": i}`. A run returns the sum over its `n` steps."""

    async def chain(self, n: int) -> int:
        """One step after another."""

    async def fanout(self, n: int) -> int:
        """All steps at once."""

"""What built-in handlers keep in a worker's memory between attempts, such as a model's client."""

import asyncio
from typing import Protocol


class Resident(Protocol):
    async def aclose(self) -> None: ...


class Residents(dict[object, Resident]):
    """They belong to the worker's event loop, and are closed when the worker stops."""

    async def close(self) -> None:
        residents = list(self.values())
        self.clear()
        await asyncio.gather(*(each.aclose() for each in residents), return_exceptions=True)

"""`Client`: what a local runtime and a connection to a server have in common."""

from abc import ABC, abstractmethod
from typing import Self

from ripresa.client.blocking import BlockingClient, OnDemand
from ripresa.client.methods import ClientMethods


class Client(ClientMethods, ABC):
    """Open it with `async with`; or with `with`, for the same methods without an event loop."""

    @abstractmethod
    async def __aenter__(self) -> Self: ...

    @abstractmethod
    async def __aexit__(self, *_: object) -> None: ...

    def __enter__(self) -> BlockingClient:
        self._blocking = BlockingClient(self)
        return self._blocking

    def __exit__(self, *_: object) -> None:
        self._blocking.close()

    def on_demand(self) -> BlockingClient:
        """The blocking API, opened by its first call and closed when the main thread ends.

        Use it in a module that a server imports before it forks, or that a command imports and
        never uses.
        """
        return OnDemand(self)

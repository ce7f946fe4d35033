"""Wrappers around a victim's real store. The product has no switch for any of this."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from ripresa.store.contract import ABSENT, Commit

T = TypeVar("T")
Side = Literal["before", "after"]


class Wrapper:
    def __init__(self, store: Any) -> None:
        self.store = store

    def __getattr__(self, method: str) -> Any:
        return getattr(self.store, method)


class Boundaries(Wrapper):
    """Tells `reached` of both sides of each transaction that commits or posts, numbered from 1."""

    def __init__(self, store: Any, reached: Callable[[int, Side], None]) -> None:
        super().__init__(store)
        self.count = 0
        self._reached = reached

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        return await self._around(self.store.commit, commits)

    async def post(self, key: str, messages: Sequence[bytes]) -> None:
        await self._around(self.store.post, key, messages)

    async def _around(self, write: Callable[..., Awaitable[T]], *args: Any) -> T:
        self.count = number = self.count + 1
        self._reached(number, "before")
        result = await write(*args)
        self._reached(number, "after")
        return result


class Torn(Wrapper):
    """A flaw: it sends a commit's messages in transactions of their own."""

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        applied: list[bool] = await self.store.commit([replace(c, sends=()) for c in commits])
        for commit, did_apply in zip(commits, applied, strict=True):
            for key, message in commit.sends if did_apply else ():
                await self.store.post(key, [message])
        return applied


class Hasty(Wrapper):
    """A flaw: it confirms a running step's commit at once, and writes it with the next one."""

    def __init__(self, store: Any) -> None:
        super().__init__(store)
        self._unwritten: list[Commit] = []

    async def commit(self, commits: Sequence[Commit]) -> list[bool]:
        earlier, self._unwritten = self._unwritten, []
        if earlier:
            await self.store.commit(earlier)
        if all(each.expected != ABSENT and each.holder and not each.consumed for each in commits):
            self._unwritten = list(commits)
            return [True] * len(commits)
        applied: list[bool] = await self.store.commit(commits)
        return applied


FLAWS: dict[str, type[Wrapper]] = {"torn": Torn, "hasty": Hasty}

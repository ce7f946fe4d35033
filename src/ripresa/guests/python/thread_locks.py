"""The locks of `threading`, for libraries that guard their state with one. They never wait.

A guest has one thread, so nothing could end the wait, and all the runs of the process would hang.
"""

from ripresa.guests.python.run import SCOPE, Scope


class Lock:
    _is_reentrant = False

    def __init__(self) -> None:
        self._count = 0
        self._owner: Scope | None = None

    def acquire(self, blocking: bool = True, timeout: float = -1) -> bool:
        scope = SCOPE.get(None)
        branch = scope and (scope.branch or scope)
        if not self._count or (self._is_reentrant and self._owner is branch):
            self._count, self._owner = self._count + 1, branch
            return True
        if blocking and timeout < 0:
            raise RuntimeError(
                "this lock is held, and a program has no other thread that could release it;"
                " take no step while you hold it, or use asyncio.Lock in `async def run(ctx)`"
            )
        return False

    def release(self) -> None:
        if not self._count:
            raise RuntimeError("release unlocked lock")
        self._count -= 1

    def locked(self) -> bool:
        return self._count > 0

    __enter__ = acquire

    def __exit__(self, *_: object) -> None:
        self.release()


class RLock(Lock):
    """Its owner is a branch, which is the nearest thing to a thread."""

    _is_reentrant = True


Lock.__module__ = RLock.__module__ = "threading"
STAND_INS = {"Lock": Lock, "RLock": RLock, "get_ident": lambda: 1}

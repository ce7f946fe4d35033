"""Group commit: the turns that end together share one transaction, and so one fsync."""

import asyncio
from collections.abc import Callable

from ripresa.store.contract import Commit, Store

# A transaction costs about as much as a few turns. So if at least this many other turns are under
# way, the writer waits for them to join. It waits only briefly, since they may be slow.
_WORTH_WAITING_FOR = 8
_GATHER_SECONDS = 0.003
# A transaction takes no further turn once it has this many bytes. A larger one would save nothing,
# and the store would need memory or disk space for all of it at once.
_GROUP_BYTES = 32 << 20


class GroupCommit:
    def __init__(self, store: Store, count_turns: Callable[[], int]) -> None:
        self._store = store
        self._count_turns = count_turns
        self._gathered: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        self._commits: list[Commit] = []
        self._answers: list[asyncio.Future[bool]] = []
        self._writer: asyncio.Task[None] | None = None

    def submit(self, commit: Commit) -> asyncio.Future[bool]:
        """A future of whether the commit applied. If it raises, the outcome is unknown."""
        answer = self._loop.create_future()
        self._commits.append(commit)
        self._answers.append(answer)
        if self._writer is None:
            self._writer = self._loop.create_task(self._write())
        elif self._gathered is not None and len(self._commits) >= self._count_turns():
            self._stop_gathering()
        return answer

    async def submit_alone(self, commit: Commit) -> bool:
        """Commit the only turn under way, without the writer task. It saves two loop iterations."""
        if self._writer is not None:
            return await self.submit(commit)
        return (await self._store.commit([commit]))[0]

    async def drain(self) -> None:
        if self._writer is not None:
            await asyncio.wait([self._writer])

    async def _gather(self) -> None:
        self._gathered = self._loop.create_future()
        timer = self._loop.call_later(_GATHER_SECONDS, self._stop_gathering)
        await self._gathered
        timer.cancel()

    def _stop_gathering(self) -> None:
        gathered, self._gathered = self._gathered, None
        if gathered is not None and not gathered.done():
            gathered.set_result(None)

    async def _write(self) -> None:
        try:
            while self._commits:
                if self._count_turns() - len(self._commits) >= _WORTH_WAITING_FOR:
                    await self._gather()
                count = _group_length(self._commits)
                commits, self._commits = self._commits[:count], self._commits[count:]
                answers, self._answers = self._answers[:count], self._answers[count:]
                try:
                    outcomes = await self._store.commit(commits)
                except Exception as error:
                    for answer in answers:
                        if not answer.done():
                            answer.set_exception(error)
                else:
                    for answer, applied in zip(answers, outcomes, strict=True):
                        if not answer.done():
                            answer.set_result(applied)
        finally:
            self._writer = None


def _group_length(commits: list[Commit]) -> int:
    """How many of the commits go into the next transaction. It is always at least one."""
    size = 0
    for count, commit in enumerate(commits, 1):
        size += sum(map(len, commit.entries))
        for _, message in commit.sends:
            size += len(message)
        if size >= _GROUP_BYTES:
            return count
    return len(commits)

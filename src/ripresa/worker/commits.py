"""Group commit: the turns that end together share one transaction, and so one fsync."""

import asyncio

from ripresa.store.contract import Commit, Store


class GroupCommit:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._loop = asyncio.get_running_loop()
        self._commits: list[Commit] = []
        self._answers: list[asyncio.Future[bool]] = []
        self._writer: asyncio.Task[None] | None = None

    def submit(self, commit: Commit) -> asyncio.Future[bool]:
        """Whether the commit applied. If the future fails, it may have or not."""
        answer = self._loop.create_future()
        self._commits.append(commit)
        self._answers.append(answer)
        if self._writer is None:
            self._writer = self._loop.create_task(self._write())
        return answer

    async def submit_alone(self, commit: Commit) -> bool:
        """For a turn that no other can join: it saves two rounds of the event loop."""
        if self._writer is not None:
            return await self.submit(commit)
        return (await self._store.commit([commit]))[0]

    async def drain(self) -> None:
        if self._writer is not None:
            await asyncio.wait([self._writer])

    async def _write(self) -> None:
        try:
            while self._commits:
                commits, self._commits = self._commits, []
                answers, self._answers = self._answers, []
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

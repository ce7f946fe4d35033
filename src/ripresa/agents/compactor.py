"""Having the model summarise a conversation, in place of a request that would be too long.

The summary is committed, and the agent's run ends. The next phase rewrites the transcript and the
session (`compaction.py`), and the run is resumed from those. The library's own hook for this would
shorten only the history in memory.

The summary is made from the messages of the request, and by its model. So whatever the hooks of a
user's agent keep from that model stays kept from it.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import msgspec
from pydantic_ai.messages import ModelResponse

from ripresa.agents import summaries
from ripresa.agents.compaction import (
    BYTES_PER_TOKEN,
    Summary,
    is_summary,
    opening,
    reply_starts,
    tokens_of,
)
from ripresa.agents.failures import ModelFailure
from ripresa.agents.messages import to_parts
from ripresa.agents.recorder import Recorder
from ripresa.agents.settings import Role
from ripresa.agents.spending import ModelCall, size_of
from ripresa.agents.transcript import Part, Usage, latest_reply

DEFAULT_WINDOW = 128_000
# Shares of the context window. The last third is left for the reply, and for estimates that err.
_FULL = 2 / 3
_KEPT = 1 / 5  # the most that stays as it is
_AT_ONCE = 0.6  # the most that one request summarises
_WORTHWHILE = 1 / 10  # the least that is summarised before a provider insists
_LEAST_TOKENS = 256  # A request for a summary is not made smaller than this.

Body = Callable[[], Awaitable[Any]]
Perform = Callable[[ModelCall, Body], Awaitable[tuple[Any, Usage]]]


@dataclass
class _Plan:
    source: list[Part]  # what is to be summarised, as the model would have been sent it
    cut: int  # as in `Summary`


class Compactor:
    def __init__(
        self, recorder: Recorder, role: Role, earlier: list[Part], own: list[Part], room: int
    ) -> None:
        """`room` is how many bytes the conversation may take in the store."""
        self._recorder = recorder
        self._role = role
        self._room = room
        self._earlier = earlier
        # The stored conversation, which no phase is given whole while the run is in memory.
        self._own = own[: latest_reply(own).stop or None]
        self._window = DEFAULT_WINDOW
        self._tokens = self._bytes = 0
        self._count(earlier + self._own)
        recorder.on_stored = self._note

    async def send(self, call: ModelCall, body: Body, perform: Perform) -> Any:
        """Send the request, or else commit a summary and end the run."""
        recorder = self._recorder
        self._window = self._role.context_window or call.model.context_window or DEFAULT_WINDOW
        if self._role.compact and self._is_due(call, (await recorder.borrow()).compacts_from):
            await self._compact(call, perform, is_forced=False)
        try:
            return await recorder.send(call, lambda: perform(call, body))
        except Exception:
            failure = recorder.failure
            if self._role.compact and failure is not None and failure.is_overflow:
                await self._compact(call, perform, is_forced=True)
            raise

    def _is_due(self, call: ModelCall, least: int) -> bool:
        """It takes the same time however long the conversation is."""
        latest = next((m for m in reversed(call.history) if isinstance(m, ModelResponse)), None)
        # Only the provider's count includes the instructions and the tools.
        counted = 0 if latest is None else latest.usage.input_tokens + latest.usage.output_tokens
        new = 0 if latest is None else size_of(call.history[-1].parts) // BYTES_PER_TOKEN
        size = max(counted, self._tokens, self._bytes * self._window // self._room) + new
        return size > self._window * _FULL and self._tokens >= least

    async def _compact(self, call: ModelCall, perform: Perform, *, is_forced: bool) -> None:
        """It returns only if no summary was made, and the conversation is then as it was."""
        recorder, most = self._recorder, int(self._window * _AT_ONCE)
        while plan := self._plan(call, most, is_forced):
            text = summaries.rendered(plan.source, most)
            try:
                summary = await self._summarise(call, text, perform)
            except Exception:
                failure = recorder.failure
                if failure is None:
                    raise
                # The window is smaller than it was thought to be.
                most = len(text.encode()) // BYTES_PER_TOKEN // 2
                if failure.is_overflow and most >= _LEAST_TOKENS:
                    continue
                await self._give_up(failure, is_forced)
                return
            (await recorder.borrow()).summary = Summary(summary, plan.cut)
            await recorder.stop()

    async def _give_up(self, failure: ModelFailure, is_forced: bool) -> None:
        recorder = self._recorder
        task = await recorder.borrow()
        if failure.passing or is_forced:
            failure.args = (f"while summarising the conversation, {failure}",)
            recorder.error = failure
            await recorder.stop()
        # There is still room, so the task goes on, and tries again when it has grown.
        task.compacts_from = self._tokens + int(self._window * _WORTHWHILE)
        recorder.step_context.progress({"not_compacted": str(failure)[:500]})
        recorder.is_dirty = True

    async def _summarise(self, call: ModelCall, text: str, perform: Perform) -> str:
        asked = summaries.call_for(call, text, self._window)

        async def send() -> tuple[Any, Usage]:
            """Its tokens count, but it is no turn of the conversation, and is not streamed."""
            self._recorder.is_muted = True
            try:
                reply, usage = await perform(asked, lambda: summaries.request(asked))
            finally:
                self._recorder.is_muted = False
                if (failure := self._recorder.failure) is not None:
                    failure.usage = replace(failure.usage, turns=0)
            return reply, replace(usage, turns=0)

        return summaries.text_of(await self._recorder.send(asked, send))

    def _plan(self, call: ModelCall, most: int, is_forced: bool) -> _Plan | None:
        """An agent's hooks may have changed the messages, so replies are counted from the end."""
        sent, stored = to_parts(list(call.history)), self._earlier + self._own
        if any(part.get("echo", {}).get("part_kind") == "compaction" for part in sent):
            return None  # The agent compacts by itself, maybe in a form that only its model reads.
        ends, starts = reply_starts(sent), reply_starts(stored)
        if not latest_reply(self._own):  # Otherwise the task goes on from that reply, so it stays.
            ends.append(max((n for n, p in enumerate(sent) if p["kind"] == "prompt"), default=0))
            starts.append(len(self._earlier))
        weights = [0, *accumulate(map(self._weight, sent))]
        keep = min(self._window * _KEPT, weights[-1] / 4)
        choices = [(end, start) for end, start in zip(ends[::-1], starts[::-1], strict=False)][::-1]
        # The first choice must take more than an earlier summary, and the task's own prompt.
        fixed = {id(part) for part in opening(self._own)}
        loose = [id(part) not in fixed and not is_summary(part) for part in stored]
        removed = [0, *accumulate(self._weight(p) * n for p, n in zip(stored, loose, strict=True))]
        choices = [(end, start) for end, start in choices if removed[start]]
        if not choices:
            return None
        enough = next((c for c in choices if weights[-1] - weights[c[0]] <= keep), choices[-1])
        if not is_forced and removed[enough[1]] < self._window * _WORTHWHILE:
            return None
        tokens = [0, *accumulate(map(tokens_of, sent))]
        fitting = [each for each in choices if each <= enough and tokens[each[0]] <= most]
        end, start = fitting[-1] if fitting else choices[0]
        # A reply that stays keeps the prompt that it answers, if that is small.
        before = start - 1
        is_prompt = start <= len(self._earlier) and stored[before]["kind"] == "prompt"
        is_small = removed[start] - removed[before] <= keep / 2
        if is_prompt and is_small and removed[before]:
            start = before
        return _Plan(sent[:end], start)

    def _weight(self, part: Part) -> int:
        """Images can fill the store's room long before they fill the window."""
        return max(tokens_of(part), _bytes_of(part) * self._window // self._room)

    def _note(self, start: int, parts: list[Part]) -> None:
        """The task's transcript now has these parts from that place on."""
        self._count(self._own[start:], sign=-1)
        self._own[start:] = parts
        self._count(parts)

    def _count(self, parts: list[Part], sign: int = 1) -> None:
        self._tokens += sign * sum(map(tokens_of, parts))
        self._bytes += sign * sum(map(_bytes_of, parts))


def _bytes_of(part: Part) -> int:
    return len(msgspec.json.encode(part))

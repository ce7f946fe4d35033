"""The model loop, as phases of a machine. Each request and each tool call is saved as it ends."""

import asyncio
import random
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import field
from importlib import import_module
from itertools import takewhile
from typing import TYPE_CHECKING, Any, ClassVar

from ripresa.agents import tools
from ripresa.agents.resources import Resources
from ripresa.agents.settings import Role
from ripresa.agents.tools import RESULT_CHARS, Final, Step, Tool
from ripresa.agents.transcript import Part, Usage, answer_to, is_from_model
from ripresa.protocol import values
from ripresa.protocol.checkpoints import Origin
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Refused, needs_extra
from ripresa.protocol.limits import Limits
from ripresa.repos.repository import Repository
from ripresa.worker.handlers.base import CapabilityError, StepContext
from ripresa.worker.handlers.builtin import BuiltInMachine
from ripresa.worker.handlers.machine import Answer, Ask, Done, Next

if TYPE_CHECKING:
    from ripresa.agents.client import ModelFailure, Reply

PHASES = ("think", "act", "hear")

_LONGEST_BACKOFF_SECONDS = 120.0
_LONGEST_RETRY_AFTER_SECONDS = 24 * 3600.0
_CHUNK_CHARS = 2000
_CHUNK_SECONDS = 0.25
_TOO_LONG = "Your reply was too long and was cut off, so no call in it ran. Do less at once."
_OVER_BUDGET = "This call did not run, because the task had used up its budget."
_ANSWER_AGAIN = "A call beside your final answer failed, so that answer is void. Give it again."


class Loop(BuiltInMachine, ABC):
    """A subclass calls `converse`, and finds `output` set in its phase `conclude`."""

    resources: ClassVar[Resources]

    request: dict[str, Any]
    origin: Origin
    answer: Answer | None = None
    transcript: list[Part] = field(default_factory=list)
    unanswered: list[int] = field(default_factory=list)  # calls, as places in the transcript
    usage: Usage = field(default_factory=Usage)
    failures: int = 0  # of the request under way
    output: Any = None

    @property
    def role(self) -> Role:
        return self.resources.role(self.request["role"])

    @property
    def repository(self) -> Repository:
        return Repository(self.resources.repos, self.request["repo"], self.services.policies)

    @abstractmethod
    def instructions(self) -> str: ...

    @abstractmethod
    def output_schema(self) -> dict[str, Any] | None: ...

    @abstractmethod
    def file_tools(self) -> list[Tool]: ...

    async def earlier(self) -> list[Part]:
        """What was said before this task."""
        return []

    def go_on(self, phase: str) -> str | Ask:
        """Called whenever a reply or a tool's result has been added to the transcript."""
        return phase

    def converse(self, prompt: str) -> str:
        self.transcript.append(Part(kind="prompt", text=prompt))
        return "think"

    async def think(self, step: StepContext) -> str | Next | Ask:
        if budget := self._spent_budget():
            most = getattr(self.role, budget)
            raise self._error("AgentBudgetExceeded", f"it has used up its {budget} ({most:,})")
        with needs_extra("agents", "a role with a model"):
            await asyncio.to_thread(import_module, "ripresa.agents.client")  # it takes a second
        from ripresa.agents import client

        history, chunks = await self.earlier() + self.transcript, _Chunks(step.progress)
        offered = list(self._tools().values())
        try:
            reply = await client.request(
                self.role, self.instructions(), history, offered, chunks.add
            )
        except client.ModelFailure as failure:
            self.usage += failure.usage
            pause = self._pause_after(failure)
            chunks.flush()
            step.progress({"retry": str(failure)[:500], "after": pause})
            return Next("think", after=pause)
        chunks.flush()
        self.failures, self.usage = 0, self.usage + reply.usage
        step.progress({"usage": self.usage})
        return self.go_on(self._take_in(reply))

    async def act(self) -> str | Ask:
        call, offered = self.transcript[self.unanswered[0]], self._tools()
        try:
            if call["tool"] not in offered:
                raise Refused(f"there is no such tool; there are: {', '.join(offered) or 'none'}")
            if call["tool"] == tools.FINAL_TOOL and self.output is not None:
                raise Refused("a reply may hold only one final answer")
            arguments = _arguments(call["text"], self.services.limits)
            outcome = await offered[call["tool"]].use(arguments)
        except Refused as refusal:
            return self._answer(self.services.redact(str(refusal)), failed=True)
        if isinstance(outcome, Step):
            return Ask("hear", outcome.op, outcome.input, of_caller=True)
        if isinstance(outcome, Final):
            self.output = outcome.output
            return self._answer("Accepted.")
        return self._answer(outcome)

    async def hear(self) -> str | Ask:
        answer = self.take_answer()
        if error := answer.error:
            data = "" if error.data is None else f"\n{values.encode(error.data)}"
            return self._answer(f"{error.type}: {error.message}{data}", failed=True)
        value = answer.value
        return self._answer(value if isinstance(value, str) else values.encode(value))

    def done(self, **result: Any) -> Done:
        return Done({**result, "usage": self.usage} if self.usage.turns else result)

    def with_usage(self, error: CapabilityError) -> CapabilityError:
        if self.usage != Usage():
            known = error.data if isinstance(error.data, dict) else {}
            error.data = {**known, "usage": self.usage}
        return error

    def take_answer(self) -> Answer:
        answer, self.answer = self.answer, None
        assert answer is not None
        return answer

    def _take_in(self, reply: "Reply") -> str:
        start = len(self.transcript)
        self.transcript += reply.parts
        calls = {start + n: part for n, part in enumerate(reply.parts) if part["kind"] == "call"}
        if reply.cut_short and not (calls and reply.cut_short == "length"):
            raise self._error("ModelError", f"its reply was cut short ({reply.cut_short})")
        if reply.cut_short:  # a call that lost its arguments could still look whole
            self.transcript += (answer_to(call, _TOO_LONG, failed=True) for call in calls.values())
            return "think"
        if calls:
            is_final = any(call["tool"] == tools.FINAL_TOOL for call in calls.values())
            # No tool runs for a model that will never see the result.
            if self._spent_budget() and not is_final:
                self.transcript += (answer_to(c, _OVER_BUDGET, failed=True) for c in calls.values())
                return "think"
            self.unanswered = list(calls)
            return "act"
        text = "".join(part["text"] for part in reply.parts if part["kind"] == "text")
        if self.output_schema() is None:
            self.output = text
            return "conclude"
        return self.converse(f"Give your answer by calling the tool {tools.FINAL_TOOL}.")

    def _answer(self, text: str, *, failed: bool = False) -> str | Ask:
        if len(text) > RESULT_CHARS:
            text = f"{text[:RESULT_CHARS]}\n[{len(text) - RESULT_CHARS:,} more characters left out]"
        call = self.transcript[self.unanswered.pop(0)]
        self.transcript.append(answer_to(call, text, failed=failed))
        return self.go_on("act" if self.unanswered else self._after_calls())

    def _after_calls(self) -> str:
        if self.output is None:
            return "think"
        # The model wrote its answer before it knew how the other calls of that reply would end.
        answers = takewhile(lambda part: not is_from_model(part), reversed(self.transcript))
        if any(part["kind"] == "error" for part in answers):
            self.output = None
            return self.converse(_ANSWER_AGAIN)
        return "conclude"

    def _tools(self) -> dict[str, Tool]:
        role, offered = self.role, self.file_tools()
        if role.knowledge:
            offered.append(tools.knowledge_tool(role.knowledge))
        if schema := self.output_schema():
            offered.append(tools.final_tool(schema))
        for name in dict.fromkeys(role.tools):
            taken = [tools.FINAL_TOOL, *(tool.name for tool in offered)]
            signature = self.resources.signature_of(name)
            if signature is None and not self.services.has_capability(name):
                raise self._error("UnknownCapability", f"its tool {name!r} is not a capability")
            offered.append(tools.capability_tool(name, signature, taken))
        return {tool.name: tool for tool in offered}

    def _spent_budget(self) -> str | None:
        """The name of the setting that allows no further request, if there is one."""
        spent = {"max_turns": self.usage.turns, "max_tokens": self.usage.tokens}
        return next((name for name in spent if spent[name] >= getattr(self.role, name)), None)

    def _pause_after(self, failure: "ModelFailure") -> float:
        role, self.failures = self.role, self.failures + 1
        hopeless = not failure.passing or failure.retry_after > _LONGEST_RETRY_AFTER_SECONDS
        if hopeless or self.failures >= role.attempts:
            tries = f" {self.failures} times" if self.failures > 1 else ""
            raise self._error("ModelError", f"{role.model} failed{tries}: {failure}")
        first = seconds(role.backoff)
        pause = min(first * 2.0 ** min(self.failures - 1, 64), max(first, _LONGEST_BACKOFF_SECONDS))
        # Agents that met one rate limit together should not all come back together.
        return max(pause * random.uniform(0.75, 1.0), failure.retry_after)

    def _error(self, type: str, problem: str) -> CapabilityError:
        error = CapabilityError(f"role {self.request['role']}: {problem}", type=type)
        return self.with_usage(error)


class _Chunks:
    """Gathers streamed text, since each chunk of progress is a record in the store."""

    def __init__(self, progress: Callable[[object], None]) -> None:
        self._progress = progress
        self._text = ""
        self._sent_at = time.monotonic()

    def add(self, text: str) -> None:
        self._text += text
        if len(self._text) >= _CHUNK_CHARS or time.monotonic() - self._sent_at >= _CHUNK_SECONDS:
            self.flush()

    def flush(self) -> None:
        if self._text:
            self._progress({"text": self._text})
        self._text, self._sent_at = "", time.monotonic()


def _arguments(text: str, limits: Limits) -> values.Json:
    text = text.strip() or "{}"
    values.verify(text, "the text of the arguments", limits)
    if not text.startswith("{"):
        raise Refused("the arguments must be a JSON object")
    # A step wraps them in three more levels, and must still be within the limits.
    values.encode([[[values.decode(text)]]], "the arguments", limits)
    return text

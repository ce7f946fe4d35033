"""An agent's conversation with its model, as the phases of a machine.

The phase `think` makes one request to the model. If the reply calls no tool, the task goes on to
`conclude`. Otherwise the calls are answered one at a time, in order, and in one of two ways:

- Calls of capabilities and of knowledge are steps of the run that called the machine, so that its
  policy, budget and approvals apply. A phase hands over all such calls that are next in line, as
  one `AskAll`, and the following phase finds their results. `core/run/delegation.py` shows how
  each of them gets to that run and back.
- The phase `act` answers any other call itself: a file tool, the final answer, or a mistake.

So a reply that calls only capabilities leads from `think` straight to the next `think`. The end of
each phase and of each step is committed, and neither is repeated after a crash.
"""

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
from ripresa.agents.tools import RESULT_CHARS, Final, StepRequest, Tool
from ripresa.agents.transcript import Part, Usage, answer_to, is_from_model
from ripresa.protocol import values
from ripresa.protocol.checkpoints import Origin
from ripresa.protocol.durations import seconds
from ripresa.protocol.errors import Refused, needs_extra
from ripresa.protocol.limits import Limits
from ripresa.repos.repository import Repository
from ripresa.worker.handlers.base import CapabilityError, StepContext
from ripresa.worker.handlers.builtin import BuiltInMachine
from ripresa.worker.handlers.machine import Answer, Ask, AskAll, AskedStep, Done, Next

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
    """The base of a machine that converses with a model.

    Its fields are stored with each task, so a field that has been in a release cannot be renamed.

    A subclass starts the conversation by returning `converse(prompt)` from a phase. The loop ends
    by going to the subclass's phase `conclude`, with the model's answer in `output`.
    """

    resources: ClassVar[Resources]

    request: dict[str, Any]
    origin: Origin
    # `core/machine/phases.py` sets `answer` after an `Ask`, and `answers` after an `AskAll`.
    answer: Answer | None = None
    answers: list[Answer] = field(default_factory=list)
    transcript: list[Part] = field(default_factory=list)
    # The calls of the latest reply that have no answer yet, as indexes into the transcript.
    unanswered: list[int] = field(default_factory=list)
    handed_over: int = 0  # How many of those, from the first, the calling run has been given.
    usage: Usage = field(default_factory=Usage)
    failures: int = 0  # How often the current request to the model has failed.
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

    def step_to_save(self) -> AskedStep | None:
        """The step that gives the task's session what is new, if it has one and there is news."""
        return None

    @property
    def has_session(self) -> bool:
        return False

    def converse(self, prompt: str) -> str:
        self.transcript.append(Part(kind="prompt", text=prompt))
        return "think"

    async def think(self, step: StepContext) -> str | Next | Ask | AskAll:
        self._take_results()
        if budget := self._spent_budget():
            most = getattr(self.role, budget)
            raise self._error("AgentBudgetExceeded", f"it has used up its {budget} ({most:,})")
        with needs_extra("agents", "a role with a model"):
            # The first import takes about a second, which would stall the event loop.
            await asyncio.to_thread(import_module, "ripresa.agents.client")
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
        return await self._steps_then(self._add_reply(reply))

    async def act(self) -> str | AskAll:
        # A session must be given a result before the next call begins.
        must_save = self._take_results() and self.has_session
        if self.unanswered and not must_save:
            await self._answer_next_call()
        return await self._steps_then("act" if self.unanswered else self._after_calls())

    async def hear(self) -> str | AskAll:
        """Version 0.1.0 took in each result in this phase, and stored tasks may be at it."""
        self.answers, self.handed_over = [self.take_answer()], 1
        return await self.act()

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

    def _add_reply(self, reply: "Reply") -> str:
        """Add a reply to the transcript, and give the phase that it leads to."""
        start = len(self.transcript)
        self.transcript += reply.parts
        calls = {start + n: part for n, part in enumerate(reply.parts) if part["kind"] == "call"}
        if reply.cut_short and not (calls and reply.cut_short == "length"):
            raise self._error("ModelError", f"its reply was cut short ({reply.cut_short})")
        # No call runs, since one whose arguments were truncated could still look whole.
        if reply.cut_short:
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

    async def _steps_then(self, phase: str) -> str | AskAll:
        """Go to `phase`, after any steps that are due: saving the session, and the next calls."""
        calls = await self._steps_for_next_calls()
        self.handed_over = len(calls)
        answers_all = calls and len(calls) == len(self.unanswered)
        if answers_all and self.output is None and not self.has_session:
            phase = "think"  # `act` would have nothing to do but take in the results.
        saving = self.step_to_save()
        steps = [saving, *calls] if saving else calls
        # The manual promises that calls run one at a time, and a model may count on their order.
        return AskAll(phase, steps, in_order=True) if steps else phase

    async def _steps_for_next_calls(self) -> list[AskedStep]:
        """The unanswered calls as steps, up to the first one that `act` has to answer."""
        # A task can be interrupted at any moment, and its session must then have every result
        # so far. So there the calls go one by one, each after the step that saves.
        places = self.unanswered[:1] if self.has_session else self.unanswered
        if not places:
            return []
        offered, steps = self._tools(), []
        own = {tools.FINAL_TOOL, *(tool.name for tool in self.file_tools())}
        for call in (self.transcript[place] for place in places):
            try:
                outcome = None if call["tool"] in own else await self._use(call, offered)
            except Exception:  # `act` meets the error again, once the reply is safely stored.
                break
            if not isinstance(outcome, StepRequest):
                break
            steps.append(AskedStep(outcome.op, outcome.input, of_caller=True))
        return steps

    def _take_results(self) -> bool:
        """Add the results of the calls that were handed over, and say whether there were any."""
        # The step that saves comes first, if there was one, and its answer is of no interest.
        results = self.answers[len(self.answers) - self.handed_over :]
        self.answers, self.handed_over = [], 0
        for result in results:
            if error := result.error:
                data = "" if error.data is None else f"\n{values.encode(error.data)}"
                self._answer(f"{error.type}: {error.message}{data}", failed=True)
            else:
                value = result.value
                self._answer(value if isinstance(value, str) else values.encode(value))
        return bool(results)

    async def _answer_next_call(self) -> None:
        """Answer the first unanswered call, unless it is a step, which `_steps_then` hands over."""
        call, offered = self.transcript[self.unanswered[0]], self._tools()
        try:
            outcome = await self._use(call, offered)
        except Refused as refusal:
            self._answer(self.services.redact(str(refusal)), failed=True)
            return
        if isinstance(outcome, Final):
            self.output = outcome.output
            self._answer("Accepted.")
        elif isinstance(outcome, str):
            self._answer(outcome)

    async def _use(self, call: Part, offered: dict[str, Tool]) -> str | StepRequest | Final:
        """Run the tool that a call names. Raises `Refused` for a call that the model got wrong.

        The tool of a capability or of knowledge has no effect here. It only checks the call, and
        returns the step for the calling run to take.
        """
        if call["tool"] not in offered:
            raise Refused(f"there is no such tool; there are: {', '.join(offered) or 'none'}")
        if call["tool"] == tools.FINAL_TOOL and self.output is not None:
            raise Refused("a reply may hold only one final answer")
        return await offered[call["tool"]].use(_arguments(call["text"], self.services.limits))

    def _answer(self, text: str, *, failed: bool = False) -> None:
        if len(text) > RESULT_CHARS:
            text = f"{text[:RESULT_CHARS]}\n[{len(text) - RESULT_CHARS:,} more characters left out]"
        call = self.transcript[self.unanswered.pop(0)]
        self.transcript.append(answer_to(call, text, failed=failed))

    def _after_calls(self) -> str:
        """The phase to go to once every call of a reply has its answer."""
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
        """The seconds to wait before the request is tried again. Raises if it is not to be."""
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
    # A step wraps the arguments in three more levels, and must still be within the limits.
    values.encode([[[values.decode(text)]]], "the arguments", limits)
    return text

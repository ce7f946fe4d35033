"""What a task stores of its conversation with a model, and what it offers that model.

An agent's run that is lost is resumed from this: the transcript up to the latest reply that called
tools, and the results of all that has finished since.
"""

from abc import ABC, abstractmethod
from dataclasses import asdict, field
from typing import Any, ClassVar

from ripresa.agents import blocks, subagents, tools
from ripresa.agents.compaction import Summary, compacted
from ripresa.agents.resources import Resources
from ripresa.agents.settings import Role
from ripresa.agents.tools import RESULT_CHARS, Tool
from ripresa.agents.transcript import Part, Usage, answer_to, is_answer, latest_reply, open_calls
from ripresa.protocol import values
from ripresa.protocol.checkpoints import Origin
from ripresa.repos.repository import Repository
from ripresa.worker.handlers.base import CapabilityError
from ripresa.worker.handlers.builtin import BuiltInMachine
from ripresa.worker.handlers.machine import Answer


class Conversation(BuiltInMachine, ABC):
    """Its fields are stored with each task, so one that has been in a release cannot be renamed."""

    resources: ClassVar[Resources]

    request: dict[str, Any]
    origin: Origin
    # `core/machine/phases.py` sets these three.
    answer: Answer | None = None
    arrived: dict[str, Answer] = field(default_factory=dict)
    aside: dict[str, int] = field(default_factory=dict)
    # While the run is in memory, a phase is given this only from the latest reply on.
    transcript: list[Part] = field(default_factory=list)
    # The JSON of what has finished since that reply, by key. The answers to Ripresa's own tools
    # are in the transcript instead.
    results: dict[str, str] = field(default_factory=dict)
    # The steps that are under way, by key. For a tool's step, its call, in which `text` is the
    # `StepRequest.field`.
    steps: dict[str, Part | None] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    failures: int = 0  # How often the current request to the model has failed.
    output: Any = None
    summary: Summary | None = None  # one that has yet to be put in the transcript
    parts_compacted: int = 0  # by how many parts summaries have shortened the transcript
    compacts_from: int = 0  # After a summary has failed, the tokens at which to try again.

    @property
    def role(self) -> Role:
        return self.resources.role(self.request["role"])

    @property
    def repository(self) -> Repository:
        return Repository(self.resources.repos, self.request["repo"], self.services.policies)

    @property
    def parts_aside(self) -> int:
        """How many parts of the transcript come before those that this phase was given."""
        return self.aside.get("transcript", 0)

    @abstractmethod
    def instructions(self) -> str: ...

    @abstractmethod
    def output_schema(self) -> dict[str, Any] | None: ...

    @abstractmethod
    def file_tools(self) -> list[Tool]: ...

    async def earlier(self) -> list[Part]:
        """What was said before this task."""
        return []

    @property
    def has_session(self) -> bool:
        return False

    @property
    def has_unsaved_parts(self) -> bool:
        return False

    def converse(self, prompt: str | list[blocks.Block]) -> str:
        if blocks.holds_an_image(prompt):
            self.transcript.append(Part(kind="prompt", text="", blocks=blocks.of_prompt(prompt)))
        else:
            text = blocks.text_of(blocks.of_prompt(prompt))
            self.transcript.append(Part(kind="prompt", text=text))
        return "think"

    def with_usage(self, error: CapabilityError) -> CapabilityError:
        if self.usage != Usage():
            known = error.data if isinstance(error.data, dict) else {}
            error.data = {**known, "usage": self.usage.shown()}
        return error

    def rewrite_from(self, place: int, parts: list[Part]) -> None:
        self.transcript[place:] = parts

    async def take_summary(self, summary: Summary) -> list[Part]:
        """Put it in the transcript, which must be whole, and give what is left of `earlier`."""
        before = len(self.transcript)
        earlier, self.transcript = compacted(await self.earlier(), self.transcript, summary)
        self.parts_compacted += before - len(self.transcript)
        self.summary, self.compacts_from = None, 0
        return earlier

    def add_answer(self, call: Part, text: str, *, failed: bool = False) -> None:
        self.transcript.append(answer_to(call, _shortened(text), failed=failed))

    def answer_for(self, call_id: str) -> Part | None:
        answers = filter(is_answer, self.transcript[latest_reply(self.transcript).stop :])
        return next((part for part in answers if part["call_id"] == call_id), None)

    def refuse_open_calls(self, why: str) -> None:
        for call in open_calls(self.transcript):
            self.add_answer(call, why, failed=True)

    def offered_tools(self) -> dict[str, Tool]:
        role, offered = self.role, self.file_tools()
        if role.knowledge:
            offered.append(tools.knowledge_tool(role.knowledge))
        for name in dict.fromkeys(role.tools):
            taken = [tools.FINAL_TOOL, *(tool.name for tool in offered)]
            signature = self.resources.signature_of(name)
            if signature is not None or self.services.has_capability(name):
                offered.append(tools.capability_tool(name, signature, taken))
            elif other := subagents.tool(self.resources, self.services, name, taken):
                offered.append(other)
            else:
                problem = f"its tool {name!r} is not a capability, a role or a workflow of the app"
                raise self._error("UnknownCapability", problem)
        return {tool.name: tool for tool in offered}

    def count(self, usage: Usage) -> None:
        self.usage += usage

    def spent_budget(self) -> str | None:
        """The name of the setting that allows no further request, if there is one."""
        spent = {"max_turns": self.usage.turns, "max_tokens": self.usage.tokens}
        return next((name for name in spent if spent[name] >= getattr(self.role, name)), None)

    def check_budget(self) -> None:
        if budget := self.spent_budget():
            most = getattr(self.role, budget)
            raise self._error("AgentBudgetExceeded", f"it has used up its {budget} ({most:,})")

    def _take_arrivals(self) -> None:
        arrived, self.arrived = self.arrived, {}
        for key, outcome in arrived.items():
            if key not in self.steps:  # The agent gave up waiting for it, and has gone on.
                continue
            if call := self.steps.pop(key):
                if call["text"] and outcome.error is None:
                    outcome = Answer(outcome.value[call["text"]])
                self._add_outcome(call, outcome)
            else:
                self.results[key] = values.encode(asdict(outcome))

    def _add_outcome(self, call: Part, outcome: Answer) -> None:
        value = outcome.value
        if error := outcome.error:
            data = "" if error.data is None else f"\n{values.encode(error.data)}"
            self.add_answer(call, f"{error.type}: {error.message}{data}", failed=True)
        elif blocks.holds_an_image(value):
            content = blocks.of_result(value)
            for block in content:
                block |= {"text": _shortened(block["text"])} if "text" in block else {}
            self.transcript.append(answer_to(call, "") | {"blocks": content})
        else:
            self.add_answer(call, value if isinstance(value, str) else values.encode(value))

    def _error(self, type: str, problem: str) -> CapabilityError:
        error = CapabilityError(f"role {self.request['role']}: {problem}", type=type)
        return self.with_usage(error)


def _shortened(text: str) -> str:
    if len(text) <= RESULT_CHARS:
        return text
    return f"{text[:RESULT_CHARS]}\n[{len(text) - RESULT_CHARS:,} more characters left out]"

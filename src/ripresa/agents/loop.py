"""A conversation with a model, as the phase `think` of a machine.

The loop itself is Pydantic AI's. `runner.py` runs the role's agent, and `live.py` keeps that run in
memory from one `think` to the next. `recorder.py` writes what it does to the machine's state, which
is `conversation.py`. The end of each phase and of each step is committed.

Calls of capabilities and of knowledge are steps of the run that called the machine, so that its
policy, budget and approvals apply. `core/run/delegation.py` shows how each of them gets to that
run and back. They go on in the background, while phases run the other calls of the same reply.
"""

import asyncio
from dataclasses import field
from importlib import import_module
from typing import Any, cast

import msgspec

from ripresa.agents.conversation import Conversation
from ripresa.agents.failures import ModelFailure
from ripresa.agents.recorder import Recorder
from ripresa.agents.transcript import Part, latest_reply
from ripresa.protocol.errors import needs_extra
from ripresa.worker.handlers.base import CapabilityError, StepContext
from ripresa.worker.handlers.machine import Answer, Ask, AskedStep, Done, Next, Proceed

PHASES = ("think", "act", "hear")


class Loop(Conversation):
    """The base of a machine that converses with a model.

    A subclass starts the conversation by returning `converse(prompt)` from a phase. The loop ends
    by going to the subclass's phase `conclude`, with the model's answer in `output`.
    """

    live: str = ""  # The token of the agent's run in memory.
    bytes_aside: int = 0
    unanswered: list[int] = field(default_factory=list)  # Only version 0.1.0 sets it.

    async def before_resuming(self, step: StepContext) -> Ask | None:
        """What must be done before the agent's run is made, if anything."""
        return None

    def step_to_save(self) -> AskedStep | None:
        """The step that gives the task's session what is new, if it has one and there is news."""
        return None

    def step_to_rewrite(self, earlier: list[Part]) -> AskedStep | None:
        """The step that gives the task's session, if it has one, the compacted conversation."""
        return None

    async def think(self, step: StepContext) -> str | Next | Ask | Proceed:
        self._take_arrivals()
        recorder = cast(Recorder | None, self.services.residents.get(self.live))
        self.live = ""
        if recorder is None:
            if self.parts_aside:
                self.meter.pass_grant_on(self.request["role"])
                return "think"  # That phase is given the whole transcript.
            if first := await self.before_resuming(step):
                return first
            if self.summary is not None:
                return Proceed("think", self.step_to_rewrite(await self.take_summary(self.summary)))
            if saving := self.step_to_save():
                return Proceed("think", saving)
            recorder = await self._start_agent(step)
        try:
            await recorder.take_turn(self, step)
            return self._following(recorder, step)
        finally:
            if not self.live:
                await recorder.aclose()

    async def act(self) -> str:
        """Version 0.1.0 answered each call in this phase, and stored tasks may be at it."""
        self.unanswered, self.output = [], None
        return "think"

    async def hear(self) -> str:
        """Version 0.1.0 took in each result in this phase, and stored tasks may be at it."""
        self._add_outcome(self.transcript[self.unanswered[0]], self.take_answer())
        return await self.act()

    def done(self, **result: Any) -> Done:
        return Done({**result, "usage": self.usage.shown()} if self.usage.turns else result)

    def take_answer(self) -> Answer:
        answer, self.answer = self.answer, None
        assert answer is not None
        return answer

    async def _start_agent(self, step: StepContext) -> Recorder:
        with needs_extra("agents", "a role with a model"):
            # The first import takes about a second, which would stall the event loop.
            await asyncio.to_thread(import_module, "ripresa.agents.runner")
        from ripresa.agents import runner

        recorder = Recorder(self, step)
        recorder.start(runner.run(recorder))
        return recorder

    def _following(self, recorder: Recorder, step: StepContext) -> str | Next | Proceed:
        """Where to go, now that the agent's run has given the machine back."""
        if recorder.is_over and not recorder.error:
            return Proceed("conclude" if recorder.has_answer else "think", self.step_to_save())
        # What has finished is committed first, and the next phase deals with the error.
        if (error := recorder.error) and not recorder.is_dirty:
            if not isinstance(error, ModelFailure):
                raise self.with_usage(error) if isinstance(error, CapabilityError) else error
            return "think" if recorder.forget_old_replies(self) else self._retry(error, step)
        self.live = recorder.keep()
        # A session is given each result as it comes.
        waits_for: Any = "none" if not recorder.only_waits else "any" if self.has_session else "all"
        count = latest_reply(self.transcript).start
        size = len(msgspec.json.encode(self.transcript[:count])) if count else 0
        self.bytes_aside = size + (self.bytes_aside if self.parts_aside else 0)
        # A task that could not be resumed must not go on. It fails when it is given all its state.
        fits = self.bytes_aside <= self.services.limits.value_bytes
        set_aside = {"transcript": count} if fits else {}
        return Proceed("think", self.step_to_save(), recorder.new_steps, waits_for, set_aside)

    def _retry(self, failure: ModelFailure, step: StepContext) -> Next:
        role, self.failures = self.role, self.failures + 1
        pause = failure.pause(role, self.failures)
        if pause is None:
            tries = f" {self.failures} times" if self.failures > 1 else ""
            raise self._error("ModelError", f"{role.model or 'its model'} failed{tries}: {failure}")
        step.progress({"retry": str(failure)[:500], "after": pause})
        return Next("think", after=pause)

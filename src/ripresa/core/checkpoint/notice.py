"""A notice: the instance that tells one of the app's `on_finish` hooks how one run has finished.

The turn that ends or halts the run sends the `Notify`, so none is lost. The notice does not depend
on the run, which may be retried or deleted meanwhile. It deletes itself once the hook has returned,
or has used up its retries.
"""

from collections.abc import Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from ripresa.core.attempts import deadline_of, derive, pause_before_retry
from ripresa.core.checkpoint.base import Checkpointed, Table
from ripresa.core.trials import CRASHES_BEFORE_HALT, trial_after
from ripresa.core.turn import CallOptions, Effect, Host, Turn
from ripresa.protocol.checkpoints import finish_handler
from ripresa.protocol.instances import Head, Status, Wait, key_of
from ripresa.protocol.journal import Entry
from ripresa.protocol.messages import Finished, Message, Notify, Progress, Survived, Ticket


async def hooks_for(host: Host, head: Head) -> list[str]:
    prefix = finish_handler(head.status, "")
    return [each for each in await host.finish_hooks() if each.startswith(prefix)]


def post(turn: Turn, notify: Notify, handlers: Iterable[str]) -> None:
    for handler in handlers:
        id = derive(notify.id, handler)
        turn.ask(key_of("notice", f"{notify.run_id}/{id}"), replace(notify, id=id, handler=handler))


class _Delivery(Struct, frozen=True):
    began_at: float
    attempt: int = 0
    is_running: bool = False
    due_at: float = 0.0
    crashes: int = 0
    survivals: int = 0


class Notice(Checkpointed):
    def __init__(self, key: str, log: Sequence[Entry]) -> None:
        super().__init__(key, log)
        self._notify: Table[Notify] = self.table("notify", Notify)
        self._delivery: Table[_Delivery] = self.table("delivery", _Delivery)
        self._wait = Wait("worker")

    def receive(self, turn: Turn, message: Message) -> None:
        if isinstance(message, Notify):
            self._notify[""] = message
        elif not isinstance(message, Finished | Survived | Progress):
            self.unexpected(turn, message)
        elif message.ticket == self._running():
            delivery = self._delivery[""]
            if isinstance(message, Survived):
                self._delivery[""] = replace(delivery, crashes=0, survivals=delivery.survivals + 1)
            elif isinstance(message, Finished):
                self._finish(turn, replace(delivery, is_running=False), message)

    async def look_up(self, turn: Turn) -> None:
        """One that names no handler stands for all the hooks of the first worker to take it."""
        if (notify := self._notify.get("")) and not notify.handler and turn.host.drives:
            post(turn, notify, await hooks_for(turn.host, notify.head))
            self._notify.clear()

    def advance(self, turn: Turn) -> None:
        host = turn.host
        if (ticket := self._running()) and not host.will_report(ticket):
            delivery = self._delivery[""]
            self._delivery[""] = replace(delivery, is_running=False, crashes=delivery.crashes + 1)
            if delivery.crashes + 1 >= CRASHES_BEFORE_HALT:
                self._delete()
        self.wake_at, self.busy = None, self._running() is not None
        if self.busy or not self._notify:
            return
        handler, delivery = self._notify[""].handler, self._delivery.get("") or _Delivery(turn.now)
        if turn.now < delivery.due_at:
            self.wake_at, self._wait = delivery.due_at, Wait("retry", until=delivery.due_at)
        elif (options := host.options(handler)) is None or host.stopping or not host.drives:
            self.wake_at, self._wait = turn.now, Wait("worker", handler)
        else:
            self.busy = True  # If it cannot start yet, the worker gives it a turn once it can.
            self._start(turn, delivery, options)

    def describe(self) -> Head | None:
        if not self._notify:
            return None
        status: Status = "running" if self.busy else "waiting"
        head = self.make_head(status, [] if self.busy else [self._wait], name="on_finish")
        # With no steps it would count as a new start, and queue behind the whole backlog.
        return replace(head, steps=1, needs=self._notify[""].handler)

    def _start(self, turn: Turn, delivery: _Delivery, options: CallOptions) -> None:
        notify, attempt = self._notify[""], delivery.attempt + 1
        effect = Effect(
            Ticket(0, attempt, notify.id),
            notify.handler,
            msgspec.msgpack.encode(notify),
            options.timeout,
            trial_after(delivery.crashes, delivery.survivals),
            labels=notify.head.labels,
            run_id=notify.run_id,
        )
        if not turn.host.is_running(notify.id) and turn.host.admit(effect):
            self._delivery[""] = replace(delivery, attempt=attempt, is_running=True)
            turn.effects.append(effect)

    def _finish(self, turn: Turn, delivery: _Delivery, finished: Finished) -> None:
        options = turn.host.options(self._notify[""].handler)
        retry = options.retry if options else None
        pause = 0.0 if finished.interrupted else pause_before_retry(retry, finished)
        deadline = None if finished.interrupted else deadline_of(retry, delivery.began_at)
        if pause is None or (deadline is not None and turn.now + pause > deadline):
            self._delete()
        else:
            self._delivery[""] = replace(delivery, due_at=turn.now + pause)

    def _delete(self) -> None:
        self._notify.clear()
        self._delivery.clear()

    def _running(self) -> Ticket | None:
        delivery = self._delivery.get("")
        if delivery is None or not delivery.is_running:
            return None
        return Ticket(0, delivery.attempt, self._notify[""].id)

"""Which class takes the turns of each kind of instance."""

from collections.abc import Callable, Sequence
from functools import partial

from ripresa.core.checkpoint.entity import EntityInstance
from ripresa.core.checkpoint.notice import Notice
from ripresa.core.checkpoint.queue import Queue
from ripresa.core.checkpoint.remote_step import RemoteStep
from ripresa.core.checkpoint.schedule import Schedule
from ripresa.core.checkpoint.tree import Tree
from ripresa.core.checkpoint.workflow import Workflow
from ripresa.core.machine.kind import MachineKind
from ripresa.core.machine.starts import is_for_machine
from ripresa.core.program import ProgramKind
from ripresa.core.run.instance import RunInstance
from ripresa.core.run.kind import RunKind
from ripresa.core.turn import Instance
from ripresa.protocol.instances import kind_of
from ripresa.protocol.journal import Entry, Started
from ripresa.protocol.messages import Start

_PROGRAM, _MACHINE = ProgramKind(), MachineKind()


def kind_of_run(opening: Start | Started) -> RunKind:
    """Programs and machines share one set of run ids, so the key cannot tell them apart."""
    return _MACHINE if is_for_machine(opening) else _PROGRAM


_KINDS: dict[str, Callable[[str, Sequence[Entry]], Instance]] = {
    "run": partial(RunInstance, kind_of=kind_of_run),
    "entity": EntityInstance,
    "step": RemoteStep,
    "notice": Notice,
    "queue": Queue,
    "tree": Tree,
    "schedule": Schedule,
    "workflow": Workflow,
}


def load_instance(key: str, log: Sequence[Entry]) -> Instance:
    """Rebuild an instance from its log, which is empty if the instance does not exist yet."""
    return _KINDS[kind_of(key)](key, log)

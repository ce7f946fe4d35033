"""Which machine takes the turns of each kind of instance."""

from collections.abc import Sequence

from ripresa.core.checkpoint.entity import Entity
from ripresa.core.checkpoint.queue import Queue
from ripresa.core.checkpoint.schedule import Schedule
from ripresa.core.checkpoint.tree import Tree
from ripresa.core.checkpoint.workflow import Workflow
from ripresa.core.machine import Machine
from ripresa.core.run.run import Run
from ripresa.protocol.instances import kind_of
from ripresa.protocol.journal import Entry

_MACHINES: dict[str, type[Machine]] = {
    "run": Run,
    "entity": Entity,
    "queue": Queue,
    "tree": Tree,
    "schedule": Schedule,
    "workflow": Workflow,
}


def machine_for(key: str, log: Sequence[Entry]) -> Machine:
    return _MACHINES[kind_of(key)](key, log)

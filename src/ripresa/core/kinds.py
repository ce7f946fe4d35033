"""Which instance takes the turns of each kind of instance."""

from collections.abc import Sequence

from ripresa.core.checkpoint.entity import EntityInstance
from ripresa.core.checkpoint.queue import Queue
from ripresa.core.checkpoint.schedule import Schedule
from ripresa.core.checkpoint.tree import Tree
from ripresa.core.checkpoint.workflow import Workflow
from ripresa.core.run.instance import RunInstance
from ripresa.core.turn import Instance
from ripresa.protocol.instances import kind_of
from ripresa.protocol.journal import Entry

_KINDS: dict[str, type[Instance]] = {
    "run": RunInstance,
    "entity": EntityInstance,
    "queue": Queue,
    "tree": Tree,
    "schedule": Schedule,
    "workflow": Workflow,
}


def load_instance(key: str, log: Sequence[Entry]) -> Instance:
    return _KINDS[kind_of(key)](key, log)

"""What a serving worker says about itself, as `ripresa workers` lists it."""

from msgspec import Struct


class WorkerOffers(Struct, frozen=True):
    """The names that a worker serves: those of its app, narrowed by `only`. Each list is sorted."""

    capabilities: tuple[str, ...] = ()
    entities: tuple[str, ...] = ()
    machines: tuple[str, ...] = ()
    roles: tuple[str, ...] = ()
    repos: tuple[str, ...] = ()
    knowledge: tuple[str, ...] = ()


class WorkerLoad(Struct, frozen=True):
    """How busy a worker is."""

    steps: int = 0  # The attempts that it is running.
    instances: int = 0  # The runs, entities and queues that it has work under way for.
    max_tasks: int = 0  # How many attempts of async functions it runs at once, at most.
    max_threads: int = 0  # The same for plain functions.


class WorkerInfo(Struct, frozen=True):
    """A live worker that serves the store."""

    id: str
    host: str
    pid: int
    started_at: float
    version: str  # Of Ripresa.
    # A fingerprint of the names and signatures in the whole app, whatever `only` leaves out.
    app_version: str
    only: tuple[str, ...]  # The patterns that narrow its offers. With none, it offers everything.
    offers: WorkerOffers
    load: WorkerLoad
    # For routing: each of its handlers, by internal name, with its most attempts at once.
    handlers: dict[str, int] = {}
    builds: dict[str, str] = {}  # The id of its build of each of the app's workflows, by name.
    schedules: dict[str, str] = {}  # The digest of each schedule that the app declares, by name.

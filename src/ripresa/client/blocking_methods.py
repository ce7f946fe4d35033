"""The blocking form of each method. `python -m ripresa.typegen` writes this file."""

from ripresa.client.entity import Entity
from ripresa.client.facade import Facade, blocking, blocking_handle
from ripresa.client.methods import ClientMethods
from ripresa.client.run import Run


class BlockingRun(Facade):
    """`Run`, blocking."""

    @property
    def id(self) -> str:
        return str(self._target.id)

    result = blocking(Run.result)
    wait = blocking(Run.wait)
    drive = blocking(Run.drive)
    info = blocking(Run.info)
    report = blocking(Run.report)
    source = blocking(Run.source)
    signal = blocking(Run.signal)
    ask = blocking(Run.ask)
    approve = blocking(Run.approve)
    reject = blocking(Run.reject)
    cancel = blocking(Run.cancel)
    retry = blocking(Run.retry)
    replay = blocking(Run.replay)
    upgrade = blocking(Run.upgrade)


class BlockingEntity(Facade):
    """`Entity`, blocking."""

    call = blocking(Entity.call)
    signal = blocking(Entity.signal)
    state = blocking(Entity.state)
    info = blocking(Entity.info)


class BlockingMethods(Facade):
    """`ClientMethods`, blocking."""

    send = blocking(ClientMethods.send)
    compile = blocking(ClientMethods.compile)
    check = blocking(ClientMethods.check)
    examine = blocking(ClientMethods.examine)
    run = blocking(ClientMethods.run)
    start = blocking_handle(ClientMethods.start, BlockingRun)
    submit = blocking_handle(ClientMethods.submit, BlockingRun)
    get = blocking_handle(ClientMethods.get, BlockingRun)
    resume = blocking_handle(ClientMethods.resume, BlockingRun)
    list = blocking(ClientMethods.list)
    workers = blocking(ClientMethods.workers)
    prune = blocking(ClientMethods.prune)
    backup = blocking(ClientMethods.backup)
    preflight = blocking(ClientMethods.preflight)
    reviews = blocking(ClientMethods.reviews)
    publish = blocking(ClientMethods.publish)
    workflows = blocking(ClientMethods.workflows)
    entities = blocking(ClientMethods.entities)
    schedule = blocking(ClientMethods.schedule)
    unschedule = blocking(ClientMethods.unschedule)
    schedules = blocking(ClientMethods.schedules)

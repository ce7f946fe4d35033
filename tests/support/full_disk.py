"""Fills the disk under a running program. Run as a module, since that affects a whole process."""

import resource
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from support.command_line import Project
from support.runs import World, outcomes, until

from ripresa import StoreError

STEPS = """
    ctx.call("work.once", {"name": "a", "gate": "a"})
    return ctx.call("work", {"name": "b", "value": 2})
"""


@contextmanager
def tmpfs(disk):
    with suppress(OSError), open(disk / "filler", "wb", buffering=0) as filler:
        for _ in range(1024):
            filler.write(bytes(4096))
    yield "disk is full"
    (disk / "filler").unlink()


@contextmanager
def file_size_limit(disk):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, ((disk / "state.db-wal").stat().st_size, before[1]))
    yield "a write failed.*full"
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


def main(folder, full, language):
    world, project = World(folder), Project(folder)
    world.store = folder / "disk" / "state.db"
    program = world.program(language, STEPS)
    with world.open() as rt:
        run = rt.start(program, id="r")
        world.wait_for("a")
        with full(folder / "disk") as why:
            world.release("a")
            with pytest.raises(StoreError, match=f"state.db.*{why}"):
                run.result()
            with pytest.raises(StoreError, match=why):
                rt.start(program, id="refused")
            said = project("run", project.program("return 1"), "--store", world.store)
            assert said.code == 2 and "Traceback" not in said.err, said.err
            assert "state.db" in said.err and "full" in said.err, said.err
            assert [info.id for info in rt.list()] == ["r"]
            assert world.names() == ["a"]
        until(lambda: run.info().status == "completed")
        assert (run.result(), outcomes(run), world.names()) == (2, ["completed"], ["a", "b"])
        assert rt.run(program, id="refused") == 2
    assert world.sql("PRAGMA integrity_check") == [("ok",)]


if __name__ == "__main__":
    main(Path(sys.argv[1]), globals()[sys.argv[2]], sys.argv[3])

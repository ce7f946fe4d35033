"""Several versions of one app, each written as source, on one store."""

from textwrap import dedent

from support.runs import until

from ripresa import Runtime

_HEADER = """\
from datetime import date
from enum import Enum
from typing import Literal
from pydantic import BaseModel, Field, field_validator
from ripresa import App, Done, EntityContext, Next
app = App()
"""


class Versions:
    def __init__(self, world):
        self.world = world
        self.calls = []  # what the apps' handlers have noted, in order

    def app(self, text):
        namespace = {"calls": self.calls}
        exec(_HEADER + dedent(text), namespace)
        return namespace["app"]

    def file(self, name, text):
        path = self.world.folder / f"{name}.py"
        path.write_text(f"{_HEADER}calls = []\n{dedent(text)}")
        return path

    def worker(self, text):
        return Runtime(self.app(text), self.world.store, grace=1)

    def web(self, text):
        return Runtime(self.app(text), self.world.store, serve=False)


def needs(handle):
    """Wait until a run or an entity waits for another app, and give what it says of that."""

    def said():
        info = handle.info()
        assert info is None or info.status not in ("completed", "failed"), info
        waits = info.waiting_for if info else ()
        return next((wait.detail for wait in waits if wait.kind == "worker" and wait.name), None)

    return until(said)

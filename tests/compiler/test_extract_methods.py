"""A class that the app shares with a workflow may have methods that only the host can run."""

import pytest
from support.projects import Project

from ripresa import RunFailed, Runtime

MODELS = """
import sqlite3
from pydantic import BaseModel, field_validator

SEEN = []

class Order(BaseModel):
    cents: int

    @classmethod
    def of(cls, row: sqlite3.Row, table="SECRET"):
        return cls(**row)

    async def save(self):
        SEEN.append(self)
        sqlite3.connect("SECRET")

    @property
    def row(self):
        return sqlite3.connect("SECRET")

    def refresh(self):
        return self.of(self.row)

    def share(self, parts):
        return self.cents // parts
{more}
def save():
    return "a function"
"""


@pytest.fixture
def load(tmp_path):
    def with_a_workflow_that_returns(result, more=""):
        flows = (
            "import models, operator\nfrom host import app\n\n@app.workflow\ndef checkout(ctx):\n"
            f"    order = models.Order(cents=900)\n    return {result}\n"
        )
        return project.load({"models.py": MODELS.format(more=more), "flows.py": flows})

    with Project(tmp_path / "project") as project:
        yield with_a_workflow_that_returns


def run(project):
    with Runtime(project.app, project.root / "runs.db") as rt:
        return rt.run(project.source())


def test_they_are_left_out_and_the_other_lines_stay_in_place(load):
    project = load("[order.share(2), models.save()]")
    stored = project.source().files["models.py"]
    assert "SECRET" not in stored and "sqlite3" not in stored
    written = (project.root / "models.py").read_text()
    assert len({text.split("def share")[0].count("\n") for text in (stored, written)}) == 1
    assert run(project) == [450, "a function"]


@pytest.mark.parametrize(
    ("result", "more", "chain"),
    [
        ("order.save()", "", "Order.save → sqlite3.connect"),
        ("order.refresh()", "", "sqlite3"),
        ("operator.attrgetter('row')(order)", "", "Order.row → sqlite3.connect"),
        ("'{.row}'.format(order)", "", "Order.row → sqlite3.connect"),
        ("[models.row for models in [order]]", "", "Order.row → sqlite3.connect"),
        ("getattr(order, ctx.params)", "", "sqlite3"),
        ("1", "    store = save", "Order.save → sqlite3.connect"),
        ("1", "    def __str__(self): return self.row", "Order.row → sqlite3.connect"),
        ("1", "    def model_post_init(self, _): open('a')", "Order.model_post_init → open"),
        ("1", "    @field_validator('cents')\n    def known(n): open('a')", "Order.known → open"),
        ("models.SEEN", "", "SEEN: save (models.py:"),
    ],
)
def test_one_that_a_run_may_depend_on_is_refused(load, result, more, chain):
    assert chain in load(result, more).problem().message


def test_one_that_is_found_by_a_computed_name_says_why_it_fails(load):
    with pytest.raises(RunFailed, match="row stayed on the host"):
        run(load("('{.ro%s}' % 'w').format(order)"))

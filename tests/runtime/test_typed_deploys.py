"""A workflow's run keeps its models, while a later version of the app gives its steps' results."""

import importlib.util
import sys

import pytest

from ripresa import RunHalted, Runtime

APP = """
from pydantic import BaseModel, field_validator
from ripresa import App

app = App()
seen = []

class Receipt(BaseModel):
    {fields}

@app.capability
def charge() -> Receipt:
    seen.append("charge")
    return Receipt({values})

@app.capability
def file(receipts: list[Receipt]) -> None:
    seen.extend(each.model_dump() for each in receipts)

@app.capability
def refund() -> None:
    seen.append("refund")

@app.workflow
{async_}def checkout(ctx):
    {await_}ctx.wait_signal("go")
    try:
        receipt = {await_}ctx.call(charge)
        {await_}ctx.call(file, [receipt, receipt.model_copy(), receipt.model_copy(deep=True)])
    except BaseException:
        {await_}ctx.call(refund)
        raise
    return receipt.model_dump()
"""
PICKY = """number: int
    @field_validator("number")
    @classmethod
    def look_up(cls, number):
        return {1: 1}[number]"""


@pytest.fixture
def deploy(tmp_path, monkeypatch, style):
    """Starts a run on one version, and gives the next version's module, runtime and that run."""
    words = {"async_": "async ", "await_": "await "} if style == "async" else {}

    def load(version, fields, values):
        path = tmp_path / version / "shop.py"
        path.parent.mkdir()
        words_or_none = {"async_": "", "await_": ""} | words
        path.write_text(APP.format(fields=fields, values=values, **words_or_none))
        spec = importlib.util.spec_from_file_location("shop", path)
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, "shop", module)
        spec.loader.exec_module(module)
        return module

    def deploy(old_fields, new_fields, values):
        old = load("v1", old_fields, "")
        with Runtime(old.app, str(tmp_path / "s.db")) as runtime:
            runtime.start(old.checkout, id="o-7").drive()
        new = load("v2", new_fields, values)
        return new, Runtime(new.app, str(tmp_path / "s.db"))

    return deploy


@pytest.mark.parametrize(
    ("old", "new", "values", "problem"),
    [
        ("number: int", "number: str", "number='R7'", r"result\.number should be a valid integer"),
        ("cents: int = 0", "amount: int", "amount=9", r"result\.cents is missing and 'amount'"),
        (PICKY, "number: int", "number=2", r"a validator raised shop\.py:\d+: KeyError"),
    ],
    ids=["retyped", "renamed", "validator"],
)
def test_a_result_that_does_not_fit_halts_the_run_until_it_is_upgraded(
    deploy, old, new, values, problem
):
    shop, closed = deploy(old, new, values)
    with closed as runtime:
        run = runtime.get("o-7")
        run.signal("go")
        with pytest.raises(RunHalted, match=problem):
            run.result()
        run.retry()
        with pytest.raises(RunHalted, match=problem):
            run.result()
        assert shop.seen == ["charge"]

        run.upgrade(shop.checkout)
        run.retry()
        receipt = run.result()
    assert shop.seen == ["charge", *[receipt] * 3]


def test_a_field_that_a_deploy_added_reaches_the_next_step_even_in_a_copy(deploy):
    shop, closed = deploy("cents: int", "cents: int; unit: str = 'USD'", "cents=9, unit='EUR'")
    with closed as runtime:
        runtime.get("o-7").signal("go")
        assert runtime.get("o-7").result() == {"cents": 9}
    assert shop.seen == ["charge", *[{"cents": 9, "unit": "EUR"}] * 3]

"""Catching the app's own exceptions by their class, in a workflow."""

import importlib
import sys

import pytest

from ripresa import Runtime

BANK = """
import enum
from dataclasses import dataclass
from ripresa import CapabilityError

class Reason(enum.Enum):
    EXPIRED = "expired"

class PaymentError(Exception):
    pass

class Declined(PaymentError):
    def __init__(self, reason, *, owed, card=None):
        super().__init__(f"declined: {reason.value}")
        self.reason, self.owed, self.card = reason, owed, card

class Unnamed(PaymentError):
    pass

class Chosen(CapabilityError):
    pass

@dataclass(frozen=True, slots=True)
class Frozen(Exception):
    code: int
"""

SHOP = """
from decimal import Decimal
from ripresa import App, CapabilityError
from ripresa.program import StepError
from . import bank, post

app = App()

def declined():
    return bank.Declined(bank.Reason.EXPIRED, owed=Decimal("9.50"), card="4242-" + "secret")

app.secret("4242-secret")

@app.capability
def fail(how: str):
    raise {
        "declined": declined(),
        "unnamed": bank.Unnamed("later"),
        "namesake": post.Declined("no such street"),
        "builtin": KeyError("k"),
        "chosen": bank.Chosen("no", type="Mine", data=[1]),
        "frozen": bank.Frozen(7),
    }[how]

@app.entity
class Account:
    def take(self):
        raise declined()

@app.machine("billing", phases=["bill"])
class Billing:
    def bill(self):
        raise declined()

@app.workflow
def passing(ctx):
    ctx.call(fail, "declined")

@app.workflow
def raising(ctx):
    raise declined()

@app.workflow
def catching(ctx):
    how = ctx.params["how"]
    try:
        if how == "entity":
            ctx.call_entity(Account.take, "a")
        elif how == "machine":
            ctx.call("billing")
        elif how == "passing":
            ctx.join(ctx.spawn(passing))
        elif how == "raising":
            ctx.join(ctx.spawn(raising))
        else:
            ctx.call(fail, how)
    except KeyError:
        return ["builtin"]
    except bank.Declined as e:
        typed = e.reason is bank.Reason.EXPIRED and e.owed == Decimal("9.50")
        return ["declined", str(e), typed, e.card, e.type, isinstance(e, StepError)]
    except bank.PaymentError as e:
        return ["base", str(e), e.type]
    except bank.Chosen as e:
        return ["chosen", e.message, e.type, e.data]
    except bank.Frozen as e:
        return ["frozen", e.code]
    except CapabilityError as e:
        return ["plain", e.type]
"""

DECLINED = ["declined", "declined: expired", True, "[secret]", "Declined", True]


@pytest.fixture(scope="module")
def runtime(tmp_path_factory):
    root = tmp_path_factory.mktemp("errors")
    files = {"__init__": "", "bank": BANK, "post": "class Declined(Exception): ...", "shop": SHOP}
    (root / "erring").mkdir()
    for name, text in files.items():
        (root / "erring" / f"{name}.py").write_text(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(root)
        with Runtime(importlib.import_module("erring.shop").app, root / "s.db") as rt:
            yield rt
    for name in [name for name in sys.modules if name.partition(".")[0] == "erring"]:
        del sys.modules[name]


@pytest.mark.parametrize(
    ("how", "caught"),
    [
        *((how, DECLINED) for how in ("declined", "entity", "machine", "passing", "raising")),
        ("unnamed", ["base", "later", "Unnamed"]),
        ("namesake", ["plain", "Declined"]),
        ("builtin", ["plain", "KeyError"]),
        ("chosen", ["chosen", "no", "Mine", [1]]),
        ("frozen", ["frozen", 7]),
    ],
)
def test_the_handler_for_the_errors_own_class_is_the_one_that_runs(runtime, how, caught):
    assert runtime.run("catching", {"how": how}, id=how) == caught
    assert runtime.get(how).replay().matches

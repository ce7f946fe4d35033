"""Entities and machines keep their messages and their state for a worker that fits."""

import json
import subprocess
import sys

import pytest
from support.runs import failure, until
from support.versions import needs

from ripresa import OperationFailed

OLD = """
@app.entity
class Account:
    seen: list[int] = []
    def add(self, n: int):
        self.seen.append(n)
        return self.seen
"""
NEW = f"""{OLD.replace("n: int", "n: int, note: str = ''")}
    def credit(self, n: int):
        self.seen.append(-n)
    def forward(self, entity: EntityContext, n: int):
        entity.signal("Account", "other", "credit", {{"n": n}})
"""
RETYPED = OLD.replace("list[int]", "list[str]").replace("append(n)", "append(str(n))")


def trip(fields, last="arrive"):
    return f"""
        @app.machine("trip", phases=["pack", "{last}"])
        class Trip:
            {fields}
            def pack(self):
                return Next("{last}", after=0.2)
            def {last}(self):
                return Done(self.to)
    """


@pytest.mark.parametrize("newer", ['"credit", {"n": 2}', '"add", {"n": -2, "note": "new"}'])
def test_signals_wait_in_order_for_a_worker_that_has_the_operation(world, versions, newer):
    sends = ['"add", {"n": 1}', newer, '"add", {"n": 3}']
    body = "".join(f'ctx.signal_entity("Account", "a", {each})\n' for each in sends)
    with versions.web(NEW) as web:
        web.start(
            world.program(
                "python", body + 'return ctx.call_entity("Account", "a", "add", {"n": 4})'
            ),
            id="r",
        )
    with versions.worker(OLD) as rt:
        account = rt.entity("Account", "a")
        assert "it needs Account." in needs(account)
        assert (account.state(), account.info().error) == ({"seen": [1]}, None)
        assert ("entity", "Account/a") in [(each.kind, each.id) for each in rt.preflight()]
    with versions.worker(NEW) as rt:
        assert rt.get("r").result() == [1, -2, 3, 4]


def test_what_an_entity_sends_waits_too(world, versions):
    hold = world.program(
        "python", 'with ctx.lock([["Account", "other"]]):\n    ctx.wait_signal("go")'
    )
    with versions.worker(NEW) as rt:
        holder = rt.start(hold, id="holder")
        until(lambda: [wait.kind for wait in holder.info().waiting_for] == ["signal"])
        rt.entity("Account", "a").call("forward", {"n": 1})
        rt.entity("Account", "other").signal("credit", {"n": 2})
    with versions.worker(OLD) as rt:
        rt.get("holder").signal("go")
        assert "Account.credit(n: integer)" in needs(rt.entity("Account", "other"))
    with versions.worker(NEW) as rt:
        assert rt.entity("Account", "other").call("add", {"n": 0}) == [-1, -2, 0]


def test_a_mistake_holds_up_nobody(world, versions):
    program = world.program("python", 'ctx.call_entity("Account", "a", *ctx.params)')
    with versions.web(NEW) as web:
        web.start(program, ["add", {"n": "one"}], id="args")
        web.start(program, ["debit", {"n": 1}], id="operation")
    with versions.worker(OLD) as rt:
        assert [rt.get(id).wait().error.type for id in ("args", "operation")] == [
            "InvalidArguments"
        ] * 2
        assert rt.entity("Account", "a").call("add", {"n": 1}) == [1]


def test_the_sender_of_a_signal_hears_of_its_mistake(world, versions):
    program = world.program("python", 'ctx.signal_entity("Account", "a", "add", ctx.params)')
    with versions.worker(OLD) as rt:
        assert failure(rt, program, {"n": "one"}).type == "InvalidArguments"
        assert rt.entities() == []


def test_an_entity_that_sends_a_wrong_signal_fails_and_changes_nothing(versions):
    wrong = NEW.replace('{"n": n})', '{"cents": n})').replace(
        "entity.signal", "self.add(n); entity.signal"
    )
    with versions.worker(wrong) as rt:
        with pytest.raises(OperationFailed, match=r"args\.n is missing"):
            rt.entity("Account", "a").call("forward", {"n": 1})
        assert rt.entities() == []


def test_a_state_that_does_not_load_is_kept_with_its_operations(versions):
    with versions.worker(OLD) as rt:
        rt.entity("Account", "a").call("add", {"n": 1})
    with versions.worker(RETYPED) as rt:
        account = rt.entity("Account", "a")
        account.signal("add", {"n": 2})
        assert "state.seen[0]" in needs(account)
        assert account.state() == {"seen": [1]}
    with versions.worker(OLD) as rt:
        assert rt.entity("Account", "a").call("add", {"n": 3}) == [1, 2, 3]


def test_a_signal_that_its_sender_checked_is_never_dropped(world, versions):
    """The validator is the same, but time has passed. `calls` stands in for the clock."""

    def account(more):
        return f"""
            class Slot(BaseModel):
                hour: int
                @field_validator("hour")
                def is_ahead(cls, hour):
                    assert hour > next(clock)
                    return hour
            clock = iter(lambda: len(calls), None)
            @app.entity
            class Account:
                booked: int = 0
                def book(self, slot: Slot{more}):
                    self.booked += 1
        """

    hold = world.program("python", 'with ctx.lock([["Account", "a"]]):\n    ctx.wait_signal("go")')
    with versions.worker(account("")) as rt:
        holder = rt.start(hold, id="holder")
        until(lambda: [wait.kind for wait in holder.info().waiting_for] == ["signal"])
        rt.entity("Account", "a").signal("book", {"slot": {"hour": 1}})
    versions.calls.append("an hour has passed")
    with versions.worker(account(", note: str = ''")) as rt:
        rt.get("holder").signal("go")
        assert "args.slot.hour" in needs(rt.entity("Account", "a"))


def home(field, name="home", migrate=""):
    return f"""
        class Home(BaseModel):
            city: str = ""
            {field}
        @app.entity
        class Person:
            {name}: Home = Home()
            def move(self):
                self.{name} = Home(city="Rome")
            {migrate and "@staticmethod"}
            {migrate and f"def migrate(state): {migrate}; return state"}
    """


FAX = "fax: str = ''"


@pytest.mark.parametrize(
    ("after", "says"),
    [
        (home(""), "state.home.fax is unknown"),
        (home("", migrate="state['home'].pop('fax', None)"), None),
        (home(FAX, "house"), "state.home is unknown and house is missing"),
        (home(FAX, "house", "state['house'] = state.pop('home')"), None),
        (home(FAX + "; zip: str = ''"), None),
    ],
    ids=["removed", "removed by migrate", "renamed", "renamed by migrate", "added"],
)
def test_preflight_lists_a_state_that_loads_and_needs_a_migration(versions, after, says):
    with versions.worker(home(FAX)) as rt:
        rt.entity("Person", "a").call("move")
    with versions.web(after) as web:
        problems = [problem for each in web.preflight() for problem in each.problems]
    assert [says in each for each in problems] == [True] if says else problems == []


def test_an_operation_that_raises_is_no_misfit(versions):
    worker = versions.worker(OLD.replace("return self.seen", "return 1 / n"))
    with worker as rt, pytest.raises(OperationFailed, match="ZeroDivision"):
        rt.entity("Account", "a").call("add", {"n": 0})


@pytest.mark.parametrize("caller", ["host", "program"])
def test_a_machine_waits_for_a_class_that_takes_its_params(world, versions, caller):
    program = world.program("python", 'return ctx.call("trip", {"to": "Rome"})')
    with versions.web(trip("to: str")) as web:
        web.start(*(("trip", {"to": "Rome"}) if caller == "host" else (program,)), id="r")
    with versions.worker(trip("to: str; by: str")) as rt:
        assert "params.by is missing" in needs(rt.get("r"))
        assert [each.id for each in rt.preflight()] == ["r"]
    with versions.worker(trip("to: str")) as rt:
        assert rt.get("r").result() == "Rome"


@pytest.mark.parametrize(
    ("after", "says"), [(trip("to: int"), "state.to"), (trip("to: str", "land"), "phase arrive")]
)
def test_a_machine_waits_for_a_class_that_takes_its_state(versions, after, says):
    with versions.web(trip("to: str")) as web:
        web.start("trip", {"to": "Rome"}, id="r")
    # This worker lacks the last phase, so the run stops just before it.
    with versions.worker(trip("to: str") + "\n        del app.handlers['trip#arrive']") as rt:
        needs(rt.get("r"))
    with versions.worker(after) as rt:
        (misfit,) = rt.preflight()
        assert says in misfit.problems[0]
        rt.resume("r").drive()
        assert needs(rt.get("r"))
    with versions.worker(trip("to: str")) as rt:
        assert rt.get("r").result() == "Rome"


def test_the_command_lists_what_an_app_could_not_serve(world, versions):
    body = 'ctx.wait_signal("go")\nctx.call_entity("Account", "b", "credit", ctx.params)'
    with versions.worker(NEW) as rt:
        rt.entity("Account", "a").call("add", {"n": 1})
        rt.start(world.program("python", body), {"n": 1}, id="r").drive()
        rt.start(world.program("python", 'ctx.wait_signal("go")'), id="unaffected").drive()
    stored = world.sql("SELECT key, version FROM instances")

    def preflight(app, *options):
        command = ["preflight", "--app", versions.file("app", app), "--store", world.store]
        return subprocess.run(
            [sys.executable, "-B", "-m", "ripresa", *command, *options],
            capture_output=True,
            text=True,
        )

    assert preflight(NEW).returncode == 0
    shown = preflight(RETYPED)
    assert shown.returncode == 1
    assert "it needs Account.credit(n: integer)" in shown.stdout and "run r\n" in shown.stdout
    listed = json.loads(preflight("", "--json").stdout)
    assert [(each["kind"], each["id"]) for each in listed] == [
        ("run", "r"),
        ("entity", "Account/a"),
    ]
    assert world.sql("SELECT key, version FROM instances") == stored

"""A transaction's writes happen exactly once, and a failure means that none has happened."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from uuid import uuid4

import pytest
from sqlalchemy import Connection, create_engine, event, exc, select, text
from sqlalchemy.ext.asyncio import (
    AsyncConnection,
    AsyncSession,
    async_sessionmaker,
    create_async_engine,
)
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, sessionmaker
from sqlalchemy.pool import NullPool
from support.backends import serving
from support.command_line import Project as CommandLine
from support.projects import Project
from support.runs import failure, until

from ripresa import App, Refused, Runtime, StepContext
from ripresa.testing import Kit

TWICE = 'return [ctx.call("note", {"word": "a"}), ctx.call("note", {"word": "b"})]'
ONCE = 'return ctx.call("note", {"word": "a"}, **ctx.params)'
INSERT = text("INSERT INTO notes (word) VALUES (:word)")


class Base(DeclarativeBase):
    pass


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    word: Mapped[str]


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with serving("postgres", tmp_path_factory) as service:
        yield service


@pytest.fixture(params=["sqlite", "postgres"])
def db(request, tmp_path):
    url = f"sqlite:///{tmp_path / 'shop.db'}"
    if request.param == "postgres":
        schema, service = f"shop_{uuid4().hex}", request.getfixturevalue("postgres")
        url = service.url().replace(":", "+psycopg:", 1) + f"?options=-csearch_path%3D{schema}"
    engine = create_engine(url)

    def sql(statement):
        with engine.begin() as connection:
            result = connection.execute(text(statement))
            return result.scalars().all() if result.returns_rows else None

    if request.param == "postgres":
        sql(f"CREATE SCHEMA {schema}")
    Base.metadata.create_all(engine)
    yield SimpleNamespace(
        engine=engine, url=url, sql=sql, words=lambda: sql("SELECT word FROM notes ORDER BY id")
    )
    engine.dispose()


on_postgres = pytest.mark.parametrize("db", ["postgres"], indirect=True)


def crash_test(world, db):
    def reset():
        seen.append(db.words())
        db.sql("DELETE FROM notes")

    seen = []
    with Kit(world.app) as kit:
        kit.real("note")
        report = kit.crash_test(world.program("python", TWICE), reset=reset)
    assert report.outcome.result == ["A", "B"] and report.repeated == set()
    starts = [words for words in [*seen, db.words()] if words]
    assert len(starts) > 4 and all(words == ["a", "b"] for words in starts)


@pytest.mark.parametrize("given", ["engine", "sessionmaker", "autocommit"])
def test_a_session_writes_once_wherever_the_worker_crashes(world, db, given):
    database = {
        "engine": db.engine,
        "sessionmaker": sessionmaker(db.engine),
        "autocommit": db.engine.execution_options(isolation_level="AUTOCOMMIT"),
    }[given]

    @world.app.transaction(database)
    def note(session: Session, word: str) -> str:
        session.add(row := Note(word=word))
        session.commit()  # People write this from habit.
        return row.word.upper()

    crash_test(world, db)


@on_postgres
@pytest.mark.parametrize("takes", [AsyncSession, AsyncConnection, None])
def test_an_async_one_writes_once_too(world, db, takes):
    engine = create_async_engine(db.url, poolclass=NullPool)

    async def note(handle, word: str) -> str:
        assert isinstance(handle, takes or AsyncSession)
        await handle.execute(INSERT, {"word": word})
        return word.upper()

    if takes:
        note.__annotations__["handle"] = takes
    world.app.transaction(engine if takes else async_sessionmaker(engine))(note)
    crash_test(world, db)


@on_postgres
def test_an_async_connection_is_not_used_after_its_loop_has_closed(world, db):
    engine, opened = create_async_engine(db.url), []
    event.listen(engine.sync_engine, "connect", lambda new, _: opened.append(new.driver_connection))

    @world.app.transaction(engine)
    async def note(connection: AsyncConnection, word: str) -> int:
        return await connection.scalar(text("SELECT pg_backend_pid()"))

    def backends():
        with world.open() as rt:
            return {rt.run(world.program("python", ONCE), {}) for _ in range(2)}

    first, second = backends(), backends()
    for each in opened:
        each.pgconn.finish()
    assert len(first) == len(second) == 1 and first != second


def test_a_plain_capability_does_write_twice(world, db):
    @world.app.capability
    def note(word: str) -> str:
        db.sql(f"INSERT INTO notes (word) VALUES ('{word}')")
        return word.upper()

    with pytest.raises(AssertionError):
        crash_test(world, db)


@pytest.mark.parametrize("autocommit", [False, True])
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda connection: 1 / 0, "division by zero"),
        (lambda connection: object(), "cannot be carried"),
        (lambda connection: connection.commit(), "remove the commit()"),
        (lambda connection: connection.rollback(), "transaction"),
    ],
)
def test_a_failure_leaves_no_write(world, db, mistake, message, autocommit):
    options = {"isolation_level": "AUTOCOMMIT"} if autocommit else {}

    @world.app.transaction(db.engine.execution_options(**options))
    def note(connection: Connection, word: str):
        connection.execute(INSERT, {"word": word})
        return mistake(connection)

    with world.open() as rt:
        assert message in failure(rt, world.program("python", ONCE), {}).message
    assert db.words() == db.sql("SELECT id FROM ripresa_transactions") == []


def test_a_session_can_roll_back_and_go_on(world, db):
    @world.app.transaction(db.engine)
    def note(word: str, step: StepContext, session: Session) -> list[str]:
        session.add(Note(word="dropped"))
        session.flush()
        session.rollback()
        session.add(Note(word=word * step.attempt))
        return list(session.scalars(select(Note.word)))

    with world.open() as rt:
        assert rt.run(world.program("python", ONCE), {}) == db.words() == ["a"]


def test_an_attempt_that_has_timed_out_does_not_commit(world, db):
    @world.app.transaction(db.engine)
    def note(connection: Connection, word: str, step: StepContext) -> None:
        connection.execute(INSERT, {"word": f"{word}{step.attempt}"})
        while not world.effects("first"):
            world.record("first", step)
            step.cancellation.wait()

    with world.open() as rt:
        retry = {"attempts": 50, "backoff": 0, "on": ["TimeoutError"]}
        rt.run(world.program("python", ONCE), {"timeout": 0.5, "retry": retry})
    [word] = db.words()
    assert word != f"a{world.effects('first')[0].attempt}"


@on_postgres
@pytest.mark.parametrize("applies", [True, False])
def test_a_commit_that_gets_no_answer_is_looked_up_after_the_outage(
    world, db, postgres, applies, monkeypatch, caplog
):
    commit = db.engine.dialect.do_commit

    def lose_the_answer(connection):
        monkeypatch.undo()
        if applies:
            commit(connection)
        postgres.kill()
        connection.cursor().execute("SELECT 1")

    @world.app.transaction(db.engine)
    def note(connection: Connection, word: str) -> str:
        connection.execute(INSERT, {"word": word})
        monkeypatch.setattr(db.engine.dialect, "do_commit", lose_the_answer)
        return word

    with world.open() as rt:
        run = rt.start(world.program("python", ONCE), {})
        try:
            until(lambda: "waits for the app's database" in caplog.text)
        finally:
            postgres.start()
        assert (run.wait().status, db.words()) == (
            ("completed", ["a"]) if applies else ("failed", [])
        )


def test_a_database_that_was_never_reached_is_an_error(world, tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'no such folder' / 'shop.db'}")
    world.app.transaction(engine, "note")(lambda connection, word: None)
    with world.open() as rt:
        assert failure(rt, world.program("python", ONCE), {}).type == exc.OperationalError.__name__


def test_transactions_that_conflict_are_repeated(world, db):
    db.sql("INSERT INTO notes (word) VALUES ('')")

    @world.app.transaction(db.engine.execution_options(isolation_level="SERIALIZABLE"))
    def note(session: Session, word: str) -> None:
        session.scalars(select(Note)).one().word += word

    with world.open() as rt:
        rt.run(
            world.program("python", 'ctx.map("a" * 12, lambda a: ctx.call("note", {"word": a}))')
        )
    assert db.words() == ["a" * 12]


@on_postgres
def test_a_second_attempt_waits_for_one_that_is_still_open(db):
    inside, go_on, app = threading.Event(), threading.Event(), App()

    @app.transaction(db.engine)
    def note(connection: Connection, word: str) -> str:
        connection.execute(INSERT, {"word": word})
        inside.set()
        go_on.wait()
        return word

    def attempt(number, word):
        step = StepContext("run", "key", number, print)
        caller = SimpleNamespace(context=lambda: step, limits=Runtime(app).limits)
        call, encode = app.handlers["note"].bind(b'{"word": "%b"}' % word, caller)
        return encode(call())

    with ThreadPoolExecutor() as threads:
        first = threads.submit(attempt, 1, b"first")
        inside.wait()
        second = threads.submit(attempt, 2, b"second")
        try:
            until(lambda: db.sql("SELECT pid FROM pg_locks WHERE NOT granted"))
        finally:
            go_on.set()
    assert (first.result(), second.result(), db.words()) == ('"first"', '"first"', ["first"])


def test_a_workflow_calls_it_without_the_session_and_a_test_can_fake_it(tmp_path):
    flows = f"""
        from __future__ import annotations
        from host import app
        from pydantic import BaseModel
        from sqlalchemy import create_engine, text
        from sqlalchemy.orm import Session

        @app.transaction(create_engine("sqlite:///{tmp_path}/shop.db"), retry={{"attempts": 2}})
        def double(session: Session, n: int) -> Sum:
            return Sum(n=session.scalar(text("SELECT :n * 2"), {{"n": n}}))

        class Sum(BaseModel):
            n: int

        @app.workflow
        def checkout(ctx):
            return ctx.call(double, 4).n
    """
    with Project(tmp_path / "project") as project:
        project.load({"flows.py": flows})
        with Runtime(project.app, tmp_path / "runs.db") as rt:
            assert rt.run(project.workflow) == 8
        with Kit(project.app) as kit:
            kit.fake(project.module.double, project.module.Sum(n=1))
            assert kit.run(project.workflow).result == 1


async def awaited(session: Session): ...


def without_a_session(word: str): ...


@pytest.mark.parametrize(
    ("database", "function", "message"),
    [
        (create_engine("sqlite://"), awaited, "a transaction on this database is a plain `def`"),
        (create_engine("sqlite://"), without_a_session, "of the type Session or Connection"),
        (sessionmaker(), awaited, "bound to just one"),
        (awaited, None, "say which database"),
    ],
)
def test_what_cannot_work_is_refused_as_the_app_loads(database, function, message):
    with pytest.raises(Refused, match=message):
        App().transaction(database)(function)


WITH_DJANGO = """
import django, pytest
from django.conf import settings
from django.db import connection, transaction
from ripresa import App, Refused
from ripresa.testing import Kit

settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "site.db"}},
    INSTALLED_APPS=["django.contrib.contenttypes"],
)
django.setup()
from django.contrib.contenttypes.models import ContentType as Row

with connection.schema_editor() as editor:
    editor.create_model(Row)
app, hooks, starts = App(), [], []

@app.transaction("default")
def note(word: str) -> str:
    Row.objects.create(app_label="notes", model=word)  # A second one would break a constraint.
    transaction.on_commit(lambda: hooks.append(word))
    return "100% " + word[0]

def reset():
    starts.append(Row.objects.all().delete())

def test_it(tmp_path):
    program = tmp_path / "program.py"
    program.write_text("def run(ctx):\\n    return ctx.call('note', {'word': ctx.params})")
    with Kit(app) as kit:
        kit.real("note")
        report = kit.crash_test(program, "a", reset=reset)
        assert (report.outcome.result, report.repeated) == ("100% a", set())
        assert len(hooks) == len(starts) + 1 > 4
        assert kit.run(program, "").error.type == "IndexError"
    assert [row.model for row in Row.objects.all()] == ["a"]
    with pytest.raises(Refused, match="databases are default"):
        app.transaction("other", "again")(note)
"""


def test_django_writes_once_wherever_the_worker_crashes(tmp_path):
    project = CommandLine(tmp_path)
    outcome = project(project.write("test_site.py", WITH_DJANGO), module="pytest")
    assert outcome.code == 0, outcome.out

"""Keys that are missing, wrong or malformed, data out of its place, and keys that could leak."""

import os
import time

import pytest
from support.command_line import Project
from support.keys import NEW, OLD, OTHER, dump, encrypt, id_of, keys_in_use
from support.runs import failure, until
from support.waiting import parked

from ripresa import App, Refused, StoreError
from ripresa.repos import git

WAITS = 'return ctx.wait_signal("go")'


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "key 1 .* is empty"),
        (f"{OLD},", "key 2 .* is empty"),
        (f"{OLD},{NEW[:-1]}", "key 2 .* is not base64"),
        (f"{OLD[:-2]}é=", "key 1 .* is not base64"),
        (OLD[:32], "key 1 .* has 24 bytes"),
    ],
)
def test_a_malformed_key_is_refused_and_not_shown(world, set_keys, text, problem):
    set_keys(text)
    with pytest.raises(Refused, match=problem) as raised, world.open():
        pass
    assert OLD[:16] not in str(raised.value) and NEW[:16] not in str(raised.value)
    assert not world.store.exists()


@pytest.mark.parametrize("keys", [[], [OTHER]])
def test_a_missing_or_wrong_key_is_an_error_at_once_and_changes_nothing(world, set_keys, keys):
    set_keys(OLD)
    with world.open() as rt:
        parked(rt.start(world.program("python", WAITS), id="r"), "signal")
    before = dump(world.store)
    set_keys(*keys)
    with pytest.raises(StoreError, match=id_of(OLD)), world.open():
        pass
    env = {"RIPRESA_KEYS": keys[0]} if keys else {}
    for command in (["list"], ["worker"], ["signal", "r", "go"], ["encrypt"]):
        outcome = Project(world.folder)(*command, "--store", world.store, env=env)
        assert outcome.code != 0 and "RIPRESA_KEYS" in outcome.err
        assert "Traceback" not in outcome.err and OTHER not in outcome.err
    assert dump(world.store) == before


def test_reading_with_a_key_leaves_a_plain_store_plain(world, set_keys):
    with world.open() as rt:
        parked(rt.start(world.program("python", WAITS), id="r"), "signal")
    before = dump(world.store)
    set_keys(OLD)
    with world.client() as rt:
        assert [each.id for each in rt.list()] == ["r"]
    assert dump(world.store) == before


@pytest.mark.parametrize("keys", [[], [OLD]])
def test_a_process_that_was_open_before_writes_nothing_more(world, set_keys, keys):
    program = world.program("python", WAITS)
    set_keys(*keys)
    with world.open() as early:
        run = early.start(program, id="r")
        parked(run, "signal")
        set_keys(NEW, *keys)
        encrypt(world)
        for write in (lambda: early.start(program), lambda: run.signal("go")):
            with pytest.raises(StoreError, match=id_of(NEW)):
                write()
    assert keys_in_use(world.store) == {id_of(NEW)}
    set_keys(NEW)
    with world.open() as rt:
        rt.get("r").signal("go", 7)
        assert rt.get("r").result() == 7


def test_no_plaintext_follows_the_first_encrypted_write(world, set_keys):
    program = world.program("python", WAITS)
    with world.client() as keyless:
        keyless.start(program)
        set_keys(OLD)
        with world.client() as keyed:
            keyless.list()  # It has only just seen the store to be plain.
            keyed.start(program)
            with pytest.raises(StoreError, match="RIPRESA_KEYS is not set"):
                keyless.start(program)


def test_a_step_under_way_without_a_key_is_not_cut_off(world, set_keys):
    program = world.program("python", 'return ctx.call("work.once", {"name": "a", "gate": "g"})')
    with world.open() as keyless:
        run = keyless.start(program, id="r")
        world.wait_for("a")
        set_keys(OLD)
        with pytest.raises(StoreError, match="without RIPRESA_KEYS is running run/r"):
            encrypt(world)
        world.release("g")
        assert run.wait().status == "completed"


def test_a_worker_that_lacks_a_new_key_waits_and_says_so(world, set_keys, caplog):
    program = world.program("python", 'return ctx.call("work", {"name": "a", "value": 1})')
    set_keys(OLD)
    with world.open() as behind:
        behind.run(program)
        set_keys(NEW, OLD)
        with world.client() as client:
            run = client.start(program)
            until(lambda: f"the key {id_of(NEW)}, which RIPRESA_KEYS lacks" in caplog.text)
            time.sleep(0.2)
            assert run.info().status == "pending"
            with world.open():
                assert run.result() == 1


def test_a_retired_first_key_gives_way_to_the_current_one(world, set_keys):
    program = world.program("python", "return 1")
    set_keys(OLD, NEW)
    with world.open() as rt:
        rt.run(program)
        set_keys(NEW, OLD)
        encrypt(world)
        assert rt.run(program) == 1
    assert keys_in_use(world.store) == {id_of(NEW)}


@pytest.mark.parametrize(
    ("table", "column"), [("log", "entry"), ("instances", "head")], ids=["entry", "head"]
)
def test_ciphertext_cannot_be_moved_to_another_instance(world, set_keys, table, column):
    set_keys(OLD)
    with world.open() as rt:
        for id in "ab":
            rt.run(world.program("python", "return ctx.run_id"), id=id)
        theirs = f"SELECT {column} FROM {table} WHERE key = 'run/a'"
        world.sql(f"UPDATE {table} SET {column} = ({theirs}) WHERE key = 'run/b'")
        with pytest.raises(StoreError, match="run/b is damaged, or was copied"):
            rt.get("b").info()


def test_plaintext_that_is_slipped_into_an_encrypted_store_is_refused(world, set_keys):
    with world.open() as rt:
        rt.run(world.program("python", "return 1"), id="r")
    ((head,),) = world.sql("SELECT head FROM instances WHERE key = 'run/r'")
    set_keys(OLD)
    encrypt(world)
    world.sql("UPDATE instances SET head = ? WHERE key = 'run/r'", head)
    with world.client() as rt, pytest.raises(StoreError, match="run/r is not encrypted"):
        rt.list()
    encrypt(world)
    with world.client() as rt:
        assert rt.get("r").result() == 1


def test_a_store_that_has_lost_its_marker_is_not_taken_for_a_plain_one(world, set_keys):
    program = world.program("python", "return 1")
    set_keys(OLD)
    with world.open() as rt:
        rt.run(program)
    world.sql("DELETE FROM instances WHERE key = 'store/keys'")
    with world.client() as rt, pytest.raises(StoreError, match="has lost store/keys"):
        rt.start(program)


def test_a_key_is_kept_out_of_errors(world, set_keys):
    @world.app.capability
    def careless():
        raise ValueError(os.environ["RIPRESA_KEYS"])

    set_keys(NEW, OLD)
    with world.open() as rt:
        error = failure(rt, world.program("python", 'ctx.call("careless")'))
    assert error.message == "[secret],[secret]"


def test_git_is_not_given_the_keys(tmp_path, set_keys):
    set_keys(OLD)
    shown = git.git("variables", cwd=tmp_path, config=[("alias.variables", "!env")]).text
    assert "PATH=" in shown and OLD not in shown


@pytest.mark.parametrize(
    "declare",
    [
        lambda app: app.repo("r", ".", env=["RIPRESA_KEYS"]),
        lambda app: app.role("r", command=["true"], env=["RIPRESA_KEYS"]),
        lambda app: app.role("r", model="openai-chat:m", api_key_env="RIPRESA_KEYS"),
        lambda app: app.mcp("m", command=["true"], env=["RIPRESA_KEYS"]),
        lambda app: app.mcp("m", url="http://127.0.0.1:1", token_env="RIPRESA_KEYS"),
    ],
)
def test_no_setting_can_pass_the_keys_on(declare, set_keys):
    set_keys(OLD)
    with pytest.raises(Refused, match="cannot be passed on"):
        declare(App())


def test_the_cipher_is_not_imported_without_keys(tmp_path):
    ripresa = Project(tmp_path)
    for env, imported in (({}, False), ({"RIPRESA_KEYS": OLD}, True)):
        outcome = ripresa("run", ripresa.program("pass"), env={"PYTHONVERBOSE": "1", **env})
        assert (outcome.code, "import 'cryptography" in outcome.err) == (0, imported)

"""A workload leaves a different word in every place where a store sees text. None may be found."""

import io
from hashlib import sha256

import pytest
from support.keys import NEW, OLD, dump, encrypt, found_in, id_of, keys_in_use, raw_bytes
from support.models import AgentWorld, ModelServer, calls, says
from support.runs import failure, until
from support.serving import ok, serving
from support.waiting import parked

from ripresa import Done, Policy, Refused, StepContext, backup, restore
from ripresa.backups import layout
from ripresa.protocol.messages import Signal, encode_message

PLACES = """param limitkey argument result progress log status phase signalname signal reason note
    entitykey state entityargument error errordata machine prompt answer toolargument source
    scheduleparam tokenpolicy request reply transient unread"""
CANARIES = {f"canary_{place}" for place in PLACES.split()}

ORDER = """
# canary_source
def mark(place):
    return "canary_" + place
ctx.log(mark("log"))
ctx.set_status(mark("status"))
ctx.phase(mark("phase"))
result = ctx.call("look_up", {"text": mark("argument")})
ctx.call_entity("Account", mark("entitykey"), "add", {"text": mark("entityargument")})
ctx.call("greeter", {"name": mark("machine")})
ctx.agent(role="r", prompt=mark("prompt"), session="s")
ctx.reply(ctx.wait_request("ask"), mark("reply"))
ctx.wait_approval(reason=mark("reason"))
first = ctx.wait_signal(mark("signalname"))
ctx.wait_signal(mark("signalname"))
return [result, first, ctx.call_entity("Account", mark("entitykey"), "add", {"text": ""})]
"""
RESULT = ["canary_result", "canary_signal", "canary_state canary_entityargument"]


@pytest.fixture
def world(tmp_path):
    model = ModelServer()
    model.script = [calls(("work", {"name": "canary_toolargument"})), says("canary_answer")]
    world = AgentWorld(tmp_path, model.url)
    world.role("r", tools=["work"])
    world.app.limit("order", key="customer", per_key=1)

    @world.app.capability
    def look_up(step: StepContext, text: str):
        step.progress("canary_progress")
        return "canary_result"

    @world.app.entity
    class Account:
        notes: str = ""

        def add(self, text: str) -> str:
            self.notes = (self.notes or "canary_state ") + text
            return self.notes

    @world.app.machine("greeter", phases=["greet"])
    class Greeter:
        name: str

        def greet(self):
            return Done(self.name)

    yield world
    model.close()


def plant(world):
    """Leave the run "order" waiting, and return the canaries, with the hashes among them."""
    opened = world.open()
    with opened as rt:
        source = rt.publish(world.program("python", ORDER), "order").source
        run = rt.start("order", {"customer": "canary_limitkey", "x": "canary_param"}, id="order")
        assert run.ask("ask", "canary_request") == "canary_reply"
        parked(run, "approval")
        run.approve(note="canary_note")
        run.signal("canary_signalname", "canary_signal")
        until(lambda: [it.op for it in run.report().history.steps].count("wait_signal") == 2)
        parked(run, "signal")
        failing = 'ctx.call("work", {"name": "a", "fails": 9, **ctx.params})'
        params = {"error": "canary_error", "value": "canary_errordata"}
        assert failure(rt, world.program("python", failing), params).type == "canary_error"
        echo = world.program("python", "return ctx.params")
        rt.run(echo, "canary_transient", profile="transient")
        rt.schedule("yearly", "order", "0 0 1 1 *", params="canary_scheduleparam")
        policy = Policy(deny={"capabilities": ["canary_tokenpolicy"]})
        secret = rt._wait(lambda: opened.tokens.create("ci", ["read"], policy))[1]
    opened = world.client()
    with opened as rt:
        unread = encode_message(Signal("other", '"canary_unread"'))
        rt._wait(lambda: opened.worker.store.post("run/order", [unread]))
    return CANARIES | {source, sha256(secret.encode()).hexdigest()}


def finish(world):
    with world.open() as rt:
        (info,) = rt.list(status="waiting", workflow="order", waiting_for="signal")
        assert (info.custom_status, info.phase) == ("canary_status", "canary_phase")
        assert [each.key for each in rt.entities("Account")] == ["canary_entitykey"]
        # The first run still holds the permit for this customer.
        second = rt.start("order", {"customer": "canary_limitkey"})
        until(lambda: [wait.kind for wait in second.info().waiting_for] == ["queue"])
        second.cancel(force=True)
        rt.get("order").signal("canary_signalname")
        assert rt.get("order").result() == RESULT


def test_without_a_key_every_canary_is_found(world, back_end, set_keys):
    canaries = plant(world.on(back_end))
    assert found_in(raw_bytes(world.store), canaries) == canaries


def test_with_a_key_none_is_found_and_everything_works(world, back_end, set_keys):
    set_keys(OLD)
    canaries = plant(world.on(back_end))
    assert not found_in(raw_bytes(world.store), canaries)
    finish(world)
    assert not found_in(raw_bytes(world.store), canaries)


def test_none_is_in_the_write_ahead_log(world, set_keys):
    set_keys(OLD)
    with world.client():  # SQLite keeps the log while any connection is open.
        canaries = plant(world)
        assert world.store.with_name("state.db-wal").stat().st_size > 100_000
        assert not found_in(raw_bytes(world.store), canaries)


def test_a_plain_store_is_brought_under_a_key_and_then_under_another(world, back_end, set_keys):
    canaries = plant(world.on(back_end))
    for keys in ([OLD], [NEW, OLD]):
        set_keys(*keys)
        assert encrypt(world) == id_of(keys[0])
        assert keys_in_use(world.store) == {id_of(keys[0])}
        assert not found_in(repr(dump(world.store)).encode(), canaries)
    if not str(world.store).startswith("s3://"):  # Old objects stay until they are compacted.
        assert not found_in(raw_bytes(world.store), canaries)
    set_keys(NEW)
    finish(world)


def test_a_plain_store_works_with_a_key_before_it_is_encrypted(world, back_end, set_keys):
    plant(world.on(back_end))
    set_keys(OLD)
    finish(world)
    assert keys_in_use(world.store) == {None, id_of(OLD)}


def test_the_server_shows_what_is_encrypted(world, set_keys):
    set_keys(OLD)
    plant(world)
    with serving(world.folder, world.app, store=world.store) as server:
        get = server.client().get
        assert "canary_status" in get("/v1/runs?status=waiting&workflow=order").text
        assert "canary_source" in get("/v1/runs/order/source").text
        assert "canary_state" in get("/v1/entities/Account/canary_entitykey").text
        assert ok(get("/v1/schedules"))


@pytest.mark.parametrize("keys_from", ["the start", "the backup", "the restore"])
def test_a_backup_has_none_and_restores(world, set_keys, keys_from):
    set_keys(*[OLD] * (keys_from == "the start"))
    canaries, file = plant(world), world.folder / "copy"
    set_keys(*[OLD] * (keys_from == "the backup"))
    backup(file, world.store)
    contents = b"".join(layout.blocks(io.BytesIO(file.read_bytes()), "copy"))  # It is compressed.
    assert found_in(contents, canaries) == (canaries if keys_from == "the restore" else set())
    set_keys(OLD)
    world.store = world.folder / "restored.db"
    restore(file, world.store)
    assert not found_in(raw_bytes(world.store), canaries)
    finish(world)


def test_a_backup_of_a_partly_encrypted_store_is_refused(world, set_keys):
    for keys in ([], [OLD]):
        set_keys(*keys)
        with world.open() as rt:
            rt.run(world.program("python", "return 1"))
    with pytest.raises(Refused, match="only partly encrypted"):
        backup(world.folder / "copy", world.store)
    assert not list(world.folder.glob("*copy*"))

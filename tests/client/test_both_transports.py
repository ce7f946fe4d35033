"""One set of calls, made on a local runtime and through a server, with the same outcomes."""

import asyncio
from contextlib import ExitStack

import pytest
from pydantic import BaseModel
from support.serving import EVERYTHING, serving, shop

import ripresa
from ripresa import (
    AlreadyFinished,
    BadValue,
    InvalidProgram,
    NotFound,
    OperationFailed,
    Policy,
    Refused,
    RunCancelled,
    RunFailed,
    Runtime,
    Signal,
    connect,
)
from ripresa.remote import client as remote_client


class Order(BaseModel):
    id: str
    cents: int


def source(*lines, name="job"):
    text = "def run(ctx):\n" + "".join(f"    {line}\n" for line in lines)
    return ripresa.source_from_text(text, "python", f"{name}.py")


@pytest.fixture(params=["local", "remote"])
def unopened(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "local":
            yield Runtime(shop(), tmp_path / "ripresa.db", grace=0.2)
        else:
            served = stack.enter_context(serving(tmp_path, shop(), expose=EVERYTHING))
            yield connect(served.url, served.token)


@pytest.fixture
def client(unopened):
    with unopened as opened:
        yield opened


def test_a_run_gives_its_result_or_raises(client):
    echo = source('return ctx.call("echo", {"value": ctx.params})')
    order = Order(id="o-7", cents=2**80)
    assert client.run(echo, order, id="a") == order.model_dump()
    assert client.resume("a").result() == order.model_dump()
    assert client.run(echo, 1, profile="transient") == 1
    with pytest.raises(Refused, match="other params"):
        client.run(echo, {}, id="a")
    with pytest.raises(RunFailed, match="ZeroDivisionError"):
        client.run(source("return 1 / 0"))
    with pytest.raises(BadValue, match="params"):
        client.run(echo, {"at": object()})
    with pytest.raises(InvalidProgram, match="policy"):
        client.run(echo, policy=(Policy(max_steps=9), Policy(deny={"capabilities": ["echo"]})))
    for find in (client.get, client.resume):
        with pytest.raises(NotFound):
            find("missing")


def test_a_wait_goes_on_while_the_run_needs_input(unopened, monkeypatch):
    monkeypatch.setattr(remote_client, "_POLL_SECONDS", 0.05)

    async def main():
        async with unopened as client:
            result = asyncio.create_task(client.run(source('return ctx.wait_signal("go")'), id="a"))
            while not await client.list(waiting_for="signal"):
                await asyncio.sleep(0.01)
            assert not (await asyncio.wait([result], timeout=0.2))[0]
            await (await client.get("a")).signal("go", Order(id="o-7", cents=9))
            return await result

    assert asyncio.run(main()) == {"id": "o-7", "cents": 9}


def test_input_to_a_run(client):
    program = source(
        'first = ctx.wait_signal("first")',
        'ctx.reply(ctx.wait_request("double"), first * 2)',
        "ctx.wait_approval()",
        'ctx.log("approved")',
        'ctx.wait_signal("never")',
    )
    run = client.start(program, signal=Signal("first", 21))
    assert run.ask("double") == 42
    (wait,) = run.drive().waiting_for
    assert run.approve(by="ada") == wait.id
    assert [each.name for each in run.drive().waiting_for] == ["never"]
    assert [line.text for line in run.report().history.logs] == ["approved"]
    assert run.source() == program
    assert run.replay().matches
    run.cancel()
    assert run.wait().status == "cancelled"
    with pytest.raises(RunCancelled):
        run.result()
    with pytest.raises(AlreadyFinished):
        run.signal("late")


def test_a_retry_is_for_the_failure_that_was_seen(client):
    run = client.start(source('ctx.call_entity("Counter", "a", "add", {"amount": -1})'))
    seen = run.wait()
    run.retry(updated_at=seen.updated_at)
    assert run.wait().status == "failed"
    with pytest.raises(Refused, match="has changed since"):
        run.retry(updated_at=seen.updated_at)


def test_two_retries_of_one_failure_count_once(unopened):
    async def main():
        async with unopened as client:
            run = await client.start(source("ctx.sleep(0.001)", 'ctx.spawn("missing", {})'))
            seen = await run.wait()
            retries = [run.retry(updated_at=seen.updated_at) for _ in range(2)]
            return await asyncio.gather(*retries, return_exceptions=True)

    (refusal,) = filter(None, asyncio.run(main()))
    assert "has changed since" in str(refusal)


def test_workflows_schedules_and_lists(client):
    assert client.workflows("job") == []
    for number in (1, 2):
        client.publish(source(f"return {number}"))
    assert [each.version for each in client.workflows("job")] == [1, 2]
    assert [client.run(name, id=id) for id, name in {"a": "job@1", "b": "job"}.items()] == [1, 2]
    assert client.compile("job").source == source("return 2")
    assert [each.code for each in client.check(source('ctx.call("no")'))] == ["unknown-capability"]
    assert [each.id for each in client.list(status="completed", after="b")] == ["a"]
    assert client.schedule("nightly", "job", "0 3 * * *", params={"n": 1}).params == {"n": 1}
    client.unschedule("nightly")
    assert client.schedules() == []
    assert client.prune(0) == 2
    with pytest.raises(Refused, match="at least 1"):
        client.list(limit=0)


def test_entities(client):
    assert client.entity("Counter", 0).info() is None
    assert client.entity("Countre", 0).info() is None
    for key in (1, 2):
        assert client.entity("Counter", key).call("add", {"amount": key}) == key
    with pytest.raises(OperationFailed, match="only up"):
        client.entity("Counter", 1).call("add", {"amount": -1})
    assert client.entity("Counter", 2).state() == {"value": 2}
    (newest,) = client.entities(limit=1)
    assert [newest.key, *(each.key for each in client.entities(after=newest))] == ["2", "1"]


def test_options_are_shown_without_policies(client):
    info = client.start(source("return 1"), profile="transient", policy=Policy(max_steps=9)).wait()
    assert info.options == ripresa.RunOptions(profile="transient")


def test_a_child_inherits_its_owner(tmp_path):
    with Runtime(shop(), tmp_path / "ripresa.db") as rt:
        rt.publish(source("return 1", name="child"))
        rt.start(source('ctx.spawn("child", {})', 'ctx.call("story")'), owner="ada").result()
        assert [each.options.owner for each in rt.list()] == ["ada"] * 3


def test_what_only_a_store_can_do_is_refused_by_a_server(tmp_path):
    with serving(tmp_path) as served, connect(served.url, served.token) as client:
        with pytest.raises(Refused, match="works on a store"):
            client.preflight()
        with pytest.raises(Refused, match="takes the owner from the token"):
            client.start(source("return 1"), owner="ada")
        for path, field in {"/v1/runs": "owner", "/v1/workflows": "publisher"}.items():
            response = served.client().post(path, json={"program": "job", field: "ada"})
            assert response.status_code == 400
        assert client.list() == []

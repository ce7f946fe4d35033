"""A store on Restate, met by another version of Ripresa or long after its processes ended."""

import json
import time
from hashlib import sha256
from unittest.mock import patch

import pytest
from msgspec.json import schema_components
from restate import server as sdk
from support.restate_stores import http, in_loop, opened

from ripresa.protocol.errors import StoreError
from ripresa.protocol.instances import Head
from ripresa.store.contract import ABSENT, Commit
from ripresa.store.locations import open_store
from ripresa.store.restate import invocation, wire
from ripresa.store.restate.cluster import Clock, refuses
from ripresa.store.restate.deployment import Deployment
from ripresa.store.restate.location import parse
from ripresa.store.restate.shard import index, instances, turn
from services.base import free_ports


@pytest.fixture
def url(restate):
    return restate.new_store()


def test_the_format_s_number_changes_with_what_is_stored():
    """Restate replays old requests and journals, in which even the names of classes appear.

    The digest alone may change if all that was stored still decodes, as when a class with no tag is
    renamed or a `Literal` gains a value.
    """

    def shape(part):
        if isinstance(part, dict):
            return {name: shape(it) for name, it in part.items() if name != "description"}
        return part

    stored = [
        wire.Request,
        wire.Reply,
        invocation._Decision,
        turn._Meta,
        instances.Record,
        index._Node,
    ]
    layout = [shape(schema_components(stored)[1]), wire.SHARDS, [wire.shard_of(c) for c in "abcdé"]]
    digest = sha256(json.dumps(layout, sort_keys=True).encode()).hexdigest()[:12]
    assert (wire.FORMAT, digest) == (1, "3369c3768bdb")


@pytest.mark.parametrize(
    ("target", "value", "text"),
    [
        ("wire.FORMAT", 2, "upgrade Ripresa"),
        ("wire.FORMAT", 0, "use the Ripresa that wrote it"),
        ("wire.SHARDS", 8, "over 8 objects"),
        ("endpoint.FORMAT_LABEL", "x", "another program's"),
    ],
)
@in_loop
async def test_a_service_that_is_not_this_format_is_left_alone(url, target, value, text):
    with patch(f"ripresa.store.restate.{target}", value):
        await (await open_store(url)).close()
    with pytest.raises(StoreError, match=text):
        await open_store(url)


@pytest.mark.parametrize(("name", "text"), [("FORMAT", "format 1"), ("SHARDS", "over 4 objects")])
@in_loop
async def test_the_state_itself_says_its_format(url, name, text):
    async with opened(url) as store:
        await store.post("run/r", [b"kept"])
        channel = store._link.channels[wire.shard_of("run/r")]
        with patch.object(wire, name, 8), pytest.raises(StoreError, match=text):
            await channel.change(wire.Post([("run/r", b"refused")]))
        assert [data for _, data in (await store.inbox("run/r")).rows] == [b"kept"]


@in_loop
async def test_a_process_serves_nothing_before_it_has_checked_the_format(url):
    (port,), check, refused = free_ports(1), Deployment.check_format, []

    async def watched(deployment):
        await check(deployment)
        refused.append(await refuses("127.0.0.1", port))

    with patch.object(Deployment, "check_format", watched):
        async with opened(f"{url}&listen=127.0.0.1:{port}"):
            assert refused == [True]


@in_loop
async def test_a_process_with_a_newer_sdk_takes_over(url):
    def newer(*arguments, describe=sdk.compute_discovery_json):
        manifest = json.loads(describe(*arguments))
        return json.dumps(manifest | {"maxProtocolVersion": manifest["maxProtocolVersion"] + 1})

    async with opened(url) as store:
        await store.post("run/r", [b"kept"])
    with patch.object(sdk, "compute_discovery_json", newer):
        async with opened(url) as store:
            assert (await store.inbox("run/r")).rows[0][1] == b"kept"


@in_loop
async def test_a_repeat_that_outwaits_its_receipt_does_not_apply_again(url):
    """Restate keeps what is queued for however long no process is up."""
    request = wire.Request([wire.Post([("run/r", b"once")])], [], "someone", 1, time.time())
    path = f"{parse(url).ingresses[0]}/{parse(url).service}/{wire.shard_of('run/r')}/take"
    async with opened(url) as store:
        await http("POST", path, data=wire.encode(request))
        with patch("time.time", lambda now=time.time: now() + 3600), patch.object(Clock, "saw"):
            await store.post("run/r", [b"later"])
            await http("POST", path, data=wire.encode(request))
        assert [data for _, data in (await store.inbox("run/r")).rows] == [b"once", b"later"]


@in_loop
async def test_a_worker_that_restarts_on_its_port_need_not_wait_for_its_old_lease(url):
    url += f"&listen=127.0.0.1:{free_ports(1)[0]}"
    head = Head("w", "running", "replay", 1.0, 1.0)
    async with opened(url) as store:
        await store.renew("old", store.now())
        await store.commit([Commit("run/r", ABSENT, 1, head, holder="old")])
    async with opened(url) as store:
        await store.renew("new", store.now())
        assert await store.claim("new", store.now(), 10) == ["run/r"]

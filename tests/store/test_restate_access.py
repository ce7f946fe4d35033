"""Opening a store on Restate: its URL, its key, its address, and what the host keeps."""

import asyncio
import logging
import signal
import socket
import time

import jwt
import pytest
import zttp
from support.restate_stores import http, in_loop, opened

from ripresa.protocol.errors import Refused, StoreError, Unreachable
from ripresa.store.locations import open_store
from ripresa.store.restate.location import KEY_VARIABLE, parse
from services.base import free_ports
from services.restate import new_identity


@pytest.fixture
def url(restate):
    return restate.new_store()


def status_of(address, path, headers):
    connection = zttp.Connection(zttp.CLIENT, protocol=zttp.HTTP2)
    connection.initiate_connection()
    headers = [(b"host", b"localhost"), *((k.encode(), v.encode()) for k, v in headers.items())]
    connection.send_request(b"POST", path.encode(), b"2", headers).end_message()
    with socket.create_connection(address, timeout=5) as peer:
        while not isinstance(event := connection.next_event(), zttp.Response):
            if event is zttp.NEED_DATA:
                peer.sendall(connection.data_to_send())
                connection.receive_data(peer.recv(1 << 16))
    return event.status_code


@in_loop
async def test_only_requests_that_restate_signed_get_past_the_door(url, restate, tmp_path):
    path = f"/invoke/{parse(url).service_of(0)}/session"

    def signed(key_file):
        claims = {"aud": path, "exp": time.time() + 60, "nbf": 0, "iat": 0}
        token = jwt.encode(claims, key_file.read_text(), "EdDSA")
        return {"x-restate-signature-scheme": "v1", "x-restate-jwt-v1": token}

    new_identity(stranger := tmp_path / "stranger.pem")
    cases = [
        ({}, 401),
        ({"x-restate-signature-scheme": "unsigned"}, 401),
        (signed(stranger), 401),
        (signed(restate.key_file), 200),
    ]
    async with opened(url) as store:
        for signature, status in cases:
            headers = {"content-type": "application/vnd.restate.invocation.v5", **signature}
            address = store._link.endpoint.address
            assert address[0] == "127.0.0.1"
            assert await asyncio.to_thread(status_of, address, path, headers) == status


@in_loop
async def test_a_process_with_another_key_serves_nothing(url, restate, tmp_path):
    with pytest.raises(StoreError, match="not signed with the key"):
        await open_store(f"{url}&key={new_identity(tmp_path / 'other.pem')}")
    assert parse(url).service.encode() not in await http("GET", f"{parse(url).admins[0]}/services")


@in_loop
async def test_the_host_keeps_its_signal_handlers_and_its_logging(url, caplog):
    def settings():
        loggers = map(logging.getLogger, ["", "uvicorn", "uvicorn.access", "uvicorn.error"])
        handlers = map(signal.getsignal, [signal.SIGTERM, signal.SIGINT])
        return [*handlers, *((it.level, it.propagate, [*it.handlers]) for it in loggers)]

    caplog.set_level(logging.INFO)
    before = settings()
    async with opened(url) as store:
        await store.post("run/r", [b""])
        assert settings() == before
    assert caplog.messages == []


@in_loop
async def test_restate_calls_the_advertised_address(url):
    (port,) = free_ports(1)
    async with opened(f"{url}&listen=127.0.0.1:{port}&advertise=http://localhost:{port}") as store:
        await store.post("run/r", [b""])
        registry = await http("GET", f"{parse(url).admins[0]}/deployments")
        assert f"http://localhost:{port}/".encode() in registry
        with pytest.raises(StoreError, match="cannot listen"):
            await open_store(f"{url}&listen=127.0.0.1:{port}")


@in_loop
async def test_a_wrong_address_is_named(url, restate):
    (closed,), ingress, admin = free_ports(1), restate.ingresses[0], restate.admins[0]
    for location, error, text in [
        (f"{url}&advertise=http://127.0.0.1:{closed}", StoreError, "cannot reach this process"),
        (f"restate://127.0.0.1:{closed}?admin={admin}", Unreachable, "connection refused"),
        (f"restate://{admin}?admin={admin}", StoreError, "not the ingress"),
        (f"restate://{ingress}?admin={ingress}", StoreError, "not the admin API"),
    ]:
        with pytest.raises(error, match=text):
            await open_store(location)


@pytest.mark.parametrize(
    ("url", "text"),
    [
        ("restate://localhost", "openssl genpkey"),
        ("restate://localhost?key=hunter2", "not a public identity key"),
        ("restate://me:hunter2@localhost", "no user or password"),
        ("restate://", "not an address"),
        ("restate://localhost:port", "not an address"),
        ("restate://localhost/a/b", "cannot name a store"),
        ("restate://localhost?colour=red", "no option 'colour'"),
        ("restate://localhost?listen=0.0.0.0:9080", "give advertise"),
        ("restate://localhost?advertise=ftp://host", "http:// or https://"),
    ],
)
def test_a_bad_url_is_refused_before_any_call(url, text, monkeypatch):
    monkeypatch.delenv(KEY_VARIABLE, raising=False)
    with pytest.raises(Refused, match=text) as caught:
        asyncio.run(open_store(url))
    assert "hunter2" not in str(caught.value)

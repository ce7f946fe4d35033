"""Takes a store's bytes out of its back end, and puts them into a new one.

Nothing here goes through Ripresa, so a later version meets exactly what an earlier one wrote.
"""

import asyncio
import gzip
import io
import json
import re
import sqlite3
import subprocess
import tarfile
from contextlib import asynccontextmanager, closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import ProxyHandler, Request, build_opener

from services.base import BIN, wait_until

HERE = Path(__file__).parent
RESTATE_SERVICE = "ripresa_fixture"

# What only psql, or only a server newer than Postgres 14, understands.
_NOT_PORTABLE = re.compile(rb"(?m)^(\\(un)?restrict |SET transaction_timeout ).*\n")


def named(*kinds):
    """The fixtures of these kinds, in every format that has been released."""
    found = {kind: sorted(path.name for path in HERE.glob(f"{kind}-*.gz")) for kind in kinds}
    assert all(found.values()), f"a fixture is missing: {found}"
    return [name for names in found.values() for name in names]


def read_keys(name):
    """The steps that were in flight in that fixture, each with its idempotency key."""
    return json.loads((HERE / name.replace(".sql.gz", ".json")).read_bytes())


def read(name):
    return gzip.decompress((HERE / name).read_bytes())


def dump_sqlite(path):
    with closing(sqlite3.connect(path)) as db:
        names = ("journal_mode", "application_id", "user_version")
        pragmas = [f"PRAGMA {n} = {db.execute(f'PRAGMA {n}').fetchone()[0]};" for n in names]
        return "\n".join([*pragmas, *db.iterdump(), ""]).encode()


def load_sqlite(path, data):
    with closing(sqlite3.connect(path)) as db:
        db.execute("PRAGMA synchronous = OFF")
        db.executescript(data.decode())
    return path


def dump_postgres(url):
    command = [BIN / "pg_dump", "--schema=ripresa", "--no-owner", url]
    return _NOT_PORTABLE.sub(b"", subprocess.check_output(command))


def load_postgres(service, data):
    command = [BIN / "psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1", service.url()]
    subprocess.run(command, input=data, stdout=subprocess.DEVNULL, check=True)
    return service.url()


def dump_s3(url):
    objects, archive = _objects_at(url), io.BytesIO()
    listed = objects.list().collect()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for each in listed:
            data = bytes(objects.get(each["path"]).bytes())
            member = tarfile.TarInfo(each["path"])
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    before, after = ({each["path"] for each in it} for it in (listed, objects.list().collect()))
    assert before == after, "the store changed while it was copied"
    return archive.getvalue()


def load_s3(service, data):
    objects = _objects_at(url := service.new_store())
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        for member in tar:
            objects.put(member.name, tar.extractfile(member).read())
    return url


def _objects_at(url):
    from obstore.store import S3Store

    parts = urlsplit(url)
    return S3Store(parts.netloc, prefix=parts.path[1:], client_options={"allow_http": True})


def restate_url(service):
    name = RESTATE_SERVICE.removeprefix("ripresa_")
    return f"restate://{service.ingresses[0]}/{name}?admin={service.admins[0]}"


def dump_restate(service, discovery):
    """Each object's state, the timers that are set, and `discovery`: how the service was declared.

    Restate has no way to import an invocation that has begun, so none may be writing.
    """
    invocations = "SELECT id, target_service_key AS key, status FROM sys_invocation"
    writing = f"{invocations} WHERE target_handler_name = 'take' AND status != 'scheduled'"
    wait_until(lambda: not service.sql(writing), "A pause in Restate's work")
    state = _restate_state(service)
    timers = []
    for timer in service.sql(f"{invocations} WHERE status = 'scheduled'"):
        query = f"SELECT entry_json FROM sys_journal WHERE id = '{timer['id']}' AND index = 0"
        (entry,) = service.sql(query)
        payload = json.loads(entry["entry_json"])["Command"]["Input"]["payload"]
        timers.append({"key": timer["key"], "request": bytes(payload).hex()})
    assert timers, "the content has timers, so Restate must have some"
    return json.dumps({"discovery": discovery, "state": state, "timers": timers}, indent=1).encode()


def load_restate(service, data):
    """The service stays registered at an address where nothing listens, as after a crash."""
    fixture = json.loads(data)
    admin, ingress = f"http://{service.admins[0]}", f"http://{service.ingresses[0]}"

    async def register():
        async with _declaring(fixture["discovery"]) as uri:
            await asyncio.to_thread(_post_json, f"{admin}/deployments", {"uri": uri})

    asyncio.run(register())
    for key, state in fixture["state"].items():
        values = {name: list(bytes.fromhex(value)) for name, value in state.items()}
        change = {"object_key": key, "new_state": values}
        _post_json(f"{admin}/services/{RESTATE_SERVICE}/state", change)
    wait_until(lambda: _restate_state(service) == fixture["state"], "Restate's new state")
    # The ingress answers 404 until it has learned of the service.
    for timer in fixture["timers"]:
        url = f"{ingress}/{RESTATE_SERVICE}/{timer['key']}/take/send"
        body = bytes.fromhex(timer["request"])
        wait_until(lambda url=url, body=body: _post(url, body), "Restate's ingress")
    return restate_url(service)


def _restate_state(service):
    state = {}
    for row in service.sql("SELECT service_key, key, value FROM state ORDER BY service_key, key"):
        state.setdefault(row["service_key"], {})[row["key"]] = row["value"]
    return state


@asynccontextmanager
async def _declaring(discovery):
    """An HTTP/2 server that answers Restate's discovery as the writer of the fixture did."""
    from uvicorn import Config
    from uvicorn.protocols.http.zttp_h2_impl import ZttpH2Protocol
    from uvicorn.server import ServerState

    async def app(scope, receive, send):
        headers = [(b"content-type", discovery["content_type"].encode())]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        body = json.dumps(discovery["manifest"]).encode()
        await send({"type": "http.response.body", "body": body})

    config = Config(app, http=ZttpH2Protocol, ws="none", lifespan="off", log_config=None)
    state = ServerState()
    server = await asyncio.get_running_loop().create_server(
        lambda: ZttpH2Protocol(config, state, {}), "127.0.0.1", 0
    )
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for connection in list(state.connections):
            connection.transport.close()


def _post_json(url, value):
    _post(url, json.dumps(value).encode(), "application/json")


def _post(url, body, content_type="application/octet-stream"):
    request = Request(url, body, {"content-type": content_type})
    with build_opener(ProxyHandler({})).open(request, timeout=30) as response:
        return response.status

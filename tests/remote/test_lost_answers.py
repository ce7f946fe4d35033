"""The client when an answer is lost, cut off, early or late."""

import asyncio
import re

import httpx
import pytest

from ripresa.protocol.errors import Refused, RipresaError
from ripresa.remote.client import RemoteClient
from ripresa.remote.server import Server

STORE_ERROR = {"error": {"type": "StoreError", "message": "the store is away"}}
LOSSES = {
    "reset": None,
    "gateway": httpx.Response(504, text="Gateway Timeout"),
    "empty": httpx.Response(200),
    "store": httpx.Response(503, json=STORE_ERROR),
}


class Flaky(Server):
    """The real server acts on every request, and `spoil` may then replace its answer."""

    spoil = None

    def client(self):
        real = super().client()

        async def relay(request):
            response = await real.send(request)
            return self.spoil(request, response) if self.spoil else response

        class Transport(httpx.MockTransport):
            aclose = real.aclose

        transport = Transport(relay)
        return httpx.AsyncClient(base_url=self.url, headers=real.headers, transport=transport)

    def doubt_after(self, loss, act):
        """The text of the error that `act` raises when the answer to its POST is lost."""

        def spoil(request, response):
            if request.method == "GET":
                return response
            if loss is None:
                raise httpx.ReadError("reset")
            return loss

        self.spoil = spoil
        with pytest.raises(RipresaError, match="may have taken effect") as raised:
            act()
        self.spoil = None
        return str(raised.value)


@pytest.fixture
def server(served):
    return Flaky(served.url, served.token)


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_the_error_gives_the_id_that_makes_a_repeat_safe(ripresa, served, server, loss):
    file = ripresa.folder / ripresa.program("ctx.wait_approval()", "ctx.wait_approval()")
    with RemoteClient(server) as client:
        message = server.doubt_after(loss, lambda: client.start(file))
        run = client.start(file, id=re.search(r"run (\w+)", message)[1])
        assert len(served.runtime.list()) == 1
        run.drive()

        message = server.doubt_after(loss, lambda: run.signal("go"))
        run.signal("go", id=message.split()[-1])
        assert len(run.report().history.unread_signals) == 1

        message = server.doubt_after(loss, run.approve)
        assert run.drive().status == "waiting"
        with pytest.raises(Refused, match="is not open"):
            run.approve(message.split()[-1])
        run.approve()
        assert run.drive().status == "completed"


def test_an_early_answer_about_a_run_at_work_does_not_end_the_wait(ripresa, server):
    def as_from_a_stopping_server(request, response):
        server.spoil = None
        return httpx.Response(200, json=response.json() | {"status": "running", "result": None})

    with RemoteClient(server) as client:
        run = client.start(ripresa.folder / ripresa.program("return 1"))
        server.spoil = as_from_a_stopping_server
        assert run.drive().result == 1


def test_reports_that_are_read_at_once_hold_each_step_once(ripresa, server):
    async def scenario():
        async with RemoteClient(server) as client:
            run = await client.start(ripresa.folder / ripresa.program("ctx.sleep(0.01)"))
            await run.drive()
            return await asyncio.gather(*[run.report() for _ in range(4)])

    assert [len(each.history.steps) for each in asyncio.run(scenario())] == [1] * 4

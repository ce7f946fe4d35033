"""Puts releases of an application in folders of their own, and runs them as real processes."""

import json
import shutil
import socket
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest
from support.command_line import Project


class Gateway(ThreadingHTTPServer):
    """A payment provider. It keeps the card "slow" waiting, and declines the card "bad"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Payment)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []
        self.holds, self.go_on = threading.Event(), threading.Event()

    def payments(self):
        """The card and the amount of each. Requests that differ in no way count as one."""
        return sorted((token, amount) for _, token, amount in set(self.requests))


class _Payment(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        token = asked["token"]
        self.server.requests.append((self.headers["Idempotency-Key"], token, asked["amount"]))
        if token == "slow":
            self.server.holds.set()
            self.server.go_on.wait()
        with suppress(ConnectionError):  # The process that asked may have been ended.
            self.send_response(402 if token == "bad" else 200)
            self.end_headers()
            self.wfile.write(json.dumps({"id": f"ch-{token}"}).encode())


class Host:
    """Holds the listening socket, as systemd would, so a request waits for the next server."""

    def __init__(self, folder, listener, client):
        self._project = Project(folder)
        self._listener = listener
        self.client = client
        self.environment = {"NO_PROXY": "127.0.0.1"}

    def release(self, application, name, changes=()):
        folder = self._project.folder / name
        leftovers = shutil.ignore_patterns("__pycache__", ".ripresa")
        shutil.copytree(Path(__file__).with_name(application), folder, ignore=leftovers)
        for path, old, new in changes:
            text = (folder / path).read_text()
            assert text.count(old) == 1, (path, old)
            (folder / path).write_text(text.replace(old, new))
        return folder

    def start(self, release, command):
        """`{fd}` in the command stands for the socket. The test's output has the process's."""
        fd = self._listener.fileno()
        module, *arguments = command.format(fd=fd).split()
        options = {"stdout": None, "stderr": None, "pass_fds": [fd], "start_new_session": True}
        environment = self.environment | {"PYTHONPATH": str(release)}
        return self._project.spawn(
            *arguments, module=module, cwd=release, env=environment, **options
        )

    def ripresa(self, release, *arguments):
        outcome = self._project(*arguments, "--json", cwd=release, env=self.environment)
        assert outcome.code == 0, outcome.out + outcome.err
        return outcome.json

    def get(self, path):
        return self.client.get(path).raise_for_status().json()

    def post(self, path, **body):
        return self.client.post(path, json=body).raise_for_status()

    def close(self):
        for process in self._project.processes:
            process.terminate()  # A server ends its own children.
        for process in self._project.processes:
            process.wait(60)


@pytest.fixture
def gateway():
    with Gateway() as server:
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.go_on.set()
        server.shutdown()


@pytest.fixture
def host(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        # A connection that was kept alive would lead to a server that has since stopped.
        options = {"headers": {"Connection": "close"}, "timeout": 120, "trust_env": False}
        with (
            httpx.Client(base_url=url, **options) as client,
            closing(Host(tmp_path, listener, client)) as host,
        ):
            yield host

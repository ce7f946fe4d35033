import os
import socket

import pytest
from support.models import AgentWorld, ModelServer


@pytest.fixture(autouse=True)
def _no_real_provider(monkeypatch, tmp_path):
    """No key, address or proxy of the developer's is in reach, and no name resolves."""
    for name in list(os.environ):
        if name.startswith(("OPENAI_", "ANTHROPIC_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    resolve = socket.getaddrinfo

    def only_loopback(host, *arguments, **options):
        assert host in ("127.0.0.1", b"127.0.0.1"), f"a test tried to reach {host}"
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)


@pytest.fixture
def model():
    server = ModelServer()
    yield server
    server.close()


@pytest.fixture
def world(tmp_path, model):
    world = AgentWorld(tmp_path, model.url)
    yield world
    world.close()

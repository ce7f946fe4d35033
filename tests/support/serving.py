"""A real server on loopback, in a thread of the test's process."""

from contextlib import AsyncExitStack, contextmanager
from itertools import count
from typing import Any

import httpx

from ripresa import App, Done, Runtime, StepContext
from ripresa.app.config import ServerSettings
from ripresa.client.tokens import SCOPES
from ripresa.server.listening import listening

EVERYTHING = {
    subject: ["*"]
    for subject in (
        "capabilities",
        "roles",
        "repos",
        "knowledge",
        "entities",
        "workflows",
        "signals",
    )
}


class Served:
    """`token` has every scope. `runtime` is the server's own, blocking, as the operator has it."""

    def __init__(self, runtime, url, tokens):
        self.runtime, self.url, self._tokens = runtime, url, tokens
        self._numbers, self._clients = count(), []
        self.token = self.mint(*SCOPES, name="operator")

    def mint(self, *scopes, policy=None, name=None):
        name = name or f"t{next(self._numbers)}"
        return self.runtime._wait(lambda: self._tokens.create(name, scopes, policy))[1]

    def revoke(self, name):
        self.runtime._wait(lambda: self._tokens.revoke(name))

    def client(self, token=None):
        """With the operator's token by default; with "", none."""
        token = self.token if token is None else token
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.Client(
            base_url=self.url, headers=headers, timeout=30, trust_env=False, verify=False
        )
        self._clients.append(client)
        return client


@contextmanager
def serving(folder, app=None, *, expose=None, server=None, **options):
    """`server` has more keys of `[server]`, and `options` are those of `Runtime`."""
    options = {"store": folder / "ripresa.db", "grace": 0.2, **options}
    opened, stack = Runtime(app or App(), **options), AsyncExitStack()
    settings = ServerSettings(port=0, expose=expose or {}, **(server or {}))
    with opened as runtime:
        url = runtime._wait(lambda: stack.enter_async_context(listening(opened, settings)))
        try:
            served = Served(runtime, url, opened.tokens)
            yield served
            for client in served._clients:
                client.close()
        finally:
            runtime._wait(stack.aclose)


def program(*lines, name="job"):
    """A Python program of these lines, as a request carries it."""
    text = "def run(ctx):\n" + "".join(f"    {line}\n" for line in lines)
    return {"language": "python", "entry": f"{name}.py", "files": {f"{name}.py": text}}


def ok(response):
    assert response.is_success, response.text
    return response.json() if response.content else None


def refusal(response):
    return response.status_code, response.json()["error"]["type"]


def shop():
    app = App()

    @app.capability
    async def echo(value: Any) -> Any:
        return value

    @app.capability
    async def refund() -> str:
        return "refunded"

    @app.capability
    async def speak(words: list[str], step: StepContext) -> int:
        step.heartbeat("a position, which no stream may carry")
        for word in words:
            step.progress(word)
        return len(words)

    class Counter:
        value: int = 0

        def add(self, amount: int) -> int:
            if amount < 0:
                raise ValueError("only up")
            self.value += amount
            return self.value

    class Story:
        title: str = ""

        def begin(self, step: StepContext):
            step.progress(f"once {self.title}")
            return "end"

        def end(self, step: StepContext):
            step.progress(f"after {self.title}")
            return Done(self.title)

    for name in ("Counter", "Vault"):
        app.entity(name)(Counter)
    for name in ("story", "payroll"):
        app.machine(name, phases=["begin", "end"])(Story)
    return app

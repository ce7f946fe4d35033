"""The settings of a role, which the host provides. A program refers to a role only by its name."""

import re
import sys
from typing import Annotated, Any

from msgspec import Meta, Struct

from ripresa.protocol.durations import JsonDuration, seconds
from ripresa.protocol.errors import Refused
from ripresa.protocol.operations import Positive
from ripresa.repos.bounds import Bounds, Size
from ripresa.repos.hosts import check_network
from ripresa.util.environment import refuse_keys

_FOR_A_MODEL = ("base_url", "api_key_env", "output")
_FOR_A_CONVERSATION = ("model_settings", "tools", "knowledge", "run_checks", "context_window")
_FOR_A_COMMAND = (
    *("env", "network", "readable", "keep_edits", "keep_home"),
    *("max_memory", "max_disk", "max_processes"),
)
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_PerMillion = Annotated[float, Meta(ge=0, le=10**6)]


class Price(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """In US dollars for a million tokens. Cached ones cost as much as `input` by default."""

    input: _PerMillion
    output: _PerMillion
    cache_read: _PerMillion | None = None
    cache_write: _PerMillion | None = None


class Role(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """It has a model, an agent or a command. With none, it can only make plain edits."""

    instructions: str = ""
    paths: list[str] | None = None  # the paths that it may write; by default, any
    deny_read: list[str] = []  # the paths that it may neither read nor write
    timeout: JsonDuration = "30m"  # of the command, or of one request to the model

    model: str | None = None  # "provider:model-name"
    agent: Any = None  # a Pydantic AI `Agent`, in place of `model`
    deps: Any = None  # the agent's dependencies, or a function that makes them from an `AgentTask`
    base_url: str | None = None
    api_key_env: str | None = None  # the name of the variable that holds the key
    model_settings: dict[str, Any] = {}  # for the client, such as `temperature`
    tools: list[str] = []  # the capabilities that the model may call
    knowledge: list[str] = []  # the knowledge sources that it may search
    run_checks: bool = False  # whether it may run the repo's checks on its edits
    output: dict[str, Any] | None = None  # the JSON Schema of an object
    max_turns: Positive = 50
    max_tokens: Positive = 2_000_000  # in and out, over all the turns of one task
    context_window: Annotated[int, Meta(ge=1000)] | None = None  # in place of the published one
    compact: bool = True  # whether older turns are summarised before the context is full
    attempts: Positive = 6  # for each request to the model
    backoff: JsonDuration = 2.0
    price: Price | None = None  # in place of the published one
    description: str = ""  # for the model of another role, which has this one as a tool

    command: list[str] | None = None
    env: list[str] = []  # the names of the host's variables that it gets
    network: bool | list[str] = False  # all of the host's, none, or these hosts
    # These replace the repo's bounds.
    max_memory: Size | None = None
    max_disk: Size | None = None
    max_processes: Positive | None = None
    # More of the host's paths that the sandbox shows, such as the folder where the command is
    # installed.
    readable: list[str] = []
    sandbox: bool = True  # false: it runs with all the host's rights
    keep_edits: bool = False  # whether its edits are committed when it fails
    # The paths of its home folder that a session keeps; by default, all but the usual caches.
    keep_home: list[str] | None = None

    @property
    def converses(self) -> bool:
        return self.model is not None or self.agent is not None

    def __post_init__(self) -> None:
        if self.agent is not None:
            _check_agent(self)
        elif self.deps is not None:
            raise ValueError("`deps` is for a role that has an `agent`")
        for field in _FOR_A_CONVERSATION:
            if getattr(self, field) and not self.converses:
                raise ValueError(f"`{field}` is for a role that has a `model` or an `agent`")
        if self.model is not None and self.command is not None:
            raise ValueError("a role has a `model` or a `command`, not both")
        for executor, fields in (("model", _FOR_A_MODEL), ("command", _FOR_A_COMMAND)):
            for field in fields:
                if getattr(self, field) and getattr(self, executor) is None:
                    raise ValueError(f"`{field}` is for a role that has a `{executor}`")
        if self.model is not None and not all(self.model.partition(":")):
            raise ValueError(f'`model` must read "provider:model-name", and is {self.model!r}')
        if self.command == []:
            raise ValueError("`command` is empty: give a program and its arguments")
        if self.output is not None and self.output.get("type") != "object":
            raise ValueError('`output` must be a JSON Schema whose `type` is "object"')
        # The value is not shown, as it may be the key itself.
        if self.api_key_env is not None and not _VARIABLE.fullmatch(self.api_key_env):
            raise ValueError("`api_key_env` must be the name of a variable, not its value")
        if not all(map(_VARIABLE.fullmatch, self.env)):
            raise ValueError("`env` must list the names of variables, without their values")
        refuse_keys([*self.env, self.api_key_env])
        check_network(self.network, self.sandbox)
        Bounds.of(self)
        if not all(pattern.strip("/. ") for pattern in self.deny_read):
            raise ValueError('one of `deny_read` is empty; to deny all paths, write "**"')
        for field in ("timeout", "backoff"):
            try:
                seconds(getattr(self, field))
            except Refused as error:
                raise ValueError(f"`{field}`: {error}") from None


def _check_agent(role: Role) -> None:
    # The library is slow to import, and whoever has made an agent has imported it already.
    library = sys.modules.get("pydantic_ai.agent")
    if library is None or not isinstance(role.agent, library.AbstractAgent):
        raise ValueError(
            f"`agent` must be a Pydantic AI Agent, and is a {type(role.agent).__name__};"
            " give it in code, as app.role(name, agent=my_agent)"
        )
    for field in ("model", "command"):
        if getattr(role, field) is not None:
            raise ValueError(f"a role has an `agent` or a `{field}`, not both")

"""One use of the command line: its shared options, and the app, store or server they select."""

import gc
import logging
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ripresa.cli.inputs import token_in
from ripresa.cli.suggestions import CommandLine
from ripresa.cli.terminal import Line, Stream, reserve_stdout
from ripresa.cli.views.layout import paragraph
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import checked_name
from ripresa.protocol.values import printable

if TYPE_CHECKING:
    from ripresa import App, BlockingClient, Client, Diagnostic, Runtime
    from ripresa.app.config import Config
    from ripresa.remote.server import Server

T = TypeVar("T")

HOW_TO_GIVE_AN_APP = (
    'give one with `--app app.py`, RIPRESA_APP, or `app = "app.py"` in ripresa.toml'
)


class Invocation:
    """The runtime is imported only when a command asks for it, which keeps `--help` quick."""

    def __init__(self, *, json: bool) -> None:
        self.json = json
        self.debug = False  # Its runtimes stop at `breakpoint()`.
        self.out = Stream(sys.stdout)
        self.err = Stream(sys.stderr)
        self._flags: dict[str, str] = {}
        self._log = logging.getLogger("ripresa")
        self._log.addHandler(_LogLines(self.err))
        self._log.setLevel(logging.WARNING)
        self._log.propagate = False
        # Most commands print a run's outcome themselves, and the stderr of `mcp` is its client's.
        self._log.getChild("attempts").setLevel(logging.ERROR)

    def log_failed_attempts(self) -> None:
        self._log.getChild("attempts").setLevel(logging.NOTSET)

    def take_options(self, given: dict[str, str | None], json: bool, verbose: bool) -> None:
        """It is called twice: with the options before the command's name, then with those after."""
        self._flags |= {name: value for name, value in given.items() if value is not None}
        self.json |= json
        if verbose:
            self._log.setLevel(logging.INFO)
            self.log_failed_attempts()

    @property
    def is_remote(self) -> bool:
        return self._server_url is not None

    def check_options(self, command: str, *, can_be_remote: bool) -> None:
        """Refuse options that would be ignored, which could leave the user at the wrong store."""
        if not self.is_remote:
            if "token-file" in self._flags:
                raise Refused("--token-file needs --server URL, or RIPRESA_SERVER")
            return
        way_out = "leave out --server" if "server" in self._flags else "unset RIPRESA_SERVER"
        if not can_be_remote:
            raise Refused(f"`ripresa {command}` works on a store, not through a server; {way_out}")
        for name in ("store", "app"):
            if name in self._flags:
                raise Refused(f"a server has its own {name}; leave out --{name}, or {way_out}")

    @cached_property
    def config(self) -> "Config":
        from ripresa.app.config import Config, read_config

        return Config() if self._config_file is None else read_config(self._config_file)

    @cached_property
    def app(self) -> "App | None":
        """The app, if one is given. Read this outside any event loop, as its module may run one."""
        from ripresa.app.config import app_of

        if self.is_remote:
            return None
        reference, folder = self._setting("app", self.config.app)
        if reference is not None:
            self.out = reserve_stdout()
        return app_of(self.config, self._config_file, reference, folder)

    @property
    def lacks_app(self) -> bool:
        return not self.is_remote and self.app is None

    @property
    def workflows(self) -> list[str]:
        """The names of the app's own workflows."""
        return [] if self.app is None else list(self.app.workflows)

    def app_if_it_loads(self) -> "App | None":
        """For a command that has done its job already, and could do more with the app."""
        try:
            return self.app
        except Refused as error:
            self.remark(str(error))
            return None

    @cached_property
    def store(self) -> str:
        from ripresa.app.config import store_location
        from ripresa.runtime.runtime import DEFAULT_STORE

        location, folder = self._setting("store", self.config.store)
        return store_location(str(DEFAULT_STORE) if location is None else location, folder)

    @property
    def shown_store(self) -> str:
        from ripresa.store.locations import without_secrets

        return without_secrets(self.store)

    @property
    def has_store(self) -> bool:
        """False if opening the store would create it."""
        if self.is_remote:
            return True
        from ripresa.store.locations import is_url

        path = os.path.expanduser(self.store)
        return is_url(path) or (os.path.exists(path) and os.path.getsize(path) > 0)

    def require_store_for(self, run_id: str) -> None:
        self.require_store(f"there is no run {checked_name(run_id, 'run id')}")

    def require_store(self, or_else: str) -> None:
        if not self.has_store:
            raise NotFound(f"{or_else}: there is no store at {self.store}")

    def stored(self, search: Callable[["BlockingClient"], list[T]]) -> list[T]:
        """What a search finds; with no store, nothing."""
        if not self.has_store:
            return []
        with self.client() as client:
            return search(client)

    def client(self, app: "App | None" = None) -> "Client":
        """A client of the server if one was given, and otherwise a runtime on the store."""
        if not self.is_remote:
            return self.runtime(app)
        server = self._server
        from ripresa.remote.client import RemoteClient

        return RemoteClient(server, self.config.limits)

    def runtime(
        self, app: "App | None" = None, *, serve: bool = False, **options: Any
    ) -> "Runtime":
        """A runtime on the store. Unless it serves, it drives only the runs that it is told to."""
        from ripresa import Runtime

        config = self.config
        # What the imports made lives until the end, so the collection at exit need not scan it.
        gc.freeze()
        runtime = Runtime(
            app,
            self.store,
            policy=config.policy,
            limits=config.limits,
            sandbox=config.sandbox,
            retention=config.retention,
            serve=serve,
            debug=self.debug,
            **config.workers.given() | options,
        )
        if not serve:
            runtime.load_workflows_on_use()
        return runtime

    @property
    def command_line(self) -> CommandLine:
        """Builds commands to suggest, which use the same store and app, or server, as this one."""
        flags = self._flags | ({"server": self._server.url} if self.is_remote else {})
        return CommandLine(flags | ({"store": self.shown_store} if "store" in flags else {}))

    def print(self, value: object, lines: Iterable[Line]) -> None:
        """The command's answer, as JSON or for people."""
        if self.json:
            self.out.write_json(value)
        else:
            self.out.write(lines)

    def print_list(self, found: list[T], view: Callable[[list[T]], list[Line]], what: str) -> None:
        if found or self.json:
            self.print(found, view(found))
        else:
            reason = "" if self.has_store else f": there is no store at {self.store}"
            self.remark(f"no {what}{reason}")

    def remark(self, text: str) -> None:
        self.err.write(paragraph("", text, "dim"))

    def complain(
        self, kind: str, message: str, advice: str = "", diagnostics: Sequence["Diagnostic"] = ()
    ) -> None:
        """Say why the command did not do its job."""
        if self.json:
            no_run = {"id": None, "status": None, "result": None, "waiting_for": ()}
            error = {"type": kind, "message": printable(message)}
            self.out.write_json({**no_run, "error": error, "diagnostics": diagnostics})
        else:
            self.err.write(paragraph(("error: ", "bold red"), message))
            self.err.write([["       ", (advice, "dim")]] if advice else [])

    @property
    def _server_url(self) -> str | None:
        return self._flags.get("server", os.environ.get("RIPRESA_SERVER") or None)

    @cached_property
    def _server(self) -> "Server":
        from ripresa.protocol.errors import needs_extra

        with needs_extra("server", "`--server`"):
            from ripresa.remote.server import Server

        return Server(self._server_url or "", token_in(self._flags.get("token-file")))

    @cached_property
    def _config_file(self) -> Path | None:
        from ripresa.app.config import find_config

        return find_config(Path())

    def _setting(self, name: str, configured: str | None) -> tuple[str | None, Path]:
        """The flag, the variable or else the config's value, and the folder it is relative to."""
        given = self._flags.get(name, os.environ.get(f"RIPRESA_{name.upper()}") or None)
        if given is not None or self._config_file is None:
            return given, Path()
        return configured, self._config_file.parent


class _LogLines(logging.Handler):
    def __init__(self, stream: Stream) -> None:
        super().__init__()
        self._stream = stream

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else "dim"
        self._stream.write(paragraph("", self.format(record), style))

"""One use of the command line: its shared options, and the config, app and store they select."""

import logging
import os
import shlex
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ripresa.cli.terminal import Stream, reserve_stdout
from ripresa.cli.views.layout import paragraph
from ripresa.protocol.errors import NotFound
from ripresa.protocol.instances import checked_name
from ripresa.protocol.values import printable

if TYPE_CHECKING:
    from ripresa import App, Diagnostic, Runtime
    from ripresa.config import Config

HOW_TO_GIVE_AN_APP = (
    'give one with `--app app.py`, RIPRESA_APP, or `app = "app.py"` in ripresa.toml'
)


class Invocation:
    """The runtime is imported only when a command asks for it, which keeps `--help` quick."""

    def __init__(self, *, json: bool) -> None:
        self.json = json
        self.out = Stream(sys.stdout)
        self.err = Stream(sys.stderr)
        self._flags: dict[str, str] = {}
        self._log = logging.getLogger("ripresa")
        self._log.addHandler(_LogLines(self.err))
        self._log.setLevel(logging.WARNING)
        self._log.propagate = False

    def take_options(self, store: str | None, app: str | None, json: bool, verbose: bool) -> None:
        """Called with those before the command's name, then with those after it."""
        given = {"store": store, "app": app}
        self._flags |= {name: value for name, value in given.items() if value is not None}
        self.json |= json
        if verbose:
            self._log.setLevel(logging.INFO)

    @cached_property
    def config(self) -> "Config":
        from ripresa.config import Config, read_config

        return Config() if self._config_file is None else read_config(self._config_file)

    @cached_property
    def app(self) -> "App | None":
        """Ask outside an event loop: the app's module may run one of its own."""
        from ripresa.config import load_app

        reference, folder = self._setting("app", self.config.app)
        if reference is None:
            return None
        self.out = reserve_stdout()
        return load_app(reference, folder)

    @cached_property
    def store(self) -> str:
        from ripresa.runtime.runtime import DEFAULT_STORE

        location, folder = self._setting("store", self.config.store)
        if location is None:
            return str(folder / DEFAULT_STORE)
        if folder == Path() or "://" in location or location in ("", ":memory:"):
            return location
        return str(folder / Path(location).expanduser())

    @property
    def has_store(self) -> bool:
        """False if opening the store would create it."""
        path = os.path.expanduser(self.store)
        return "://" in path or (os.path.exists(path) and os.path.getsize(path) > 0)

    def require_store_for(self, run_id: str) -> None:
        checked_name(run_id, "run id")
        if not self.has_store:
            raise NotFound(f"there is no run {run_id}: there is no store at {self.store}")

    def runtime(self, app: "App | None" = None) -> "Runtime":
        """One that drives only the runs that it is told to."""
        from ripresa.runtime.runtime import Runtime

        config = self.config
        return Runtime(
            app,
            self.store,
            policy=config.policy,
            limits=config.limits,
            sandbox=config.sandbox,
            serve=False,
        )

    def command_line(self, *words: str, **flags: str) -> str:
        """A command to suggest, which uses the same store and app as this one."""
        options = [w for name, value in (self._flags | flags).items() for w in (f"--{name}", value)]
        return shlex.join(["ripresa", *words, *options])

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

    @cached_property
    def _config_file(self) -> Path | None:
        from ripresa.config import find_config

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

"""From arguments to a command, and from its outcome to an exit code."""

import inspect
import signal
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

import typer

from ripresa.cli import exits
from ripresa.cli.commands import COMMANDS, GROUPS
from ripresa.cli.invocation import Invocation
from ripresa.protocol.errors import RipresaError

_STORE_HELP = "The store. Default: $RIPRESA_STORE, ripresa.toml, or .ripresa/ripresa.db."
_APP_HELP = "The app: app.py[:name] or my.module:name. Default: $RIPRESA_APP, or ripresa.toml."
_SERVER_HELP = "Work through this server, not on a store. Default: $RIPRESA_SERVER."
_TOKEN_HELP = "A file that holds the server's token. Default: the token in $RIPRESA_TOKEN."

# The first words of the commands that need the store itself.
_LOCAL_ONLY = ("worker", "serve", "mcp", "token")


def execute(arguments: list[str]) -> int:
    # A usage error can come before the parser has reached --json.
    invocation = Invocation(json="--json" in arguments)
    try:
        command = typer.main.get_command(_parser(invocation))
        return int(command.main(arguments or ["--help"], "ripresa", standalone_mode=False))
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        advice = f"see `{context.command_path if context else 'ripresa'} --help`"
        invocation.complain("Usage", error.format_message(), advice)
    except RipresaError as error:
        invocation.complain(type(error).__name__, str(error))
    return exits.REFUSED


def _parser(invocation: Invocation) -> typer.Typer:
    def shared(
        *,
        store: Annotated[str | None, typer.Option(metavar="PATH", help=_STORE_HELP)] = None,
        app: Annotated[str | None, typer.Option("--app", metavar="APP", help=_APP_HELP)] = None,
        server: Annotated[str | None, typer.Option(metavar="URL", help=_SERVER_HELP)] = None,
        token_file: Annotated[str | None, typer.Option(metavar="FILE", help=_TOKEN_HELP)] = None,
        json: Annotated[bool, typer.Option("--json", help="Print one JSON value.")] = False,
        verbose: Annotated[
            bool, typer.Option("--verbose", "-v", help="Show the tracebacks of capabilities.")
        ] = False,
    ) -> None:
        """Durable execution for plain Python and JavaScript programs, in a sandbox."""
        given = {"store": store, "app": app, "server": server, "token-file": token_file}
        invocation.take_options(given, json, verbose)

    # Plain help, since importing Rich for it would be slow.
    parser = typer.Typer(
        callback=shared,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    groups = {"": parser}
    for name, help in GROUPS.items():
        groups[name] = typer.Typer(callback=shared, help=help, rich_markup_mode=None)
        parser.add_typer(groups[name], name=name)
    for words, command in COMMANDS.items():
        group, _, name = words.rpartition(" ")
        groups[group].command(name)(_bound(words, command, invocation, shared))
    return parser


def _bound(
    words: str, command: Callable[..., int], invocation: Invocation, shared: Callable[..., None]
) -> Callable[..., int]:
    """The command as Typer sees it: without its first parameter, and with the shared options."""
    _, *own = inspect.signature(command).parameters.values()
    options = inspect.signature(shared).parameters

    @wraps(command)
    def call(**given: Any) -> int:
        shared(**{name: given.pop(name) for name in options})
        invocation.check_options(words, can_be_remote=words.split()[0] not in _LOCAL_ONLY)
        try:
            return command(invocation, **given)
        except KeyboardInterrupt:
            invocation.complain("Interrupted", "interrupted")
            return exits.of_signal(signal.SIGINT)

    call.__signature__ = inspect.Signature([*own, *options.values()])  # type: ignore[attr-defined]
    return call

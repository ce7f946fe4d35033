"""From arguments to a command, and from its outcome to an exit code."""

import signal
from typing import Annotated, Any

import click

from ripresa.cli import exits
from ripresa.cli.commands import COMMANDS, GROUPS, load
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Option, parameters_of
from ripresa.protocol.errors import RipresaError

_STORE_HELP = (
    "The store: a SQLite file, or a postgresql://, restate:// or s3:// URL."
    " Default: $RIPRESA_STORE, ripresa.toml, or .ripresa/ripresa.db."
)
_APP_HELP = "The app: app.py[:name] or my.module:name. Default: $RIPRESA_APP, or ripresa.toml."
_SERVER_HELP = "Work through this server, not on a store. Default: $RIPRESA_SERVER."
_TOKEN_HELP = "A file that holds the server's token. Default: the token in $RIPRESA_TOKEN."
_VERBOSE_HELP = "Show the tracebacks of capabilities."

# The first words of the commands that need the store itself.
_LOCAL_ONLY = (
    *("worker", "serve", "mcp", "token", "debug"),
    *("preflight", "restore", "reopen", "encrypt"),
)


def execute(arguments: list[str]) -> int:
    # A usage error can come before the parser has reached --json.
    invocation = Invocation(json="--json" in arguments)
    try:
        whole = _Group("", invocation)
        click.version_option(package_name="ripresa", message="%(prog)s %(version)s")(whole)
        code = whole.main(
            arguments or ["--help"],
            "ripresa",
            standalone_mode=False,
            help_option_names=["-h", "--help"],
            max_content_width=100,
        )
        return int(code)
    except click.UsageError as error:
        advice = f"see `{error.ctx.command_path if error.ctx else 'ripresa'} --help`"
        invocation.complain("Usage", error.format_message(), advice)
    except click.Abort:
        return _interrupted(invocation)
    except RipresaError as error:
        invocation.complain(type(error).__name__, str(error))
    return exits.REFUSED


def _take_shared(
    invocation: Invocation,
    store: Annotated[str | None, Option("STORE", _STORE_HELP)] = None,
    app: Annotated[str | None, Option("APP", _APP_HELP)] = None,
    server: Annotated[str | None, Option("URL", _SERVER_HELP)] = None,
    token_file: Annotated[str | None, Option("FILE", _TOKEN_HELP)] = None,
    json: Annotated[bool, Option(help="Print one JSON value.")] = False,
    verbose: Annotated[bool, Option(help=_VERBOSE_HELP, flags=("--verbose", "-v"))] = False,
) -> None:
    given = {"store": store, "app": app, "server": server, "token-file": token_file}
    invocation.take_options(given, json, verbose)


class _Group(click.Group):
    """The commands that begin with `word`. Each is imported only when it is asked for."""

    def __init__(self, word: str, invocation: Invocation) -> None:
        super().__init__(
            word,
            help=GROUPS[word],
            params=parameters_of(_take_shared),
            callback=lambda **given: _take_shared(invocation, **given),
            no_args_is_help=False,
        )
        self._invocation = invocation
        self._prefix = f"{word} ".lstrip()

    def list_commands(self, ctx: click.Context) -> list[str]:
        own = (
            each.removeprefix(self._prefix) for each in COMMANDS if each.startswith(self._prefix)
        )
        return list(dict.fromkeys(words.split()[0] for words in own))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in (names := self.list_commands(ctx)):
            raise click.NoSuchCommand(cmd_name, possibilities=names, ctx=ctx)
        words = self._prefix + cmd_name
        return (_Group if words in GROUPS else _command)(words, self._invocation)


def _command(words: str, invocation: Invocation) -> click.Command:
    command, shared = load(words), parameters_of(_take_shared)

    def call(**given: Any) -> int:
        _take_shared(invocation, **{each.name: given.pop(each.name) for each in shared})
        invocation.check_options(words, can_be_remote=words.split()[0] not in _LOCAL_ONLY)
        try:
            return command(invocation, **given)
        except RipresaError as error:
            return _show_diagnostics(invocation, error)
        except KeyboardInterrupt:  # It is caught before Click, which would write a line of its own.
            return _interrupted(invocation)

    parameters = [*parameters_of(command), *shared]
    text = command.__doc__ or ""
    summary = text.partition("\n")[0]  # Left to itself, Click would truncate the summary.
    return click.Command(words, callback=call, params=parameters, help=text, short_help=summary)


def _show_diagnostics(invocation: Invocation, error: RipresaError) -> int:
    """Any command that opens a runtime may find a workflow of the app broken."""
    from ripresa.cli.commands.programs import refuse
    from ripresa.client.errors import InvalidProgram

    if not (isinstance(error, InvalidProgram) and error.source.function):
        raise error
    return refuse(invocation, error.source.function, error)


def _interrupted(invocation: Invocation) -> int:
    invocation.complain("Interrupted", "interrupted")
    return exits.of_signal(signal.SIGINT)

"""Commands that back a store up, restore it, and move it. None of them loads the app."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ripresa.cli import exits
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.views.layout import advice, count, done, duration
from ripresa.protocol.errors import Refused

if TYPE_CHECKING:
    from ripresa import BackupInfo

_BACKUP_MOVE_HELP = "Close the store for good, to go on in another. Its workers must be stopped."
_RESTORE_MOVE_HELP = "Finish a move: the file is from `backup --move`, and this is its first use."


def backup(
    invocation: Invocation,
    file: Annotated[Path, Argument("FILE", "The file to write. It must not exist.")],
    move: Annotated[bool, Option(help=_BACKUP_MOVE_HELP)] = False,
) -> int:
    """Copy the whole store into one file, while its workers go on."""
    import ripresa

    if not invocation.is_remote:
        info = ripresa.backup(file, invocation.store, move=move)
    elif move:
        raise Refused("a server is a worker: stop it, and then use --move on its store")
    else:
        with invocation.client() as client:
            info = client.backup(file)
    lines = [done(f"backed up {_contents(info)} to {file}")]
    if move:
        finish = invocation.command_line("restore", str(file), "--move", store="NEW_STORE")
        lines.append(advice("this store now refuses workers; to finish the move", finish))
    invocation.print(info, lines)
    return exits.DONE


def restore(
    invocation: Invocation,
    file: Annotated[Path, Argument("FILE", "A file that `backup` wrote, from any kind of store.")],
    move: Annotated[bool, Option(help=_RESTORE_MOVE_HELP)] = False,
) -> int:
    """Fill an empty store from a backup."""
    import ripresa

    info = ripresa.restore(file, invocation.store, move=move)
    age = duration(max(time.time() - info.taken_at, 0))
    text = f"restored {_contents(info)} to {invocation.shown_store}, as of {age} ago"
    invocation.print(info, [done(text)])
    if not move:
        invocation.remark(
            "a restored run halts before an at-most-once step, which the other store may have run"
            + ("; to finish a move, restore with --move" if info.move else "")
        )
    return exits.DONE


def reopen(invocation: Invocation) -> int:
    """Give up a move, and let workers use the store again."""
    import ripresa

    ripresa.reopen(invocation.store)
    invocation.print(
        {"store": invocation.shown_store}, [done(f"reopened {invocation.shown_store}")]
    )
    invocation.remark("its runs halt before an at-most-once step, which the copy may have run")
    return exits.DONE


def _contents(info: "BackupInfo") -> str:
    return f"{count(info.runs, 'run')} ({info.unfinished:,} unfinished)"

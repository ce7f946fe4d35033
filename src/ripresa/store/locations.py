"""From what a user gives as a store to an open one."""

import asyncio
import re
from importlib import import_module
from pathlib import Path
from urllib.parse import unquote

from ripresa.protocol.errors import Refused, needs_extra
from ripresa.store.contract import Store

# By scheme: the extra, which is also the package whose `connect` takes the URL.
_BACK_ENDS = {"postgresql": "postgres", "postgres": "postgres", "restate": "restate", "s3": "s3"}

# People leave /, ? and @ in passwords unescaped, so one ends at the last @ before the options.
_PASSWORD = re.compile(
    r"""(?sx) (://[^:/\[]*) :                 # the user
    (?! \d+ (?:[/,][^@?]*)? \?[\w%]+= )       # unless that was a host, and this is its port
    .*? @ (?= [^@?]* \?[\w%]+= | [^@]*$ )"""
)
_OPTION = re.compile(r"(?<=[?&])([^=&]*)=[^&]*&?")
_SECRET = re.compile(r"(?i)password|secret|token|scram_")
_LIBPQ_KEYWORDS = re.compile(r"(?:^|\s)(?:host|dbname|user|password)\s*=")


def is_url(location: str) -> bool:
    """Also a mistyped one, which must not become a file with a password in its name."""
    has_scheme = "://" in location or location.startswith(tuple(f"{each}:" for each in _BACK_ENDS))
    return has_scheme or bool(_LIBPQ_KEYWORDS.search(location))


def is_secret(option: str) -> bool:
    return bool(_SECRET.search(unquote(option)))


def without_secrets(location: str) -> str:
    """The location as it may be shown."""
    if not is_url(location):
        return location
    if "://" not in location:
        return _start_of(location)
    kept = _PASSWORD.sub(r"\1@", location)  # first, since a password can look like options
    return _OPTION.sub(lambda each: "" if is_secret(each[1]) else each[0], kept).rstrip("?&")


async def open_store(location: str, *, may_take_over: bool = True) -> Store:
    """`may_take_over` an `s3://` store from a process that is silent, and may only be paused."""
    scheme, slashes, _ = location.partition("://")
    if slashes and scheme in _BACK_ENDS:
        with needs_extra(_BACK_ENDS[scheme], f"a store at {scheme}://"):
            back_end = import_module(f"ripresa.store.{_BACK_ENDS[scheme]}")
        options = {"may_take_over": may_take_over} if scheme == "s3" else {}
        store: Store = await back_end.connect(location, **options)
        return store
    if is_url(location) or location in ("", ":memory:"):
        raise Refused(
            f"{_start_of(location)!r} is not a store: give the path of a SQLite file,"
            " or a postgresql://, restate:// or s3:// URL"
        )
    from ripresa.store.sqlite import SqliteStore

    return await asyncio.to_thread(SqliteStore, Path(location).expanduser())


def _start_of(location: str) -> str:
    """The rest may hold a password."""
    return re.sub(r"(?s)(?<=.)(:/*|=).+", r"\1...", location)

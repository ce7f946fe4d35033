"""Parses the URL of a Postgres store, and connects to the server that it names."""

import os
import re
from itertools import pairwise
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from ripresa.protocol.errors import Refused, StoreError, Unreachable
from ripresa.store.locations import is_secret, without_secrets

# Given a second @, or an @ after a / or ?, libpq would read part of the password as a host or port.
_UNAMBIGUOUS = re.compile(r"[a-z]+://([^@/?\0]*@)?[^@\0]*")
_SCHEMA = re.compile(r"(?!pg_)[a-z_][a-z0-9_]{0,62}")
# libpq gives no error code for a failure to connect, so its text must be searched. These words mean
# that trying again will not help.
_LASTING = re.compile(
    "authentication|password|does not exist|pg_hba|permission denied|not permitted|certificate"
    "|does not support|invalid |bad value|unrecognized |unsupported "
)
_CONNECT_SECONDS = "5"


class Address:
    def __init__(self, url: str) -> None:
        if not (_UNAMBIGUOUS.fullmatch(url) and url.isprintable()):
            raise Refused(
                "the store's URL is ambiguous: in a user, password or option, write @ as %40,"
                " / as %2F and ? as %3F"
            )
        self.shown = without_secrets(url)
        server, _, query = url.partition("?")
        pairs = (each.partition("=") for each in query.split("&") if each)
        options = {unquote(name): unquote(value) for name, _, value in pairs}
        _check_names(list(options))
        self.schema = options.pop("schema", "ripresa")
        if not _SCHEMA.fullmatch(self.schema):
            raise Refused(
                f"{self.schema!r:.80} is not a valid schema: use up to 63 lower-case letters,"
                " digits and _, not starting with a digit or pg_"
            )
        pooler = options.pop("pooler", None)
        if pooler not in (None, "session"):
            raise Refused(f"{self.shown}: a pooler must be in session mode, with pooler=session")
        self.allows_pooler = pooler is not None
        durability = options.pop("durability", None)
        if durability not in (None, "external"):
            raise Refused(f"{self.shown}: the only value of durability is external")
        # Some services turn fsync off, and make commits durable in a storage layer of their own.
        self.is_durable_without_fsync = durability is not None
        self._conninfo = self._for_libpq(server, options)

    async def connect(self) -> psycopg.AsyncConnection:
        try:
            return await psycopg.AsyncConnection.connect(self._conninfo)
        except psycopg.Error as error:
            why = " ".join(str(error).split())
        except UnicodeError:
            raise Refused(f"{self.shown} is not a valid URL: its host is not a name") from None
        # Quoted text is skipped, because the name of a host could contain one of the words.
        is_lasting = _LASTING.search(re.sub('"[^"]*"', "", why))
        raise self.failure(why) if is_lasting else self.unreachable(why)

    def failure(self, why: str) -> StoreError:
        return StoreError(f"cannot use the store {self.shown}: {why}")

    def unreachable(self, why: str) -> Unreachable:
        return Unreachable(f"cannot reach the store {self.shown}: {why}")

    def _for_libpq(self, server: str, options: dict[str, str]) -> str:
        defaults = {
            "connect_timeout": os.environ.get("PGCONNECT_TIMEOUT", _CONNECT_SECONDS),
            "fallback_application_name": "ripresa",
            "target_session_attrs": "read-write",
        }
        try:
            given = {**defaults, **conninfo_to_dict(server), **options, "client_encoding": "UTF8"}
        except (psycopg.Error, UnicodeError):  # not chained, since it quotes the password
            given = {}
        if not given:
            raise Refused(
                f"{self.shown} is not a valid URL: use postgresql://user:password@host:port/database,"
                " and write % as %25"
            )
        return make_conninfo("", **given)


def _check_names(options: list[str]) -> None:
    known = {each.keyword.decode() for each in psycopg.pq.Conninfo.parse(b"")}
    for before, name in pairwise(["", *options]):
        if name not in {*known, "schema", "pooler", "durability"}:
            # Do not show a name that follows a password: it may be the rest of that password.
            what = f"what follows {before} (write & as %26)" if is_secret(before) else repr(name)
            raise Refused(
                f"{what:.80} is not an option of a postgresql:// store:"
                " it takes schema, pooler, durability and libpq's connection parameters"
            )

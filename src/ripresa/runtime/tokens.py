"""Making, checking and revoking tokens.

Each is stored as an instance of its own kind, to which no program can send a message.
"""

import hmac
import re
import secrets
from collections.abc import Collection
from functools import lru_cache
from hashlib import sha256

import msgspec
from msgspec import Struct

from ripresa.client.arguments import checked, some_of
from ripresa.client.tokens import SCOPES, Token
from ripresa.protocol.errors import NotFound, Refused
from ripresa.protocol.instances import Head, key_of
from ripresa.protocol.policy import Policy
from ripresa.runtime.listing import everything
from ripresa.store.contract import ABSENT, Commit
from ripresa.worker.worker import Worker

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_SECRET = re.compile(f"ripresa_({_NAME.pattern})_[0-9a-f]{{64}}")


class _Kept(Struct, frozen=True):
    token: Token
    # The secret has 256 random bits, so its digest needs neither a salt nor a slow hash.
    digest: str


class Tokens:
    """The tokens in the store of an open runtime."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._just_seen: dict[str, _Kept] = {}

    async def create(
        self, name: str, scopes: Collection[str], policy: Policy | None = None
    ) -> tuple[Token, str]:
        """Give the new token and its secret. Only a digest of the secret is stored."""
        key, now = _key(name), self._worker.clock()
        if not some_of(scopes, SCOPES, "scope"):
            raise Refused(f"a token needs at least one scope: {', '.join(SCOPES)}")
        if "signal" in scopes and not {"run", "others", "admin"} & set(scopes):
            raise Refused("a token that starts no runs has none to signal; add the scope others")
        granted = tuple(scope for scope in SCOPES if scope in scopes)
        token = Token(name, granted, checked(policy or Policy(), Policy), now)
        secret = f"ripresa_{name}_{secrets.token_hex(32)}"
        kept = msgspec.json.encode(_Kept(token, _digest(secret))).decode()
        head = Head(name, "completed", "none", now, now, summary=kept)
        if not all(await self._worker.store.commit([Commit(key, ABSENT, 1, head)])):
            raise Refused(f"there is a token {name!r} already; revoke it, or use another name")
        return token, secret

    async def list(self) -> list[Token]:
        found = await everything(self._worker, "token")
        return [_kept(each.head.summary).token for each in found]

    async def revoke(self, name: str) -> None:
        if not all(await self._worker.store.commit([Commit(_key(name), 1, ABSENT, None)])):
            raise NotFound(f"there is no token {name!r}")

    async def authenticate(self, secret: str) -> Token | None:
        if (parts := _SECRET.fullmatch(secret)) is None:
            return None
        kept = self._just_seen.get(parts[1]) or await self._look_up(parts[1])
        return kept.token if kept and hmac.compare_digest(kept.digest, _digest(secret)) else None

    async def _look_up(self, name: str) -> _Kept | None:
        """Read a token from the store.

        The answer is cached only until the event loop's next pass. So requests that arrive together
        share one read, and a revocation still takes effect at once.
        """
        found = await self._worker.store.get([key_of("token", name)], self._worker.clock())
        if not found:
            return None
        kept = self._just_seen[name] = _kept(found[0].head.summary)
        self._worker.loop.call_soon(self._just_seen.clear)
        return kept


def _key(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise Refused(f"{name!r:.80} is not a token's name: use 1 to 64 of A-Z a-z 0-9 _ . -")
    return key_of("token", name)


def _digest(secret: str) -> str:
    return sha256(secret.encode()).hexdigest()


@lru_cache(maxsize=1024)
def _kept(summary: str) -> _Kept:
    return msgspec.json.decode(summary, type=_Kept)

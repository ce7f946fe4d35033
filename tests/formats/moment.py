"""What the fixtures' contents share: when they are written, a token, and the worker's death."""

import asyncio
import time
from unittest.mock import patch

from ripresa import Policy

LONG_AGO = 1_600_000_000  # so that timers are due, and leases have run out, on any machine
TOKEN_SECRET = f"ripresa_ci_{'0' * 64}"
TOKEN_SCOPES = ("read", "run")
TOKEN_POLICY = Policy(deny={"capabilities": ["hold.*"]}, max_steps=50)


def clock_of_long_ago():
    behind = time.time() - LONG_AGO
    return lambda: time.time() - behind


async def add_token(rt):
    with patch("secrets.token_hex", lambda size: "00" * size):
        _, secret = await tokens_of(rt).create("ci", TOKEN_SCOPES, TOKEN_POLICY)
    assert secret == TOKEN_SECRET


async def die_when_still(rt):
    """Wait until no run moves any more, and then stop as a killed worker would."""
    before = None
    while before != (before := await rt.list(limit=1000)):
        await asyncio.sleep(5)
    await rt.worker.abort()


def tokens_of(rt):
    """This file is also run with release 0.1.0, whose runtime has no `tokens`."""
    if hasattr(rt, "tokens"):
        return rt.tokens
    from ripresa.server.tokens import Tokens

    return Tokens(rt)

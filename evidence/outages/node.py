"""A worker with clients of its own, in a process that shares only the store and the witness.

On its input, `rest` stops its clients, and `settle` has it report what the store holds.
"""

import asyncio
import os
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import msgspec

from evidence.crashes.witness import Failed
from evidence.outages.events import Resting, witness_in
from ripresa.store import contract


@dataclass(frozen=True)
class Setting:
    folder: str
    clients: int
    lease_seconds: float
    patience_seconds: float


class Node(subprocess.Popen[bytes]):
    def __init__(
        self, name: str, store: str, setting: Setting, variables: dict[str, str], only: list[str]
    ) -> None:
        self.name = name
        disk = Path(setting.folder, name)
        disk.mkdir()
        own = dict.fromkeys(["HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_RUNTIME_DIR"], str(disk))
        with disk.with_suffix(".log").open("w") as log:
            super().__init__(
                [sys.executable, "-m", __name__, name, store, msgspec.json.encode(setting), *only],
                cwd=disk,
                env={
                    **os.environ,
                    **variables,
                    **own,
                    "PYTHONPATH": str(Path(__file__).parents[2]),
                },
                stdin=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )

    def tell(self, word: str) -> None:
        assert self.stdin is not None
        self.stdin.write(f"{word}\n".encode())


async def _live(name: str, store: str, setting: Setting, only: list[str]) -> None:
    contract.LEASE_SECONDS = setting.lease_seconds  # before any other module copies it
    if store.startswith("s3://"):  # or it would see at once that the last holder's pid is gone
        socket.gethostname = lambda: name
    from evidence.outages.load import Load, build_app
    from ripresa import Runtime

    witness = witness_in(Path(setting.folder))
    orders = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(orders)
    await asyncio.get_running_loop().connect_read_pipe(lambda: protocol, sys.stdin)
    async with Runtime(build_app(name, witness), store, grace=0, only=only or None) as rt:
        load = Load(rt, name, witness)
        clients = [asyncio.create_task(load.client(number)) for number in range(setting.clients)]
        async for order in orders:
            if order.strip() == b"settle":
                await load.settle(setting.patience_seconds)
            else:
                load.is_on = False
                _, waiting = await asyncio.wait(clients, timeout=setting.patience_seconds)
                if waiting:
                    witness.note(Failed("Stuck", f"{len(waiting)} of {name} got no answer"))
                witness.note(Resting(name))


if __name__ == "__main__":
    asyncio.run(_live(*sys.argv[1:3], msgspec.json.decode(sys.argv[3], type=Setting), sys.argv[4:]))

"""Decides which process may open the database.

Opening SlateDB fences the process that had it open, so a process must get this lease first.

One object, the marker, shows that the prefix is a store and names the process that holds the lease.
That process rewrites it as a heartbeat. Each write is conditional on the one before, so only one of
two rivals wins. No clocks are compared. A rival that is allowed to take over does so after it has
watched the marker stay the same for `TAKEOVER_SECONDS`. A rival that is not allowed to must know
for certain that the holder is dead.
"""

import asyncio
import os
import secrets
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
import psutil
from msgspec import Struct
from obstore.exceptions import AlreadyExistsError, BaseError, PreconditionError

from ripresa.protocol.errors import Fenced, Refused, StoreError
from ripresa.store.s3.bucket import REQUEST_SECONDS, Bucket
from ripresa.store.uptime import uptime

if TYPE_CHECKING:
    from obstore import PutMode

# Taking the lease puts this in the marker, so an older release is shut out before `migration` runs.
STORE_FORMAT = 2
MARKER = "ripresa.json"
DATABASE = "slatedb"

BEAT_SECONDS = 2.5
TAKEOVER_SECONDS = 10.0
# Writes carry the writer's time, and the next process must wait until its clock has passed that. So
# a clock that is further ahead than this is refused.
MOST_AHEAD_SECONDS = 30.0
_LOOKS = 40
_RETRY_SECONDS = 0.25

_FAILURES = (BaseError, FileNotFoundError)


class Process(Struct, frozen=True):
    host: str
    pid: int
    space: str  # the boot and the pid namespace, outside which `pid` means nothing
    started: str  # its start time, which tells it from a later process with the same pid

    @classmethod
    def here(cls, pid: int) -> Self:
        space = started = ""
        with suppress(OSError):
            boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
            started = (
                Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[19].decode()
            )
            space = f"{boot} {os.readlink('/proc/self/ns/pid')} {os.getuid()}"
        return cls(socket.gethostname(), pid, space, started)

    def is_known_dead(self) -> bool:
        me = self.here(os.getpid())
        if not self.space or (self.host, self.space) != (me.host, me.space):
            return False
        try:
            is_zombie = psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True
        return is_zombie or self.here(self.pid) != self

    def __str__(self) -> str:
        return f"process {self.pid} on {self.host!r}"


class _Format(Struct):
    ripresa_store_format: int


class _Marker(_Format):
    holder: Process | None = None
    token: str = ""  # random, and different each time that the store is opened
    beat: int = 0  # counts heartbeats, so that each one changes the ETag
    has_database: bool = False


class Lease:
    def __init__(self, bucket: Bucket, *, may_take_over: bool) -> None:
        self._bucket = bucket
        self._may_take_over = may_take_over
        self._objects = bucket.for_objects()
        self._mine = _Marker(STORE_FORMAT, Process.here(os.getpid()), secrets.token_hex(16))
        self._etag: str | None = None
        self._may_hold = False
        self._good_until = 0.0
        self._trouble: StoreError | None = None
        self._writing = threading.Lock()  # a thread goes on when its caller is cancelled
        self._ending = threading.Event()
        self._beating: threading.Thread | None = None
        self.lost: Fenced | None = None

    async def take(self, on_loss: Callable[[Fenced], None]) -> None:
        """Get the lease and start the heartbeat. Call `release` even if this fails."""
        try:
            await self._contend()
            for check in (self._check_conditions, self._check_clock, self._check_database):
                await asyncio.to_thread(check)
        except _FAILURES as error:
            trouble = self._bucket.explain(error)
        else:
            # The heartbeat has a thread, so that a busy event loop is not taken for a dead process.
            arguments = (asyncio.get_running_loop(), on_loss)
            self._beating = threading.Thread(None, self._beat, "ripresa-lease", arguments)
            self._beating.daemon = True
            return self._beating.start()
        raise trouble

    def note_database(self) -> None:
        self._mine.has_database = True

    @property
    def is_sure(self) -> bool:
        """Whether it is too soon for anyone to have taken over."""
        return uptime() < self._good_until

    async def confirm(self) -> None:
        """Wait for a heartbeat to succeed. After a pause or an outage, the lease may be lost."""
        deadline = uptime() + REQUEST_SECONDS
        while not self.is_sure:
            if self.lost or self._trouble or uptime() > deadline:
                trouble = self.lost or self._trouble or self._bucket.unreachable()
                raise type(trouble)(*trouble.args)
            await asyncio.sleep(0.01)

    async def release(self) -> None:
        self._ending.set()
        await asyncio.to_thread(self._release)

    async def _contend(self) -> None:
        first, looks = None, 0
        while True:
            marker, etag = await asyncio.to_thread(self._read_or_begin)
            if marker.holder is not None and not marker.holder.is_known_dead():
                first = first or etag
                if etag != first:
                    raise self._in_use(marker.holder)
                # Count reads, not seconds: while our requests hang, the holder's may hang too.
                if (looks := looks + 1) <= _LOOKS:
                    await asyncio.sleep(TAKEOVER_SECONDS / _LOOKS)
                    continue
                # A marker that names this process was left when an outage stopped us releasing it.
                if not self._may_take_over and marker.holder != self._mine.holder:
                    raise self._silent(marker.holder)
            self._etag, self._mine.has_database = etag, marker.has_database
            self._may_hold = True
            if await asyncio.to_thread(self._wins):
                return
            self._may_hold = False
            await asyncio.sleep(_RETRY_SECONDS)

    def _wins(self) -> bool:
        try:
            return self._write() is self._mine
        except BaseError:  # rivals' writes can queue in the object store until one times out
            marker, etag = self._read_or_begin()
            if etag == self._etag or marker.token == self._mine.token:
                raise
            return False

    def _read_or_begin(self) -> tuple[_Marker, str | None]:
        with suppress(FileNotFoundError):
            return self._read()
        if not self._has_objects():
            return _Marker(STORE_FORMAT), None
        with suppress(FileNotFoundError):  # a rival may just have begun
            return self._read()
        raise self._not_ours()

    def _read(self) -> tuple[_Marker, str | None]:
        found = self._objects.get(MARKER)
        etag, data = found.meta["e_tag"], bytes(found.bytes())
        try:
            format = msgspec.json.decode(data, type=_Format).ripresa_store_format
            if 1 <= format <= STORE_FORMAT:
                return msgspec.json.decode(data, type=_Marker), etag
        except msgspec.DecodeError:
            raise self._not_ours() from None
        raise StoreError(
            f"{self._bucket.url} has store format {format}, and this Ripresa reads format"
            f" {STORE_FORMAT}; upgrade Ripresa"
        )

    def _write(self) -> _Marker:
        """Take or keep the lease, unless another has written. Return the current marker."""
        with self._writing:
            began = uptime()
            self._mine.beat += 1
            try:
                self._etag = self._put(self._mine, self._etag)
            except (AlreadyExistsError, PreconditionError):
                marker, etag = self._read()
                if marker.token != self._mine.token:
                    return marker
                # A write of ours landed, this one or an earlier, and its answer was lost.
                self._etag = etag if marker == self._mine else self._put(self._mine, etag)
            self._good_until = began + TAKEOVER_SECONDS
            return self._mine

    def _put(self, marker: _Marker, over: str | None) -> str | None:
        mode: PutMode = "create" if over is None else {"e_tag": over}
        return self._objects.put(MARKER, msgspec.json.encode(marker), mode=mode)["e_tag"]

    def _check_conditions(self) -> None:
        """Refuse an object store that ignores conditional puts, on which fencing depends."""
        for wrong in (None, f'"{"0" * 32}"'):
            with suppress(AlreadyExistsError, PreconditionError):
                self._put(_Marker(STORE_FORMAT), wrong)
                raise StoreError(
                    f"cannot use the store {self._bucket.url}: the object store ignores"
                    " conditional puts (If-None-Match, If-Match), so two writers could corrupt it"
                )

    def _check_clock(self) -> None:
        """Compare the local clock with the time that the object store gave our latest write."""
        written = self._objects.head(MARKER)["last_modified"].timestamp()
        since = uptime() - (self._good_until - TAKEOVER_SECONDS)
        if (ahead := time.time() - since - written) > MOST_AHEAD_SECONDS:
            raise StoreError(
                f"cannot use the store {self._bucket.url}: this machine's clock is {ahead:.0f} s"
                " ahead of the object store's; correct the one that is wrong"
            )

    def _check_database(self) -> None:
        """Refuse a store that has lost its manifest, since SlateDB would start an empty one."""
        if self._mine.has_database and not self._has_objects(f"{DATABASE}/manifest"):
            raise StoreError(
                f"the store {self._bucket.url} is incomplete: {DATABASE}/manifest is missing;"
                " finish copying it, or restore it from a backup"
            )

    def _has_objects(self, folder: str | None = None) -> bool:
        listed = next(iter(self._objects.list(folder, chunk_size=2)), [])
        return any(each["path"] for each in listed)  # ignores a folder's placeholder object

    def _beat(self, loop: asyncio.AbstractEventLoop, on_loss: Callable[[Fenced], None]) -> None:
        while not self._ending.wait(_RETRY_SECONDS if self._trouble else BEAT_SECONDS):
            if loop.is_closed():  # the store was never closed, and nothing can use it now
                return self._let_go()
            try:
                marker = self._write()
            except (*_FAILURES, StoreError) as error:
                self._trouble = self._bucket.explain(error)
                continue
            self._trouble = None
            if marker is not self._mine:
                self._good_until = 0.0
                rival = marker.holder or "another process"
                self.lost = Fenced(f"{rival} has taken over the store {self._bucket.url}")
                loop.call_soon_threadsafe(on_loss, self.lost)
                return None
        return None

    def _release(self) -> None:
        if self._beating is not None:
            self._beating.join()
        if self._may_hold:  # a loser's write would only hold up the winner's
            self._let_go()

    def _let_go(self) -> None:
        self._good_until = 0.0
        if self.lost is None:
            self._mine.holder = None
            with suppress(*_FAILURES, StoreError):  # if this fails, the lease just expires
                self._write()

    def _in_use(self, holder: Process) -> Refused:
        return Refused(
            f"the store {self._bucket.url} is in use by {holder}, and only one process can have"
            " it open: run `ripresa serve` there, and reach it with --server URL"
        )

    def _silent(self, holder: Process) -> Refused:
        return Refused(
            f"the store {self._bucket.url} is held by {holder}, which is silent but may only be"
            " paused: reach it with --server URL, or if it is gone, take over with"
            " `ripresa serve` or `ripresa worker`"
        )

    def _not_ours(self) -> StoreError:
        return StoreError(
            f"{self._bucket.url} is not a Ripresa store: it holds other objects;"
            " give a prefix that is empty"
        )

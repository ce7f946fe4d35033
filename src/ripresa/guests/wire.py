"""What passes between the host, a fork server and a guest process.

On a guest's pipe, a frame is a length and a msgpack array of messages. The host sends a `Setup` and
then `Order`s. The guest sends its host API version, once it is confined, and then `Reply`s.
"""

import mmap
import struct
from enum import IntEnum

import msgspec
from msgspec import Struct

from ripresa.protocol.hostapi import Command, Feed, Raise, Reaction, Return
from ripresa.protocol.limits import MIB, Limits

LENGTH = struct.Struct(">Q")
_FRAME_HEAD = struct.Struct(">QBI")  # the length, then msgpack's head for an array
_ARRAY_32 = 0xDD

# A feed, a reaction or a frame ends with the item that takes it past this size.
BATCH_BYTES = 4 * MIB

EXIT_ERROR = 70
EXIT_OUT_OF_MEMORY = 71

# To a fork server: a guest's id. With a pipe and a progress page it means fork; alone, kill.
REQUEST = struct.Struct("=q")
# From a fork server: `News`, a guest's id, and a number.
REPORT = struct.Struct("=qqq")

_ENDINGS = (Return, Raise)

encode = msgspec.msgpack.Encoder().encode


class News(IntEnum):
    READY = 0
    FORKED = 1  # with the pid
    NOT_FORKED = 2  # with the errno
    EXITED = 3  # with the exit code, or minus the signal


class Setup(Struct, array_like=True):
    version: int
    code: bytes
    limits: Limits
    sandbox: bool


class Order(Struct, array_like=True, gc=False):
    run: int  # from 1; never used twice in a process
    feed: Feed | None  # None closes the run, and gets no reply


class Reply(Struct, array_like=True, gc=False):
    run: int
    reaction: Reaction


def ends_run(commands: list[Command]) -> bool:
    return bool(commands) and type(commands[-1]) in _ENDINGS


class Batch:
    """The messages of the next frame."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self.size = 0

    def add(self, message: object) -> None:
        part = encode(message)
        self._parts.append(part)
        self.size += len(part)

    def take_frame(self) -> bytes:
        length = _FRAME_HEAD.size - LENGTH.size + self.size
        frame = b"".join([_FRAME_HEAD.pack(length, _ARRAY_32, len(self._parts)), *self._parts])
        self._parts.clear()
        self.size = 0
        return frame


# The cells of a progress page. The guest writes the first three.
TASKS = 0  # how many events and closes it has started
DOING = 1  # the run that it is feeding, or CLOSING, or NOTHING
ORDERS_DONE = 2
SKIP_THROUGH = 3  # the guest answers this many of its orders, counted from 1, without running them
LONE_ORDER = 4  # the count of the last order that was sent by itself, and is in the pipe
_CELLS_BYTES = 40

NOTHING = 0
CLOSING = -1  # or feeding a run that its engine has disowned


class Progress:
    """Memory shared with a guest, which tells what it is doing even when it hangs or has died."""

    BYTES = 1024

    def __init__(self, descriptor: int) -> None:
        self._page = mmap.mmap(descriptor, self.BYTES)
        self.cells = memoryview(self._page)[:_CELLS_BYTES].cast("q")

    def leave_last_words(self, text: str) -> None:
        self._page.seek(_CELLS_BYTES)
        self._page.write(text.encode(errors="replace")[: self.BYTES - _CELLS_BYTES])

    def last_words(self) -> str:
        text = self._page[_CELLS_BYTES:].rstrip(b"\0").decode(errors="replace")
        return "".join(char if char.isprintable() else " " for char in text)

    def close(self) -> None:
        self.cells.release()
        self._page.close()

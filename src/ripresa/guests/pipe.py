"""The host's end of a guest's pipe, which sends and receives frames without blocking the loop."""

import asyncio
import mmap
import select
import socket
from collections.abc import Callable
from functools import partial

from ripresa.guests import wire
from ripresa.guests.spinning import Spinner

_READ_BYTES = 1 << 18
# A quick guest replies within this time, even one that converts models.
_SPIN_SECONDS = 0.00025
# A batch is written as soon as it has this many messages, so that the guest can start work while
# the host is still producing the rest.
_WRITE_MESSAGES = 16


class Violation(Exception):
    """A guest sent something that the host API does not allow."""


class Pipe:
    def __init__(
        self,
        end: socket.socket,
        frame_bytes: int,
        on_frame: Callable[[bytearray], None],
        on_violation: Callable[[Violation], None],
        on_hangup: Callable[[], None],
    ) -> None:
        self.bytes_moved = 0
        self._socket = end
        self._frame_bytes = frame_bytes
        self._on_frame = on_frame
        self._on_violation = on_violation
        self._on_hangup = on_hangup
        self._loop = asyncio.get_running_loop()
        self._batch = wire.Batch()
        self._batched = 0
        self._unsent = bytearray()
        self._received = bytearray()
        # An anonymous mapping uses memory only for the pages that are touched, and returns them all
        # to the system when it is closed. A bytearray would do neither.
        self._scratch = memoryview(mmap.mmap(-1, _READ_BYTES, flags=mmap.MAP_PRIVATE))
        self._write_due = False
        self._awaits_room = False
        self._open = True
        self._spinner = Spinner(_SPIN_SECONDS)
        readable = select.poll()
        readable.register(end, select.POLLIN)
        self._has_input = partial(readable.poll, 0)
        end.setblocking(False)
        self._loop.add_reader(end, self.read)

    def send_now(self, message: object) -> None:
        """Send a message at once, without waiting for others to batch it with."""
        self._batch.add(message)
        self._write()

    def spin_for_reply(self) -> None:
        """Poll briefly for the reply, to save the cost of sleeping and being woken."""
        if self._open and self._spinner.wait(self._has_input):
            self.read()

    def send(self, message: object) -> None:
        """Queue a message.

        It is written with others, by the end of this round of the event loop.
        """
        self._batch.add(message)
        self._batched += 1
        if self._batched >= _WRITE_MESSAGES and not self._awaits_room:
            self._write()
            return
        if self._batch.size > wire.BATCH_BYTES:
            self.end_frame()
        if not self._write_due:
            self._write_due = True
            self._loop.call_soon(self._write)

    def end_frame(self) -> None:
        if self._batch.size:
            self._unsent += self._batch.take_frame()
            self._batched = 0

    def read(self) -> bool:
        """Deliver the frames that have arrived, and tell whether there may be more."""
        if not self._open:
            return False
        try:
            size = self._socket.recv_into(self._scratch)
        except BlockingIOError:
            return False
        except ConnectionError:
            size = 0
        if not size:
            self.close()
            self._on_hangup()
            return False
        self.bytes_moved += size
        self._received += self._scratch[:size]
        try:
            self._deliver()
        except Violation as violation:
            self._on_violation(violation)
        return True

    def close(self) -> None:
        if self._open:
            self._open = False
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            self._socket.close()
            self._unsent.clear()
            self._received.clear()
            self._scratch.release()

    def _deliver(self) -> None:
        received = self._received
        while len(received) >= wire.LENGTH.size:
            (length,) = wire.LENGTH.unpack_from(received)
            if length > self._frame_bytes:
                raise Violation(f"a frame of {length:,} bytes")
            end = wire.LENGTH.size + length
            if len(received) < end:
                return
            frame = received[wire.LENGTH.size : end]
            del received[:end]
            self._on_frame(frame)

    def _write(self) -> None:
        if not self._open:
            return
        self.end_frame()
        try:
            size = self._socket.send(self._unsent)
        except BlockingIOError:
            size = 0
        except ConnectionError:
            # The guest has hung up, which `read` will find out and report.
            size = len(self._unsent)
        self.bytes_moved += size
        del self._unsent[:size]
        self._write_due = bool(self._unsent)
        if self._write_due and not self._awaits_room:
            self._loop.add_writer(self._socket, self._write)
        elif self._awaits_room and not self._write_due:
            self._loop.remove_writer(self._socket)
        self._awaits_room = self._write_due

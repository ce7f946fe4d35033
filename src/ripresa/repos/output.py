"""Reading a command's output: without its secrets, within bounds, and as progress while it runs."""

import codecs
import os
import re
import select
import subprocess
import time
from collections.abc import Callable, Collection

_POLL_SECONDS = 0.02
_DRAIN_SECONDS = 2.0

# Each chunk of progress is a record in the store, so their size, rate and total are all bounded.
_CHUNK_SECONDS = 0.25
_CHUNK_BYTES = 8 << 10
_RECORD_BYTES = 100
MAX_PROGRESS_BYTES = 4 << 20


class Redactor:
    """Replaces secrets in a stream. It holds back an end only if a secret could begin with it."""

    def __init__(self, secrets: Collection[str]) -> None:
        # The longest comes first, since it may contain a shorter one.
        self._secrets = sorted({os.fsencode(each) for each in secrets}, key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def feed(self, data: bytes, *, final: bool = False) -> bytes:
        if not self._secrets:
            return data
        data = self._held + data
        start, pieces = 0, []
        safe = len(data) if final else self._first_unfinished(data, 0)
        for match in self._pattern.finditer(data):
            if match.start() >= safe:
                break
            pieces += [data[start : match.start()], b"[secret]"]
            start = match.end()
            if start > safe:
                safe = self._first_unfinished(data, start)
        self._held = data[safe:]
        return b"".join([*pieces, data[start:safe]])

    def _first_unfinished(self, data: bytes, start: int) -> int:
        """The first place from which the rest of `data` is only the beginning of a secret."""
        first = len(data)
        for secret in self._secrets:
            place = data.find(secret[:1], max(start, len(data) - len(secret) + 1), first)
            while place >= 0 and not secret.startswith(data[place:]):
                place = data.find(secret[:1], place + 1, first)
            first = first if place < 0 else place
        return first


class Excerpt:
    """The start and the end of a stream, within a limit on their total size."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._head = max_bytes // 4  # the end says more about a failure
        self._kept = bytearray()
        self.dropped = 0

    def add(self, data: bytes) -> None:
        self._kept += data
        if (excess := len(self._kept) - self._max_bytes) > 0:
            del self._kept[self._head : self._head + excess]
            self.dropped += excess

    def data(self) -> bytes:
        gap = f"\n[{self.dropped:,} bytes left out]\n".encode() if self.dropped else b""
        return bytes(self._kept[: self._head] + gap + self._kept[self._head :])


class _Stream:
    def __init__(self, name: str, secrets: Collection[str], max_bytes: int) -> None:
        self.name = name
        self.whole = Excerpt(max_bytes)
        self._redactor = Redactor(secrets)
        self._news = Excerpt(_CHUNK_BYTES)
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def add(self, data: bytes, *, final: bool = False) -> None:
        # It is shortened only after redaction, which would not recognise half of a secret.
        data = self._redactor.feed(data, final=final)
        self.whole.add(data)
        self._news.add(data)

    def take_news(self, *, final: bool) -> str:
        news, self._news = self._news, Excerpt(_CHUNK_BYTES)
        return self._decoder.decode(news.data(), final)


class Capture:
    """The standard output of a process, and its standard error if that has a pipe of its own."""

    def __init__(
        self,
        process: subprocess.Popen[bytes],
        max_bytes: int,
        secrets: Collection[str],
        progress: Callable[[object], None] | None,
    ) -> None:
        pipes = {"stdout": process.stdout, "stderr": process.stderr}
        self._streams = {
            pipe.fileno(): _Stream(name, secrets, max_bytes) for name, pipe in pipes.items() if pipe
        }
        self._open = len(self._streams)
        self._poll = select.poll()
        for pipe in self._streams:
            self._poll.register(pipe, select.POLLIN)
        self._progress = progress
        self._reported_at = time.monotonic()
        self._room = MAX_PROGRESS_BYTES

    @property
    def excerpts(self) -> list[Excerpt]:
        return [stream.whole for stream in self._streams.values()]

    def read(self) -> None:
        for pipe, _ in self._poll.poll(_POLL_SECONDS * 1000):
            if data := os.read(pipe, 1 << 16):
                self._streams[pipe].add(data)
            else:
                self._poll.unregister(pipe)
                self._open -= 1
        if time.monotonic() - self._reported_at >= _CHUNK_SECONDS:
            self._report(final=False)

    def drain(self) -> None:
        """Read the remaining output. The pipes close once every process that has them has died."""
        deadline = time.monotonic() + _DRAIN_SECONDS
        is_late = False
        # It reads once more after the deadline, which this process may have spent without running.
        while self._open and not is_late:
            is_late = time.monotonic() >= deadline
            self.read()
        for stream in self._streams.values():
            stream.add(b"", final=True)
        self._report(final=True)

    def _report(self, *, final: bool) -> None:
        self._reported_at = time.monotonic()
        for stream in self._streams.values():
            if self._progress and self._room > 0 and (text := stream.take_news(final=final)):
                self._room -= len(text.encode()) + _RECORD_BYTES
                ending = "" if self._room > 0 else "\n[the rest is not streamed]\n"
                self._progress({"text": text + ending, "stream": stream.name})

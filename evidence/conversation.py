"""A long conversation, through compactions and SIGKILLs, with the cost of a turn along the way.

It is held twice: as one task with many tool turns, and as many tasks of one session. Turn n brings
page n, of 1 KB. The scripted model keeps nothing between requests, and checks that each request
accounts for every page so far exactly once, in its summary or as it was.
"""

import argparse
import json
import os
import random
import re
import signal
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import closing
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path

from ripresa import App, Runtime

FILLER = "word " * 200
PROGRAMS = {
    "task": """
def run(ctx):
    return ctx.agent(role="reader", prompt="Read on.")["output"]
""",
    "session": f"""
def run(ctx):
    for n in range(ctx.params["turns"] + 1):
        task = ctx.agent(role="reader", prompt=f"<page {{n}}> {FILLER}", session="s")
    return task["output"]
""",
}


@dataclass
class Sample:
    """Taken when a turn's request first arrives."""

    host: int
    seconds: float
    cpu_seconds: float
    request_bytes: int


@dataclass
class Stretch:
    """The means for a turn, over some of the turns. Summaries count, and restarts do not."""

    first: int
    last: int
    milliseconds: float
    cpu_milliseconds: float
    request_bytes: float
    stored_bytes: float


class Model(HTTPServer):
    """Speaks OpenAI's chat completions, and kills the host now and then."""

    def __init__(self, shape, store, turns, stretch, kill_every):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.shape, self.store, self.turns = shape, store, turns
        self.stretch, self.kill_every = stretch, kill_every
        self.host = None
        self.samples, self.sizes, self.faults = [], [], []
        self.summaries, self.requests, self.kills = set(), 0, 0
        self._random = random.Random(0)

    def reply_to(self, body):
        self.requests += 1
        messages, text = json.loads(body)["messages"], body.decode()
        pages = [n for upto in re.findall(r"<pages to (\d+)>", text) for n in range(int(upto) + 1)]
        verbatim = [int(n) for n in re.findall(r"<page (\d+)>", text)]
        # The prompt of a reply that stays is also in the summary.
        pages += verbatim[self.shape == "session" and pages[-1:] == verbatim[:1] :]
        if pages != list(range(len(pages))):
            self.faults.append(f"a request had the pages {pages}")
        if messages[0]["role"] == "system":
            if len(pages) not in self.summaries and len(self.summaries) % 3 == 0:
                self._kill_soon()
            self.summaries.add(len(pages))
            return {"content": f"<pages to {len(pages) - 1}>"}
        turn = len(pages) - (self.shape == "session")
        if turn == len(self.samples):
            self._take_sample(turn, len(body))
        elif turn != len(self.samples) - 1:
            self.faults.append(f"turn {turn} was asked for after turn {len(self.samples) - 1}")
        if turn == self.turns or self.shape == "session":
            return {"content": f"Read {turn}."}
        call = {"name": "page", "arguments": json.dumps({"number": turn})}
        return {
            "tool_calls": [{"index": 0, "id": f"c{turn}", "type": "function", "function": call}]
        }

    def stretches(self):
        for number, (before, after) in enumerate(pairwise(self.sizes)):
            first = number * self.stretch
            samples = self.samples[first : first + self.stretch + 1]
            pairs = [(a, b) for a, b in pairwise(samples) if a.host == b.host]
            yield Stretch(
                first + 1,
                first + self.stretch,
                sum(b.seconds - a.seconds for a, b in pairs) / len(pairs) * 1e3,
                sum(b.cpu_seconds - a.cpu_seconds for a, b in pairs) / len(pairs) * 1e3,
                sum(each.request_bytes for each in samples) / len(samples),
                (after - before) / self.stretch,
            )

    def _take_sample(self, turn, size):
        pid = self.host.pid
        ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        cpu_seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
        self.samples.append(Sample(pid, time.perf_counter(), cpu_seconds, size))
        if turn % self.stretch == 0:
            with closing(sqlite3.connect(self.store, timeout=60)) as db:
                self.sizes.append(db.execute("SELECT sum(length(entry)) FROM log").fetchone()[0])
        if turn and turn % self.kill_every == 0:
            self._kill_soon()

    def _kill_soon(self):
        """At a moment that may fall before the reply, in its commit, or in what follows."""
        threading.Timer(self._random.uniform(0, 0.04), self.host.kill).start()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        length = int(self.headers["content-length"])
        try:
            if len(body := self.rfile.read(length)) < length:
                return
            delta = self.server.reply_to(body)
            finish = "tool_calls" if "tool_calls" in delta else "stop"
            chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
            chunk["choices"] = [{"index": 0, "delta": delta, "finish_reason": finish}]
            self.send_response(200)
            self.send_header("content-type", "text/event-stream")
            self.end_headers()
            self.wfile.write(f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode())
        except (ConnectionError, FileNotFoundError, ProcessLookupError):  # The host was killed.
            pass

    def log_message(self, *_):
        pass


def converse(shape, folder, *, turns, window, stretch, kill_every):
    """Gives the model, with what it has measured. Raises `AssertionError` if anything was amiss."""
    program, store = folder / f"{shape}.py", folder / f"{shape}.db"
    program.write_text(PROGRAMS[shape])
    with Model(shape, store, turns, stretch, kill_every) as model:
        threading.Thread(target=model.serve_forever, args=(0.01,), daemon=True).start()
        given = [
            str(program),
            str(store),
            f"http://127.0.0.1:{model.server_port}/v1",
            turns,
            window,
        ]
        command = [sys.executable, "-m", "evidence.conversation", "--host", json.dumps(given)]
        try:
            while True:
                model.host = subprocess.Popen(command, cwd=Path(__file__).parents[1])
                if model.host.wait() != -signal.SIGKILL:
                    break
                model.kills += 1
        finally:
            model.host.kill()
            model.shutdown()
    assert model.host.returncode == 0 and not model.faults, model.faults
    assert len(model.samples) == turns + 1
    repeated = model.requests - len(model.samples) - len(model.summaries)
    assert repeated <= model.kills, f"{repeated} requests were repeated in {model.kills} kills"
    return model


def _host(program, store, url, turns, window):
    app = App()

    @app.capability("page")
    async def page(number: int) -> str:
        return f"<page {number}> {FILLER}"

    app.role(
        "reader",
        model="openai-chat:scripted",
        base_url=url,
        tools=["page"],
        context_window=window,
        max_turns=turns + 1,
    )
    with Runtime(app, store) as rt:
        result = rt.start(Path(program), {"turns": turns}, id="long").result()
    assert result == f"Read {turns}.", result


def main(options):
    titles = {"task": "One task", "session": "The tasks of one session"}
    for shape in [options.only] if options.only else titles:
        with tempfile.TemporaryDirectory() as folder:
            sizes = {"turns": options.turns, "window": options.window}
            stretch = max(options.turns // 10, 10)
            model = converse(shape, Path(folder), **sizes, stretch=stretch, kill_every=71)
        print(f"\n{titles[shape]}: {len(model.summaries)} compactions, {model.kills} kills.\n")
        print("| Turns | ms a turn | Host's CPU ms a turn | KB a request | Bytes stored a turn |")
        print("|---|---|---|---|---|")
        for each in model.stretches():
            print(
                f"| {each.first} to {each.last} | {each.milliseconds:.1f} |"
                f" {each.cpu_milliseconds:.1f} | {each.request_bytes / 1e3:.0f} |"
                f" {each.stored_bytes:,.0f} |",
                flush=True,
            )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m evidence.conversation", description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    parser.add_argument("--window", type=int, default=16_000, help="the model's, in tokens")
    parser.add_argument("--only", choices=list(PROGRAMS))
    parser.add_argument("--host", type=json.loads, help=argparse.SUPPRESS)
    options = parser.parse_args()
    _host(*options.host) if options.host else main(options)

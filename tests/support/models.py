"""A model's API on loopback, which gives the replies that a test has scripted.

    server.script = [calls(("work", {"name": "a"})), says("done")]

It speaks OpenAI's chat completions and responses, and Anthropic's messages, to the real client.

`AgentWorld` has roles that use it, and a git repo. Run as a module, this kills hosts of one.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from itertools import count
from pathlib import Path

from support.repos import GitRepo
from support.runs import World

from ripresa.worker.attempt import Attempt

TOKENS_IN, TOKENS_OUT = 10, 5
_ids = count()


@dataclass
class Reply:
    pieces: tuple = ()
    tool_calls: tuple = ()
    finish: str | None = None
    status: int = 200
    headers: dict = field(default_factory=dict)
    drop: str | None = None  # after the text: "abruptly", or "quietly" as if the body were whole
    thought: str = ""  # in a chat stream
    usage: dict | None = None  # of a chat stream; if it is empty, none is reported
    cached: tuple = (0, 0)  # more tokens in Anthropic's usage: read from the cache, written to it
    refusal: str = ""
    message: dict = field(default_factory=dict)  # more fields of Anthropic's message
    gate: threading.Event | None = None  # held until this is set


def says(*pieces, **options):
    return Reply(pieces, **options)


def calls(*tool_calls, **options):
    """Each is a name, and its arguments as a value or as raw text."""
    texts = [(name, a if isinstance(a, str) else json.dumps(a)) for name, a in tool_calls]
    return Reply(tool_calls=texts, **options)


def fails(status, message="no", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Reply((message,), status=status, headers=headers)


@dataclass
class Request:
    body: dict
    headers: dict
    at: float

    @property
    def said(self):
        return [(each["role"], each.get("content")) for each in self.body["messages"]]

    @property
    def results(self):
        return [text for role, text in self.said if role == "tool"]

    @property
    def tools(self):
        return {each["function"]["name"]: each["function"] for each in self.body.get("tools", ())}


class ModelServer(ThreadingHTTPServer):
    """`script` is a list of replies, or a function from a request to one."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = []
        self.requests = []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def reply_to(self, request):
        self.requests.append(request)
        if callable(self.script):
            return self.script(request)
        return self.script.pop(0) if self.script else fails(400, "the script has run out")

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        reply = self.server.reply_to(Request(body, headers, time.time()))
        if reply.gate:
            reply.gate.wait(30)
        if reply.status == 200:
            api = self.path.partition("?")[0].rpartition("/")[2]
            events = {"completions": _chat, "responses": _responses, "messages": _messages}[api]
            kind, data = "text/event-stream", "".join(events(reply)).encode()
        else:
            error = {"error": {"message": reply.pieces[0]}}
            kind, data = "application/json", json.dumps(error).encode()
        length = len(data) + (reply.drop == "abruptly")
        self.send_response(reply.status)
        for name, value in {
            "content-type": kind,
            "content-length": length,
            **reply.headers,
        }.items():
            self.send_header(name, str(value))
        try:
            self.end_headers()
            self.wfile.write(data)
        except ConnectionError:  # the test has killed the client
            pass

    def log_message(self, *_):
        pass


def _chat(reply):
    def chunk(delta, finish=None, **more):
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        return f"data: {json.dumps({**head, 'choices': choices, **more})}\n\n"

    if reply.refusal:
        yield chunk({"refusal": reply.refusal})
    if reply.thought:
        yield chunk({"reasoning_content": reply.thought})
    for piece in reply.pieces:
        yield chunk({"content": piece})
    if reply.drop:
        return
    for index, (name, text) in enumerate(reply.tool_calls):
        head = {"index": index, "id": f"call{next(_ids)}", "type": "function"}
        yield chunk({"tool_calls": [{**head, "function": {"name": name, "arguments": text[:3]}}]})
        yield chunk({"tool_calls": [{"index": index, "function": {"arguments": text[3:]}}]})
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": 15}
    if reply.usage is not None:
        usage = {**reply.usage, "total_tokens": 0} if reply.usage else None
    yield chunk({}, reply.finish or ("tool_calls" if reply.tool_calls else "stop"), usage=usage)
    yield "data: [DONE]\n\n"


def _event(type, **fields):
    return f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n"


def _responses(reply):
    head = {"id": "r", "object": "response", "created_at": 1, "model": "scripted", "output": []}
    yield _event("response.created", response={**head, "status": "in_progress"})
    for piece in reply.pieces:
        yield _event("response.output_text.delta", item_id="m", content_index=0, delta=piece)
    for index, (name, text) in enumerate(reply.tool_calls):
        ids = {"id": f"item{next(_ids)}", "call_id": f"call{next(_ids)}"}
        item = {"type": "function_call", "name": name, "arguments": text, **ids}
        yield _event("response.output_item.added", output_index=index, item=item)
    if not reply.drop:
        usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": 15}
        end = {**head, "status": "completed", "usage": usage}
        if reply.finish in ("failed", "cancelled", "incomplete"):
            end["status"] = reply.finish
        elif reply.finish:
            end |= {"status": "incomplete", "incomplete_details": {"reason": reply.finish}}
        yield _event(f"response.{end['status'].replace('cancelled', 'completed')}", response=end)


def _messages(reply):
    """Each reply starts with a signed thought."""
    thought = {"type": "thinking", "thinking": "", "signature": ""}
    thinking = {"type": "thinking_delta", "thinking": "hm"}
    blocks = [(thought, [thinking, {"type": "signature_delta", "signature": "signed"}])]
    if reply.pieces:
        deltas = [{"type": "text_delta", "text": piece} for piece in reply.pieces]
        blocks.append(({"type": "text", "text": ""}, deltas))
    for name, text in reply.tool_calls:
        block = {"type": "tool_use", "id": f"call{next(_ids)}", "name": name, "input": {}}
        blocks.append((block, [{"type": "input_json_delta", "partial_json": text}]))

    head = {"id": "m", "type": "message", "role": "assistant", "model": "scripted", "content": []}
    head |= reply.message
    usage = {"input_tokens": TOKENS_IN, "output_tokens": 0}
    usage["cache_read_input_tokens"], usage["cache_creation_input_tokens"] = reply.cached
    yield _event("message_start", message={**head, "usage": usage})
    for index, (block, deltas) in enumerate(blocks):
        yield _event("content_block_start", index=index, content_block=block)
        yield from (_event("content_block_delta", index=index, delta=each) for each in deltas)
        yield _event("content_block_stop", index=index)
    if not reply.drop:
        delta = {"stop_reason": reply.finish or ("tool_use" if reply.tool_calls else "end_turn")}
        if reply.refusal:
            why = {"type": "refusal", "explanation": reply.refusal}
            delta = {"stop_reason": "refusal", "stop_details": why}
        yield _event("message_delta", delta=delta, usage={"output_tokens": TOKENS_OUT})
        yield _event("message_stop")


class AgentWorld(World):
    """Its roles use the model at `url`, and its agents the branch `b` of the repo `shop`."""

    def __init__(self, folder, url=None):
        super().__init__(folder)
        self.url = url
        self.roles = {}
        self.shop = GitRepo(folder)

    def role(self, name, **settings):
        if not settings.keys() & {"command", "agent"} and self.url:
            settings = {"model": "openai-chat:scripted", "base_url": f"{self.url}/v1", **settings}
        self.roles[name] = settings
        self.app.role(name, **settings)

    def repo(self, files=None, **settings):
        """Gives the base's commit."""
        self.app.repo("shop", self.shop.path, **settings)
        return self.shop.create({"NOTES.md": "notes\n", **(files or {})}).tip()

    def commits(self, branch="b"):
        return self.shop.git("rev-list", f"main..{branch}").split()

    def file(self, path, branch="b"):
        """Byte for byte."""
        return subprocess.check_output(["git", "show", f"{branch}:{path}"], cwd=self.shop.path)

    def changes(self, branch="b"):
        return self.shop.git("diff", "--name-status", f"main...{branch}").splitlines()

    def stored_bytes(self):
        tables = [name for (name,) in self.sql("SELECT name FROM sqlite_schema WHERE type='table'")]
        cells = [
            cell for name in tables for row in self.sql(f"SELECT * FROM {name}") for cell in row
        ]
        return b"".join(each if isinstance(each, bytes) else str(each).encode() for each in cells)

    def kill_at_every_stage(self, program):
        """Drive the run "run" to its end, killing its host before and after each effect."""
        arguments = [self.folder, program, json.dumps(self.roles)]
        command = [sys.executable, "-m", "support.models", *arguments]
        subprocess.run(command, cwd=Path(__file__).parents[1], check=True, timeout=150)
        return [line.split()[:2] for line in (self.folder / "kills").read_text().splitlines()]


def _host_until_killed(world, program):
    def die_once(moment, effect):
        stage = f"{moment} {effect.name} {effect.ticket.idempotency_key}\n"
        with open(world.folder / "kills", "a+") as kills:
            kills.seek(0)
            if stage not in kills.readlines():
                print(stage, end="", file=kills, flush=True)
                os.kill(os.getpid(), signal.SIGKILL)

    def dying(method, moment):
        return lambda attempt, given: die_once(moment, attempt.effect) or method(attempt, given)

    Attempt.start = dying(Attempt.start, "before")
    Attempt._end = dying(Attempt._end, "after")
    with world.open() as rt:
        rt.start(program, id="run").wait()


def _main(folder, program, roles):
    world = AgentWorld(Path(folder))
    world.app.repo("shop", world.shop.path, checks=[])
    for name, settings in json.loads(roles).items():
        world.role(name, **settings)
        if "model" in settings:  # once, so that each host is only a fork
            import_module("ripresa.agents.runner")
    while host := os.fork():
        if (code := os.waitstatus_to_exitcode(os.waitpid(host, 0)[1])) != -signal.SIGKILL:
            sys.exit(code)
    _host_until_killed(world, Path(program))


if __name__ == "__main__":
    _main(*sys.argv[1:])

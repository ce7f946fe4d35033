"""An MCP server of the handshake era that uses no SDK, so that it can misbehave.

`Web` serves it on loopback. As a script it serves stdio, and with the argument `old` it crashes as
servers on `mcp` 1.2 to 1.9 do: at a method that it does not know, and at a cancellation.
"""

import json
import os
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

ANY = {"type": "object"}
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}}
PAGES = {
    None: {"tools": [{"name": "give", "inputSchema": ANY}], "nextCursor": "2"},
    "2": {
        "tools": [
            {"name": "broken", "inputSchema": {"type": "string"}},
            {"name": "count", "inputSchema": ANY, "outputSchema": COUNT},
            *({"name": name, "inputSchema": ANY} for name in ("pid", "hang")),
        ]
    },
}


def answer(request, pages=PAGES):
    """The tools `give` and `count` have their arguments as their result."""
    params = request.get("params", {})
    match request["method"], params.get("name"):
        case "initialize", _:
            about = {"name": "plain", "version": "1"}
            result = {"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about}
        case "ping", _:
            result = {}
        case "tools/list", _:
            result = pages[params.get("cursor")]
        case "tools/call", "pid":
            result = {"content": [], "structuredContent": {"pid": os.getpid()}}
        case "tools/call", _:
            result = {"content": [], **params["arguments"]}
        case _:
            return error(-32601, "no such method", request["id"])
    return {"jsonrpc": "2.0", "id": request["id"], "result": result}


def error(code, message, id=None):
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": message}}


class Web(ThreadingHTTPServer):
    """`script` has, by method, the next responses: a status, headers and a body, or a function."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.script, self.pages, self.seen = {}, PAGES, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.seen.append(request["method"])
        script = self.server.script.get(request["method"])
        scripted = script.pop(0) if script else None
        if response := scripted() if callable(scripted) else scripted:
            self.respond(*response)
        elif "id" in request:
            session = {"mcp-session-id": self.server.seen.count("initialize")}
            self.respond(200, session, answer(request, self.server.pages))
        else:
            self.respond(202)

    def do_GET(self):
        self.respond(405)

    do_DELETE = do_GET

    def respond(self, status, headers=(), body=""):
        kind = "text/plain" if isinstance(body, str) else "application/json"
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        given = {"content-type": kind, "content-length": len(data), **dict(headers)}
        for name, value in given.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def serve_stdio(is_old):
    for line in sys.stdin:
        request = json.loads(line)
        params = request.get("params", {})
        if is_old and request["method"] in ("server/discover", "notifications/cancelled"):
            if "id" not in request:  # At the probe too a real one waits, which costs ten seconds.
                sys.stdin.readline()
            return
        if params.get("name") == "hang":
            with Path("hanging").open("a") as file:
                file.write("x")
        elif "id" in request:
            print(params.get("arguments", {}).get("print", ""), end="")
            print(json.dumps(answer(request)), flush=True)


if __name__ == "__main__":
    serve_stdio(sys.argv[1:] == ["old"])

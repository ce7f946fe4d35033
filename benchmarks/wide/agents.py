"""An agent's cost against the length of its conversation."""

import json
from contextlib import asynccontextmanager

from aiohttp import web

from benchmarks.wide.common import python, stored_bytes, timed
from ripresa import App, Runtime

PROGRAM = "def run(ctx):\n    return ctx.agent(role='reader', prompt='Read on.')['output']\n"


class Model:
    """Speaks OpenAI's chat completions. It asks for a page at each turn but the last."""

    def __init__(self):
        self.turns_left = 0
        self.received = 0  # bytes

    async def complete(self, request):
        body = await request.read()
        self.received += len(body)
        self.turns_left -= 1
        call = {"index": 0, "id": f"call{self.turns_left}", "type": "function"}
        call["function"] = {"name": "page", "arguments": json.dumps({"number": self.turns_left})}
        delta, finish = {"tool_calls": [call]}, "tool_calls"
        if not self.turns_left:
            delta, finish = {"content": "The end."}, "stop"
        chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "scripted"}
        chunk["usage"] = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
        if b'"stream":true' not in body:
            choice = {
                "index": 0,
                "message": {"role": "assistant", **delta},
                "finish_reason": finish,
            }
            return web.json_response(chunk | {"object": "chat.completion", "choices": [choice]})
        chunk["choices"] = [{"index": 0, "delta": delta, "finish_reason": finish}]
        events = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
        return web.Response(text=events, content_type="text/event-stream")

    @asynccontextmanager
    async def serving(self):
        server = web.Application(client_max_size=16 << 20)
        server.router.add_post("/v1/chat/completions", self.complete)
        runner = web.AppRunner(server)
        await runner.setup()
        try:
            await web.TCPSite(runner, "127.0.0.1", 0).start()
            yield f"http://127.0.0.1:{runner.addresses[0][1]}/v1"
        finally:
            await runner.cleanup()


async def agent(folder):
    """Each request carries the whole conversation, so the job itself grows as its square."""
    app, model, program = App(), Model(), python(PROGRAM)

    @app.capability("page")
    async def page(number: int) -> str:
        return f"{number} " + "word " * 200

    async def converse(turns):
        model.turns_left, model.received = turns, 0
        async with Runtime(app, folder / f"{turns}.db") as rt:
            await rt.run(python("def run(ctx):\n    pass\n"))  # so that guests have booted
            return await timed(rt.run(program), "The end.")

    async with model.serving() as url:
        app.role(
            "reader", model="openai-chat:scripted", base_url=url, tools=["page"], max_turns=500
        )
        await converse(2)  # imports the client
        for turns in (50, 500):
            seconds = await converse(turns)
            stored = stored_bytes(folder / f"{turns}.db")
            yield (
                f"agent loop of {turns} turns of 1 KB",
                f"{seconds / turns * 1e3:.1f} ms and {stored / turns:,.0f} bytes a turn;"
                f" {model.received / turns / 1e3:.0f} KB a request",
            )

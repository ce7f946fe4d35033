"""The form in which a model gets an MCP tool's images."""

from contextlib import closing

import pytest
from mcp.types import CallToolResult
from support.mcp_plain import Web
from support.models import calls, says

from ripresa.agents.mcp_results import for_model, for_program

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAQAAAC1HAwCAAAAC0lEQVR42mNkYAAAAAYAAjCB0C8AAAAASUVORK5CYII="
IMAGE = {"type": "image", "data": PNG, "mimeType": "image/png"}
NOTE = {"type": "resource", "resource": {"uri": "file:///a.txt", "text": "a note"}}


def text(words):
    return {"type": "text", "text": words}


def embedded(kind):
    return {"type": "resource", "resource": {"uri": "file:///a", "mimeType": kind, "blob": PNG}}


@pytest.mark.parametrize(
    ("content", "structured", "shown"),
    [
        ([text("a"), IMAGE, NOTE], None, [text("a"), IMAGE, NOTE]),
        ([{**IMAGE, "annotations": {"priority": 1}}], None, [IMAGE]),
        ([embedded("image/png")], None, [text("file:///a:"), IMAGE]),
        ([embedded("font/ttf")], None, [text("[file:///a: font/ttf, which cannot be shown]")]),
        (
            [{"type": "audio", "data": PNG, "mimeType": "audio/wav"}],
            None,
            [text("[audio: audio/wav, which cannot be shown]")],
        ),
        ([IMAGE], {"città": 1}, [text('{"città": 1}'), IMAGE]),
        ([text('{"n":1}'), IMAGE], {"n": 1}, [text('{"n":1}'), IMAGE]),
        ([IMAGE], {"png": PNG}, [text('{"png": "[binary data]"}'), IMAGE]),
        ([text("one")], {"n": 1}, {"n": 1}),
    ],
)
def test_a_model_gets_image_blocks_and_a_program_what_was_sent(content, structured, shown):
    result = CallToolResult.model_validate({"content": content, "structuredContent": structured})
    assert for_model(result) == shown
    assert for_program(result) == (structured or content)


def test_only_an_agents_call_gets_the_image_beside_structured_content(world, model):
    given = {"content": [IMAGE], "structuredContent": {"n": 1}}
    model.script = [calls(("web_count", given)), says("seen")]
    body = f"""
        ctx.agent({{"role": "looker", "prompt": "Look."}})
        return ctx.call("web.count", {given!r})
    """
    with closing(Web()) as web, closing(world.app):
        world.app.mcp("web", url=web.url)
        world.role("looker", tools=["web.count"])
        with world.open() as rt:
            assert rt.run(world.program("python", body)) == {"n": 1}
    shown = model.requests[1].body["messages"][-1]["content"]
    assert {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}} in shown

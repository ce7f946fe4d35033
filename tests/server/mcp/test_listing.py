"""What `discover` shows of an app, and how it shortens a long list."""

from dataclasses import dataclass, field
from typing import Literal, NotRequired

import pytest
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from ripresa import App
from ripresa.server.mcp.exposure import Exposure, Offer
from ripresa.server.mcp.listing import as_schemas, as_signatures


class Page(TypedDict):
    next: NotRequired[str]
    size: int


@dataclass
class Line:
    page: Page
    tags: list[str] = field(default_factory=list)


class Order(BaseModel):
    page: Page
    tags: list[str] = Field(default_factory=list)


@pytest.mark.parametrize("kind", [Line, Order])
def test_only_a_key_that_a_result_may_lack_is_optional(kind):
    app = App()

    @app.capability
    def get() -> kind: ...

    text = as_signatures(Exposure(app, []).offer("get", []), "javascript")
    assert text.endswith("): {page: {next?: string, size: number}, tags: string[]}")


def test_defaults_are_shown_unless_they_could_be_secret():
    app = App()

    @app.capability
    def find(limit: int = 5, order: Literal["new", "old"] = "new", token: str = "hunter2"): ...

    text = as_signatures(Exposure(app, []).offer("find", []), "python")
    assert "default 5" in text and 'default "new"' in text and "hunter2" not in text


def test_a_workflow_of_the_app_has_its_result_type():
    app = App()

    @app.workflow
    def total(ctx, ids: list[str]) -> int:
        """Add them up."""

    exposure = Exposure(app, [])
    offer = exposure.offer("total", app.workflows)
    offer.workflows[0]["args"] = {"type": "array", "items": {"type": "string"}}
    assert as_signatures(offer, "python").endswith(
        "# Add them up.\nctx.spawn('total', list[str]) -> int"
    )
    assert as_schemas(offer)["workflow_returns"] == {"total": {"type": "integer"}}
    assert 'ctx.spawn("total", params)' in exposure.advice("total", "")


def tools(count, fields=8):
    about = {"type": "string", "description": "What a field is for. " * 5}
    args = {"type": "object", "properties": {f"field_{n}": about for n in range(fields)}}
    described = {"description": "Finds a thing. And more. " * 4, "args": args, "mcp_tool": True}
    listed = [{"name": f"server{n % 3}.tool_{n}", **described} for n in range(count)]
    return Offer(listed, [], [], {}, is_narrowed=False)


@pytest.mark.parametrize(
    ("count", "shown", "left_out"),
    [
        (20, "What a field is for", "`match`"),
        (100, "field_7?: string}): TextOrBlocks", "And more"),
        (600, "server2.tool_599: Finds a thing.", "field_7"),
        (1500, "server2.tool_1499", "Finds"),
        (3000, "server2.* (1000): server2.tool_2 ", "tool_2999"),
    ],
)
def test_many_tools_are_listed_more_briefly(count, shown, left_out):
    text = as_signatures(tools(count), "javascript")
    assert shown in text and left_out not in text and len(text) < 47_000
    assert ("with those that you need" in text) == (count > 20)


@pytest.mark.parametrize(("fields", "note"), [(500, "too long to show"), (5000, "cut short")])
def test_one_huge_tool_still_shows_its_types(fields, note):
    text = as_signatures(tools(1, fields), "python")
    assert note in text and "'field_499': NotRequired[str]" in text and len(text) < 50_000

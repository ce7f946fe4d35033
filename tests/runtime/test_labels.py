"""A run's priority and labels: what is accepted, who may set them, and where they go."""

import enum

import pytest
from support.command_line import Project
from support.serving import EVERYTHING, ok, refusal, serving

from ripresa import App, Refused, StepContext, source_from_text

TRIVIAL = "def run(ctx):\n    return 1\n"


class Tenant(enum.StrEnum):
    ACME = "acme"


def test_children_and_later_generations_inherit_them(world, language):
    @world.app.capability
    def labels(step: StepContext):
        return step.labels

    parent = """
        if ctx.params == 0:
            ctx.continue_as_new(1)
        return ctx.spawn("child")
    """
    with world.open() as rt:
        rt.publish(world.program(language, 'return ctx.call("labels")'), "child")
        given = {"priority": -3, "labels": {"tenant": Tenant.ACME}}
        assert rt.run(world.program("python", parent), 0, **given) == {"tenant": "acme"}
        found = [(info.options.priority, info.options.labels) for info in rt.list()]
    assert found == [(-3, {"tenant": "acme"})] * 2


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"priority": True}, "priority must be a whole number"),
        ({"priority": "1"}, "priority must be a whole number"),
        ({"priority": 2**31}, "out of that range"),
        ({"labels": ["a=b"]}, "labels must be a mapping"),
        ({"labels": {"a b": "c"}}, "a label's name"),
        ({"labels": {"tenant": 7}}, "the label tenant must be text"),
        ({"labels": {"tenant": "a\x00"}}, "printable"),
        ({"labels": {"tenant": "a" * 201}}, "1 to 200"),
        ({"labels": {f"k{n}": "v" for n in range(17)}}, "may have 16 labels"),
    ],
)
def test_a_bad_one_is_refused(rt, options, complaint):
    with pytest.raises(Refused, match=complaint):
        rt.start(source_from_text(TRIVIAL, "python"), **options)


def test_a_narrow_token_cannot_go_ahead_of_others(tmp_path):
    with serving(tmp_path, App(fair_by="tenant"), expose=EVERYTHING) as served:
        served.runtime.publish(source_from_text(TRIVIAL, "python"), "one")
        narrow = served.client(served.mint("run"))
        wide = served.client(served.mint("run", "others"))

        def start(client, **fields):
            return client.post("/v1/runs", json={"program": "one", **fields})

        for fields in ({"priority": 1}, {"labels": {"tenant": "acme"}}):
            assert refusal(start(narrow, **fields)) == (403, "Forbidden")
            assert fields.items() <= ok(start(wide, **fields))["options"].items()
        ok(start(narrow, priority=-1, labels={"order": "7"}))
        assert refusal(start(wide, labels={"tenant": ""}))[1] == "Refused"


def test_the_command_line_sets_and_shows_them(tmp_path):
    ripresa = Project(tmp_path)
    flags = ("--id", "r", "--priority", "-2", "--label", "tenant=a=b", "--label", "team=x")
    assert ripresa("start", ripresa.program("return 1"), *flags).code == 0
    lines = [line.split() for line in ripresa("show", "r").out.splitlines()]
    assert ["priority", "-2"] in lines
    assert ["labels", "tenant=a=b,", "team=x"] in lines

"""From JSON Schemas, as MCP servers write them, to the signatures that a model reads."""

import pytest

from ripresa.typegen.signatures import Call, signatures

TEXT = {"type": "string"}


def shape(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


def ref(pointer):
    return {"$ref": f"#/{pointer}"}


def result(schema, language):
    listing = signatures([Call("call", ("t",), "", shape(), schema)], language, is_brief=True)
    return listing.partition(" -> " if language == "python" else "): ")[2]


@pytest.mark.parametrize(
    ("schema", "python", "typescript"),
    [
        (
            shape("a", a=TEXT, **{"b-c": {"type": "integer"}}),
            "{'a': str, 'b-c': NotRequired[int]}",
            '{a: string, "b-c"?: number}',
        ),
        (
            {"type": "array", "items": {"enum": ["a", 1, None]}},
            "list[Literal['a', 1] | None]",
            '("a" | 1 | null)[]',
        ),
        ({**TEXT, "nullable": True}, "str | None", "string | null"),
        (shape(), "dict[str, Any]", "Record<string, any>"),
        (
            {"properties": {"a": TEXT}, "required": ["a"], "additionalProperties": True},
            "{'a': str, ...}",
            "{a: string, ...}",
        ),
        (
            shape("a/b", "c", **{"a/b": TEXT}, c=ref("properties/a~1b")),
            "{'a/b': str, 'c': str}",
            '{"a/b": string, c: string}',
        ),
        (
            {"allOf": [ref("definitions/A"), shape("b", b=TEXT)]}
            | {"definitions": {"A": shape(a=TEXT)}},
            "{'a': NotRequired[str], 'b': str}",
            "{a?: string, b: string}",
        ),
        (
            shape(a=TEXT, b=TEXT) | {"oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
            "{'a': str, 'b': NotRequired[str]} | {'a': NotRequired[str], 'b': str}",
            "{a: string, b?: string} | {a?: string, b: string}",
        ),
        (
            shape("next", next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
            "TOutput\n\nTOutput = {'next': TOutput | None}",
            "TOutput\n\ntype TOutput = {next: TOutput | null}",
        ),
        ({"$ref": "other.json#/a"}, "Any", "any"),
        ({"$ref": "#"}, "Any", "any"),
        (shape("a", a=True), "{'a': Any}", "{a: any}"),
    ],
)
def test_a_schema_is_written_in_each_language(schema, python, typescript):
    assert (result(schema, "python"), result(schema, "javascript")) == (python, typescript)


def test_subtypes_that_extend_their_union():
    kinds = {
        name: {"allOf": [ref("$defs/Pet"), shape(key, **{key: TEXT})]}
        for name, key in [("Cat", "purr"), ("Dog", "bark")]
    }
    pet = shape("name", name=TEXT) | {"oneOf": [ref("$defs/Cat"), ref("$defs/Dog")]}
    schema = ref("$defs/Pet") | {"$defs": {"Pet": pet, **kinds}}
    expected = "{name: string, purr: string} | {name: string, bark: string}"
    assert result(schema, "javascript") == expected


def test_shapes_that_hold_each_other():
    shapes = {"A": shape(b=ref("$defs/B")), "B": {"allOf": [shape(a=ref("$defs/A"))]}}
    found = result(ref("$defs/A") | {"$defs": shapes}, "javascript")
    assert found == "AOutput\n\ntype AOutput = {b?: {a?: AOutput}}"


def test_shared_shapes_are_written_once():
    levels = {f"L{n}": shape(a=ref(f"$defs/L{n + 1}"), b=ref(f"$defs/L{n + 1}")) for n in range(30)}
    assert len(result(ref("$defs/L0") | {"$defs": levels}, "python")) < 5000


def test_descriptions_and_constraints_are_comments():
    day = {"anyOf": [{**TEXT, "format": "date"}, {"type": "null"}], "description": "The\r\nday"}
    count = {"type": "integer", "default": 0, "maximum": 2**53 - 1}
    call = Call("call", ("t",), "Finds.\nThen sorts.", shape("day", day=day, n=count), "Text")
    assert signatures([call], "python").splitlines() == [
        "# Finds.",
        "# Then sorts.",
        "ctx.call('t', {",
        "  'day': str | None,  # The day; format \"date\"",
        "  'n': NotRequired[int],  # default 0",
        "}) -> Text",
    ]


@pytest.mark.parametrize(("language", "comment"), [("python", "#"), ("javascript", "//")])
def test_odd_text_stays_text(language, comment):
    odd = "{0} '\"*/\0\ud800\rctx.call(1)\u2028ctx.call(2)\x85ctx.call(3)\nctx.call(4)"
    schema = shape(**{odd: {"enum": [odd], "description": odd}}) | {
        "title": odd,
        "description": odd,
    }
    text = signatures([Call("call", ("t",), odd, schema, schema)], language)
    code = [line for line in text.encode().decode().splitlines() if not line.startswith(comment)]
    assert len(code) == 7
    assert sum(line.lstrip().startswith("ctx.call") for line in code) == 1

"""Whether the literal arguments of a program's calls fit the app's signatures.

pydantic judges them by the schema that it uses at run time, less the app's own code: a validator
may read state that an earlier step has yet to make, and must never see a stand-in for a value that
is not known. So whatever is blamed here would be refused when the step runs.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from ripresa.protocol.artifact import Artifact, Diagnostic, Known, KnownCall, Span
from ripresa.protocol.errors import Refused
from ripresa.protocol.values.schemas import Schema, holds_schemas, paths_read
from ripresa.util.spelling import nearest
from ripresa.worker.handlers.shapes import Signature

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails

# Takes a capability's name and None, or an entity's name and its operation's.
SignatureOf: TypeAlias = Callable[[str, str | None], Signature | None]

# In an error's path, pydantic names the choices of a union just as it names keys. These labels
# tell them apart.
_CHOICE = "\0choice"
_AFTER_TAG = "\0tag"

_OWN_CODE = ("function-before", "function-wrap", "function-plain", "chain", "call")
_HOOKS = ("post_init", "slots", "now_op", "default_factory", "default_factory_takes_data")
_UNEXPECTED = ("extra_forbidden", "unexpected_keyword_argument")


def misfits(artifact: Artifact, signature_of: SignatureOf) -> list[Diagnostic]:
    """A call with several possible targets is blamed only if it fits none of them."""

    @cache
    def judge_of(target: str, operation: str | None) -> _Judge | None:
        signature = signature_of(target, operation)
        name = target if operation is None else f"{target}.{operation}"
        try:
            return None if signature is None else _Judge(name, signature.adapter.core_schema)
        except Refused:  # The signature itself is faulty, which the step will report.
            return None

    found: list[Diagnostic] = []
    for call in artifact.calls:
        judges = [judge_of(target, call.operation) for target in call.targets]
        verdicts = [list(judge.problems(call)) if judge else [] for judge in judges]
        if all(verdicts):
            found += verdicts[0]
    return list(dict.fromkeys(found))


class _Judge:
    def __init__(self, name: str, schema: Any) -> None:
        # The import is slow, so it is left to the programs that have such calls.
        from pydantic_core import SchemaValidator

        self._name = name
        self._schema = _without_code(schema)
        self._validator = SchemaValidator(self._schema)

    def problems(self, call: KnownCall) -> Iterator[Diagnostic]:
        errors = self._errors(call.args.json())
        choices: dict[tuple[str, Span], list[str]] = {}
        for error in errors:
            known, path, rest = _locate(call.args, error["loc"])
            kind, wanted = error["type"], error["msg"].replace("Input should", "should")
            if rest[:1] == [_CHOICE]:
                if known.is_whole():
                    inner = "".join(f"{_step(part)[1:]} " for part in rest if part != _CHOICE)
                    choices.setdefault((path, known.at), []).append(inner + wanted)
            elif rest:
                if kind == "missing" and len(rest) == 1 and known.complete and _is_container(known):
                    message = f"{path}{_step(rest[0])} is missing"
                    yield self._at(call, known.at, "missing-argument", message, "add it")
            elif kind in _UNEXPECTED:
                fix = self._instead(error["loc"], errors)
                message = f"{path} is not expected"
                yield self._at(call, known.key or known.at, "unexpected-argument", message, fix)
            elif known.is_whole() or (_is_container(known) and kind.endswith("_type")):
                fix = "pass a value that fits the signature; none is converted"
                yield self._at(call, known.at, "wrong-argument", f"{path} {wanted}", fix)
        for (path, at), reasons in choices.items():
            message = f"{path} fits none of its types: {'; '.join(dict.fromkeys(reasons))}"
            yield self._at(call, at, "wrong-argument", message, "pass a value of one of them")

    def _errors(self, text: str) -> "list[ErrorDetails]":
        from pydantic_core import ValidationError

        try:
            self._validator.validate_json(text, strict=True)
        except ValidationError as error:
            return error.errors(include_url=False, include_input=False)
        return []

    def _instead(self, path: tuple[str | int, ...], errors: "list[ErrorDetails]") -> str:
        """Suggest a name for an unknown argument: a missing one beside it, or else any in the
        schema.
        """
        missing = [
            e["loc"] for e in errors if e["type"] == "missing" and e["loc"][:-1] == path[:-1]
        ]
        for names in ([str(each[-1]) for each in missing], _names(self._schema, len(path) > 1)):
            if (advice := nearest(str(path[-1]), tuple(names))).startswith("did you mean"):
                return advice
        taken = ", ".join(_names(self._schema, nested=False)) or "nothing"
        return "remove it" if len(path) > 1 else f"remove it; {self._name} takes: {taken}"

    def _at(self, call: KnownCall, at: Span, code: str, message: str, fix: str) -> Diagnostic:
        return Diagnostic(code, f"{self._name}: {message:.400}", call.file, *at, fix)


def _is_container(known: Known) -> bool:
    return known.kind in ("list", "object")


def _step(part: str | int) -> str:
    return f"[{part}]" if isinstance(part, int) else f".{part:.60}"


def _locate(known: Known, loc: tuple[str | int, ...]) -> tuple[Known, str, list[str | int]]:
    """Follow an error's path into the literal as far as its value is known.

    Give that part of the value, the path to it, and the rest of the error's path.
    """
    rest = [
        p for p, after in zip(loc, (*loc[1:], ""), strict=False) if _AFTER_TAG not in (p, after)
    ]
    path = "args"
    while rest and str(rest[0]) in known.parts:
        known, path = known.parts[str(rest[0])], path + _step(rest.pop(0))
    return known, path, rest


def _names(schema: Any, nested: bool) -> list[str]:
    """The names of the outermost fields, or of all."""
    if isinstance(schema, list | tuple):
        return [name for each in schema for name in _names(each, nested)]
    if not isinstance(schema, dict):
        return []
    fields = schema.get("fields", {}) if schema.get("type") != "dataclass" else {}
    by_name = fields if isinstance(fields, dict) else {each["name"]: each for each in fields}
    own = [paths_read(name, field, {})[0][0] for name, field in by_name.items()]
    if not nested:
        return own or _names(schema.get("schema"), nested)
    inner = [value for key, value in schema.items() if key != "fields" and holds_schemas(key)]
    return own + _names([*inner, *by_name.values()], nested)


def _without_code(schema: Any) -> Any:
    """A core schema that accepts all that this one does, and calls nothing of the app's."""
    if isinstance(schema, list):
        return [_without_code(each) for each in schema]
    if isinstance(schema, str):  # A dataclass lists the names of its fields.
        return schema
    if isinstance(schema, tuple):  # This is one choice of a union, with its label.
        return _without_code(schema[0])
    kind, reference = schema.get("type"), {"ref": schema["ref"]} if "ref" in schema else {}
    has_hook = callable(schema.get("missing")) or callable(schema.get("discriminator"))
    if kind in _OWN_CODE or has_hook or schema.get("custom_init"):
        return {"type": "any", **reference}
    copy = {key: value for key, value in schema.items() if key not in _HOOKS}
    for key, value in copy.items():
        if key in ("fields", "choices") and isinstance(value, dict):
            copy[key] = {name: _without_code(each) for name, each in value.items()}
        elif holds_schemas(key) and value is not None:
            copy[key] = _without_code(value)
    if kind in ("model", "dataclass") and copy["schema"]["type"] == "any":
        return {"type": "any", **reference}  # A validator of the class sees its input first.
    return _neutral(copy) | reference


def _neutral(schema: Schema) -> Schema:
    match schema.get("type"):
        case "function-after":
            # A schema that has a name of its own cannot take this one's too.
            return _labelled(schema["schema"], None)
        case "model" | "dataclass":
            return schema | {"cls": type(schema["cls"].__name__, (), {})}
        case "default":
            return schema | {"default": None, "validate_default": False}
        case "union":
            return schema | {"choices": [(choice, _CHOICE) for choice in schema["choices"]]}
        case "tagged-union":
            tagged = schema["choices"].items()
            return schema | {"choices": {tag: _labelled(each, _AFTER_TAG) for tag, each in tagged}}
    return schema


def _labelled(schema: Schema, label: str | None) -> Schema:
    return {"type": "union", "choices": [(schema, label or "")], "auto_collapse": label is None}

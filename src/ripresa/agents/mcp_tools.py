"""The tools of an MCP server, as capabilities."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, ValidationError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from mcp.types import CallToolResult, TextContent, Tool
from referencing import Registry
from referencing.exceptions import Unresolvable

from ripresa.agents.mcp_client import Connection
from ripresa.core.turn import CallOptions
from ripresa.protocol import values
from ripresa.protocol.artifact import Diagnostic, Known, KnownCall
from ripresa.util.spelling import nearest
from ripresa.worker.handlers.base import Bound, Caller, CapabilityError, StepContext
from ripresa.worker.handlers.capability import Capability
from ripresa.worker.handlers.shapes import BadDefinition, InvalidArguments, Signature

# A schema with any of these keywords decides for itself whether other keys than its `properties`
# are allowed.
_MORE_KEYS = {
    *("additionalProperties", "patternProperties", "unevaluatedProperties", "dependentSchemas"),
    *("dependencies", "allOf", "anyOf", "oneOf", "if", "$ref"),
}


class ToolSignature(Signature):
    """A signature that is given as a JSON Schema."""

    def __init__(
        self, name: str, schema: dict[str, Any], result: dict[str, Any] | None = None
    ) -> None:
        self._validator = _validator_of(schema)
        super().__init__(name, lambda **arguments: None)
        self._schema = schema
        self._result_validator = None
        if result is not None:
            with suppress(BadDefinition):  # The tool still works, with a result of unknown type.
                self._result_validator, self.result_schema = _validator_of(result), result

    def json_schema(self) -> dict[str, Any]:
        return self._schema

    def parse(self, arguments: bytes | str) -> dict[str, Any]:
        given = values.decode(arguments)
        if not isinstance(given, dict):
            raise InvalidArguments(f"{self._name}: args should be an object")
        problems = [*map(_explain, islice(_misfits(self._validator, given), 5))]
        problems += [f"args.{key:.60} is not expected" for key in self._unknown_keys(given)[:5]]
        if problems:
            taken = ", ".join(self._schema.get("properties", ())) or "nothing"
            raise InvalidArguments(f"{self._name}: {'; '.join(problems)} (it takes: {taken})")
        return given

    def result_of(self, result: CallToolResult) -> Any:
        """The value for the program, which was written to the schema and must get no other."""
        value = _value_of(result)
        if self._result_validator is not None:
            with suppress(Unresolvable):
                for error in _misfits(self._result_validator, value):
                    problem = _explain(error, "result")
                    message = f"{self._name} ran, but broke its own schema: {problem}"
                    raise CapabilityError(message, type="McpError", data={"result": value})
        return value

    def misfits(self, call: KnownCall) -> Iterator[Diagnostic]:
        """The errors in a call's literal arguments that its other arguments could not fix."""
        args = call.args
        if args.kind != "object":
            return
        found = []
        for key in self._unknown_keys(args.parts):
            part, fix = args.parts[key], nearest(key, tuple(self._schema["properties"]))
            found.append(
                ("unexpected", f"args.{key:.60} is not expected", part.key or part.at, fix)
            )
        for error in self._errors(args):
            part = args.parts[str(error.path[0])] if error.path else args
            if not error.path and error.validator == "required" and args.complete:
                found.append(("missing", _explain(error), part.at, "add it"))
            elif args.is_whole() or (error.schema_path[0] == "properties" and part.is_whole()):
                found.append(("wrong", _explain(error), part.at, "pass a value that fits"))
        for kind, message, at, fix in found:
            yield Diagnostic(f"{kind}-argument", f"{self._name}: {message}", call.file, *at, fix)

    def _errors(self, args: Known) -> list[ValidationError]:
        try:
            return list(_misfits(self._validator, values.decode(args.json())))
        except Unresolvable:  # a fault of the server, which the step reports
            return []

    def _unknown_keys(self, given: dict[str, Any]) -> list[str]:
        """Keys that the schema does not list. Most servers would silently ignore a misspelt one."""
        if "properties" not in self._schema or self._schema.keys() & _MORE_KEYS:
            return []
        return [key for key in given if key not in self._schema["properties"]]


class McpTool(Capability):
    is_mcp_tool = True

    def __init__(self, name: str, tool: Tool, connection: Connection, options: CallOptions) -> None:
        if tool.execution and tool.execution.task_support == "required":
            raise BadDefinition("it runs only as an MCP task, which is not supported")
        signature = ToolSignature(name, tool.input_schema, tool.output_schema)

        async def call(arguments: dict[str, Any], step: StepContext) -> Any:
            return signature.result_of(await connection.call(tool.name, arguments, step))

        call.__doc__ = tool.description
        super().__init__(name, call, options)
        self.signature = signature

    def bind(self, args: bytes, caller: Caller) -> Bound:
        call = partial(self.function, self.signature.parse(args), caller.context())
        return call, partial(values.encode, name=self._result_name, limits=caller.limits)


def _validator_of(schema: dict[str, Any]) -> Validator:
    kind: Any = validator_for(schema, Draft202012Validator)
    try:
        # Checking formats would refuse each pattern that is JavaScript's and not also Python's.
        kind.check_schema(schema, format_checker=None)
    except SchemaError as error:
        raise BadDefinition(f"its schema is not valid: {error.message:.200}") from None
    # An empty registry stops it from fetching a schema that a `$ref` names.
    validator: Validator = kind(schema, registry=Registry())
    return validator


def _misfits(validator: Validator, value: Any) -> Iterator[ValidationError]:
    """It stops at a pattern that Python cannot read, and leaves the rest to the server."""
    with suppress(re.error):
        yield from validator.iter_errors(value)


def _explain(error: ValidationError, root: str = "args") -> str:
    return f"{root}{error.json_path[1:]:.200}: {error.message:.200}"


def _value_of(result: CallToolResult) -> Any:
    if result.result_type != "complete":
        message = f"the tool's result is of the type {result.result_type!r:.60}, and is not final"
        raise CapabilityError(message, type="McpError")
    texts = [each.text for each in result.content if isinstance(each, TextContent)]
    if result.is_error:
        message = "\n".join(texts) or "the tool failed"
        raise CapabilityError(message, type="ToolError", data=result.structured_content)
    if result.structured_content is not None:
        return result.structured_content
    if len(texts) == len(result.content):
        return "\n".join(texts)
    return [
        each.model_dump(mode="json", by_alias=True, exclude_none=True) for each in result.content
    ]

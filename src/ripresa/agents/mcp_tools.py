"""The tools of an MCP server, as capabilities."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from mcp.types import CallToolResult, Tool

from ripresa.agents import mcp_results
from ripresa.agents.json_schemas import explain, misfits, validator_of
from ripresa.agents.mcp_client import Connection
from ripresa.core.turn import CallOptions
from ripresa.protocol import values
from ripresa.protocol.artifact import Diagnostic, KnownCall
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
        self._validator = validator_of(schema)
        super().__init__(name, lambda **arguments: None)
        self._schema = schema
        self._result_validator = None
        if result is not None:
            with suppress(BadDefinition):  # The tool still works, with a result of unknown type.
                self._result_validator, self.result_schema = validator_of(result), result

    def json_schema(self) -> dict[str, Any]:
        return self._schema

    def parse(self, arguments: bytes | str) -> dict[str, Any]:
        given = values.decode(arguments)
        if not isinstance(given, dict):
            raise InvalidArguments(f"{self._name}: args should be an object")
        problems = [explain(each, "args") for each in islice(misfits(self._validator, given), 5)]
        problems += [f"args.{key:.60} is not expected" for key in self._unknown_keys(given)[:5]]
        if problems:
            taken = ", ".join(self._schema.get("properties", ())) or "nothing"
            raise InvalidArguments(f"{self._name}: {'; '.join(problems)} (it takes: {taken})")
        return given

    def result_of(self, result: CallToolResult) -> Any:
        """The value for the program, which was written to the schema and must get no other."""
        value = mcp_results.for_program(result)
        if self._result_validator is not None:
            for error in misfits(self._result_validator, value):
                message = f"{self._name} ran, but broke its own schema: {explain(error, 'result')}"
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
        for error in misfits(self._validator, values.decode(args.json())):
            part = args.parts[str(error.path[0])] if error.path else args
            if not error.path and error.validator == "required" and args.complete:
                found.append(("missing", explain(error, "args"), part.at, "add it"))
            elif args.is_whole() or (error.schema_path[0] == "properties" and part.is_whole()):
                found.append(("wrong", explain(error, "args"), part.at, "pass a value that fits"))
        for kind, message, at, fix in found:
            yield Diagnostic(f"{kind}-argument", f"{self._name}: {message}", call.file, *at, fix)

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

        async def call(arguments: dict[str, Any], step: StepContext) -> CallToolResult:
            result = await connection.call(tool.name, arguments, step)
            mcp_results.raise_failure(result)
            return result

        call.__doc__ = tool.description
        super().__init__(name, call, options)
        self.signature = self._signature = signature

    def bind(self, args: bytes, caller: Caller) -> Bound:
        def encode(value: Any) -> values.Json:
            """The schema is checked here, where an error is never retried: the tool has acted."""
            if isinstance(value, CallToolResult):  # A test's fake gives the value itself.
                checked = self._signature.result_of(value)
                value = mcp_results.for_model(value) if caller.for_agent else checked
            return values.encode(value, name=self._result_name, limits=caller.limits)

        return partial(self.function, self.signature.parse(args), caller.context()), encode

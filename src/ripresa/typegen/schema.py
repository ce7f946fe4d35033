"""Generates the JSON Schema of the host API's messages and operations, and of the journal."""

from inspect import cleandoc
from typing import Any, NoReturn

import msgspec
from msgspec import Raw, structs

from ripresa.protocol import hostapi, journal
from ripresa.protocol.operations import OPERATIONS, Operation

_REFERENCE = "#/$defs/{name}"


def schema_text() -> str:
    steps = [operation for operation in OPERATIONS.values() if operation.mode == "step"]
    roots: dict[str, Any] = {
        "Event": hostapi.Event,
        "Command": hostapi.Command,
        "JournalEntry": journal.Entry,
        **{f"{step.op}.result": step.gives for step in steps if step.gives is not NoReturn},
    }
    (feed, reaction, *schemas), definitions = msgspec.json.schema_components(
        [hostapi.Feed, hostapi.Reaction, *roots.values(), *map(_input, steps)],
        ref_template=_REFERENCE,
    )
    for definition in definitions.values():
        if "description" in definition:  # Python 3.13 indents docstrings differently
            definition["description"] = cleandoc(definition["description"])
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Ripresa host API",
        "description": (
            "A host sends a Feed and a guest answers with a Reaction. The JSON text in a Request's"
            " input fits `OP.input` in $defs, and that in its Completion's value fits `OP.result`."
        ),
        "version": hostapi.HOST_API_VERSION,
        "journalFormat": journal.JOURNAL_FORMAT,
        "anyOf": [feed, reaction],
        "$defs": dict(sorted((definitions | dict(zip(roots, schemas, strict=False))).items())),
    }
    return msgspec.json.format(msgspec.json.encode(schema), indent=2).decode() + "\n"


def _input(step: type[Operation]) -> type:
    """A struct for the input of a step, from which msgspec can derive a schema.

    It leaves out `fn`, which stays in the guest, and decodes `Raw` defaults, which have no schema.
    """
    fields = [
        (f.name, f.type, msgspec.json.decode(f.default) if type(f.default) is Raw else f.default)
        for f in structs.fields(step)
        if f.name != "fn"
    ]
    doc = {"__doc__": step.__doc__}
    return msgspec.defstruct(f"{step.op}.input", fields, namespace=doc, forbid_unknown_fields=True)

"""What `discover` answers: signatures in one language, or else JSON Schemas.

Either gives less about each name as there are more names, so that a model can read the answer.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

from ripresa.protocol.artifact import SourceLanguage
from ripresa.protocol.values import printable
from ripresa.server.mcp.exposure import Offer
from ripresa.server.mcp.guide import UNDECLARED_RESULT, guide
from ripresa.typegen.signatures import Call, signatures, summary

_DETAIL_CHARS = 40_000
_TOO_MANY = "there are too many schemas to list; ask for some with `match`"
_NARROW = 'call `discover` again with those that you need, as in match: "orders.get files.*"'
_NEEDS_APPROVAL = 'A person must approve each call, so the profile must be "durable".'
_NOTATION = (
    "These are the calls, with types in place of values. The names of types only describe JSON, and"
    " a program cannot use them. `...` stands for further keys. A result of any type is whatever"
    " JSON the call gives, so look at one before you rely on it."
)


def as_schemas(offer: Offer) -> dict[str, Any]:
    found: dict[str, Any] = {"capabilities": offer.capabilities, "entities": offer.entities}
    if len(offer.capabilities + offer.entities) > 1 and _is_long(found):
        found = {kind: [each["name"] for each in listed] for kind, listed in found.items()}
        found["note"] = _TOO_MANY
    if offer.workflows:
        found["workflows"] = [each["name"] for each in offer.workflows]
    for key, part in [("workflow_params", "args"), ("workflow_returns", "returns")]:
        if schemas := {each["name"]: each[part] for each in offer.workflows if each.get(part)}:
            too_many = len(schemas) > 1 and _is_long(schemas)
            found |= {"note": _TOO_MANY} if too_many else {key: schemas}
    opening = {} if offer.is_narrowed else {"guide": guide(None, _kinds(offer))}
    return opening | found | offer.others


def as_signatures(offer: Offer, language: SourceLanguage) -> str:
    parts = [] if offer.is_narrowed else [guide(language, _kinds(offer))]
    others = {name: each for name, each in offer.others.items() if name != "note"}
    parts.append("\n".join(f"{name}: {_json(each)}" for name, each in others.items()))
    parts.append(offer.others.get("note", ""))
    if calls := list(_calls(offer)):
        forms = _forms(calls, language)
        parts.append(next((text for text in forms if len(text) <= _DETAIL_CHARS), _names(calls)))
    return printable("\n\n".join(filter(None, parts)))


def _kinds(offer: Offer) -> set[str]:
    has_tools = any(each.get("mcp_tool") for each in offer.capabilities)
    found = {"entities": offer.entities, "workflows": offer.workflows, "mcp_tools": has_tools}
    return {kind for kind, present in (found | offer.others).items() if present}


def _calls(offer: Offer) -> Iterator[Call]:
    def call(operation: str, described: dict[str, Any], *owner: str) -> Call:
        return Call(
            operation,
            (*owner, described["name"]),
            described["description"],
            described["args"],
            described.get("returns", UNDECLARED_RESULT if described.get("mcp_tool") else {}),
            _NEEDS_APPROVAL if described.get("needs_approval") else "",
        )

    yield from (call("call", each) for each in offer.capabilities)
    for entity in offer.entities:
        about = entity["description"] and f"{entity['name']}: {entity['description']}"
        for each in entity["operations"]:
            yield call("call_entity", each, entity["name"])._replace(remark=about)
            about = ""
    yield from (call("spawn", each) for each in offer.workflows)


def _forms(calls: list[Call], language: SourceLanguage) -> Iterator[str]:
    """Ever shorter listings."""
    yield f"{_NOTATION}\n\n{signatures(calls, language)}"
    brief = f"{_NOTATION}\n\n{signatures(calls, language, is_brief=True)}"
    if len({each.names[0] for each in calls}) == 1:  # No `match` could narrow it.
        yield f"Its descriptions are too long to show whole.\n{brief}"
        yield f"It is too long, and is cut short.\n{brief}"[:_DETAIL_CHARS]
    yield f"Descriptions are shortened. To read them whole, {_NARROW}.\n{brief}"
    lines = (f"{' '.join(each.names)}: {summary(each.description)}" for each in calls)
    yield f"There are too many to show their types; {_NARROW}.\n\n" + "\n".join(lines)


def _names(calls: list[Call]) -> str:
    """The names under each prefix, with an equal share of the room for each."""
    groups = defaultdict(list)
    for name in dict.fromkeys(each.names[0] for each in calls):
        groups[name.partition(".")[0] + ".*" if "." in name else "others"].append(name)
    lines = [f"{prefix} ({len(names)}): {' '.join(names)}" for prefix, names in groups.items()]
    if sum(map(len, lines)) > _DETAIL_CHARS:
        lines = [_cut(line, max(_DETAIL_CHARS // len(lines), 80)) for line in lines]
    text = _cut("\n".join(lines), _DETAIL_CHARS)
    return f"There are too many to describe; {_NARROW}.\n\n{text}"


def _cut(words: str, most: int) -> str:
    return words if len(words) <= most else words[: most - 2].rpartition(" ")[0] + " …"


def _is_long(value: object) -> bool:
    return len(_json(value)) > _DETAIL_CHARS


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()

"""An exception with its causes, contexts and members, as text of a bounded size for operators."""

from collections.abc import Callable, Iterator
from itertools import islice
from textwrap import indent
from typing import NamedTuple

from ripresa.protocol.values import printable

TRACEBACK_CHARS = 16_384

_SHOWN_ERRORS = 16
_VISITED_ERRORS = 1000
_GROUP_DEPTH = 8
_CAUSE = "The above exception was the direct cause of the following exception:"
_CONTEXT = "During handling of the above exception, another exception occurred:"


class _Link(NamedTuple):
    error: BaseException
    depth: int  # how many groups it is in
    lead: str  # how it relates to the errors before it


def format_chain(
    error: BaseException,
    frames_of: Callable[[BaseException], str],
    headline_of: Callable[[BaseException], str],
) -> str:
    """The chain in Python's order, from the first cause to `error`, and then a group's members.

    Each error gets an equal share of the room, so that one long message hides none of the others.
    """
    links = list(islice(_links(error, 0, "", set()), _VISITED_ERRORS))
    if (left_out := len(links) - _SHOWN_ERRORS) > 0:
        half = _SHOWN_ERRORS // 2
        del links[half:-half]
        note = f"[{left_out:,} more exceptions]\n\n{links[half].lead}"
        links[half] = links[half]._replace(lead=note)
    share = TRACEBACK_CHARS // len(links) - 200  # The rest is for the lead.
    sections = []
    for each, depth, lead in links:
        margin = "  " * depth
        headline = shortened(indent(printable(headline_of(each)), margin), share // 2)
        if frames := printable(frames_of(each)):
            frames = indent(f"Traceback (most recent call last):\n{frames}", margin)
        body = shortened(frames, share - len(headline)) + headline
        sections.append(f"{indent(lead, margin)}\n\n{body}" if lead else body)
    return "\n\n".join(sections)


def shortened(text: str, most: int) -> str:
    """Cut out the middle, since a traceback starts with its cause and ends with its place."""
    if len(text) <= most:
        return text
    gap = "\n[...]\n"
    start = (most - len(gap)) // 3
    return text[:start] + gap + text[start + len(gap) - most :]


def _links(error: BaseException, depth: int, lead: str, seen: set[int]) -> Iterator[_Link]:
    chain: list[_Link] = []
    earlier: BaseException | None = error
    while earlier is not None and id(earlier) not in seen:
        seen.add(id(earlier))
        chain.append(_Link(earlier, depth, _CONTEXT if earlier.__cause__ is None else _CAUSE))
        hides_context = earlier.__suppress_context__ or earlier.__cause__ is not None
        earlier = earlier.__cause__ if hides_context else earlier.__context__
    for link in reversed(chain):
        yield link._replace(lead=lead) if link is chain[-1] else link
        if isinstance(link.error, BaseExceptionGroup) and depth < _GROUP_DEPTH:
            members = link.error.exceptions
            for number, member in enumerate(members, 1):
                yield from _links(member, depth + 1, f"Member {number} of {len(members)}:", seen)

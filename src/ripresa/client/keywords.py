"""The keywords of the methods that have overloads, so that each overload need not list them."""

from collections.abc import Mapping
from typing import Any, Literal, TypedDict

from ripresa.client.arguments import Policies
from ripresa.client.starting import Signal
from ripresa.protocol.artifact import Profile
from ripresa.protocol.durations import Duration


class RunKeywords(TypedDict, total=False):
    id: str | None
    profile: Profile
    policy: Policies
    priority: int
    labels: Mapping[str, str] | None


class StartKeywords(RunKeywords, total=False):
    signal: Signal | tuple[str, Any] | tuple[str, Any, str] | None
    eager: bool
    owner: str
    delay: Duration
    restart: bool


class ScheduleKeywords(TypedDict, total=False):
    timezone: str
    missed: Literal["once", "skip"]
    overlap: Literal["skip", "allow"]

"""Finds the installed distributions that some importable packages consist of and require."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import (
    Distribution,
    PackageNotFoundError,
    distribution,
    packages_distributions,
)

_NAME = re.compile(r"[\w.-]+")
_FOR_AN_EXTRA = re.compile(r";.*\bextra\b")


def required_by(packages: Iterable[str]) -> dict[str, Distribution]:
    """The distributions of these packages and all that they require, by name, without extras."""
    found: dict[str, Distribution] = {}
    # Finding a package's distribution reads every one that is installed, which pydantic can skip.
    names = [
        name
        for package in packages
        for name in ([package] if package == "pydantic" else _providers().get(package, []))
    ]
    for name in names:  # Each distribution adds its requirements to this list.
        with suppress(PackageNotFoundError):  # It is required only on another platform.
            each = distribution(name)
            # A guest has its own part of Ripresa, and must not load the host's libraries.
            if each.name != "ripresa" and found.setdefault(each.name, each) is each:
                lines = [line for line in each.requires or () if not _FOR_AN_EXTRA.search(line)]
                names += [match[0] for line in lines if (match := _NAME.match(line))]
    return found


def packages_in(distributions: Iterable[str]) -> list[str]:
    """The import names that these distributions provide."""
    wanted = set(distributions)
    return sorted(package for package, names in _providers().items() if wanted.intersection(names))


_providers = cache(packages_distributions)

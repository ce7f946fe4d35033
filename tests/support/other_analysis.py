"""Compilers that prove something else than today's, as a later version's might."""

from contextlib import contextmanager
from unittest.mock import patch

from msgspec.structs import replace

from ripresa.compiler import pipeline

# Each changes the uses from which call sites are made. The manifest stays, so programs still run.
ANALYSES = {
    "today": lambda uses: uses,
    "no-targets": lambda uses: [replace(use, targets={}) for use in uses],
    "no-sites": lambda uses: [],
    "every-other-site": lambda uses: uses[::2],
    "more-targets": lambda uses: [
        replace(use, targets={field: frozenset(["proven"]) for field in use.targets})
        for use in uses
    ],
    "joined-ops": lambda uses: [*uses, *(replace(use, op="sleep") for use in uses)],
}


@contextmanager
def analysis(name):
    find_sites = pipeline.find_sites

    def other_sites(proven):
        return find_sites(replace(proven, uses=ANALYSES[name](proven.uses)))

    with patch.object(pipeline, "find_sites", other_sites):
        yield

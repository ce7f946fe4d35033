"""The built-in review rules, which need no model."""

import os
import re

from ripresa.protocol import values
from ripresa.repos import binaries
from ripresa.repos.findings import Finding
from ripresa.repos.guard import Guard
from ripresa.repos.mirror import Mirror

MAX_FILE_BYTES = 1 << 20
MAX_CHANGED_LINES = 5000


def review(mirror: Mirror, base: str, commit: str, guard: Guard) -> list[Finding]:
    """Findings on what a commit changes since it left the base."""
    fork = mirror.fork_point(base, commit)
    differences = mirror.differences(fork, commit)
    findings = [
        Finding("error", path, None, f"it may not be changed: {problem}")
        for path, problem in guard.problems(mirror, differences).items()
    ]
    findings += [
        Finding("error", values.printable(path), None, problem)
        for path, problem in binaries.problems(mirror, fork, commit)
    ]
    marked, had_markers = conflict_markers(mirror, commit), conflict_markers(mirror, fork)
    files = mirror.files(commit)
    for path in (each.path for each in differences if each.path in files):
        name = values.printable(path)
        if len(lines := marked.get(path, [])) > len(had_markers.get(path, [])):
            findings.append(Finding("error", name, lines[0], "it has a conflict marker"))
        if (size := files[path].size) > MAX_FILE_BYTES:
            message = f"it has {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}"
            findings.append(Finding("error", name, None, message))
    summary = mirror.git("diff-tree", "-r", "-M", "--shortstat", fork, commit).text
    changed = sum(map(int, re.findall(r"(\d+) (?:insertion|deletion)", summary)))
    if changed > MAX_CHANGED_LINES:
        message = f"{changed:,} lines change, and the limit is {MAX_CHANGED_LINES:,}"
        findings.append(Finding("error", None, None, message))
    return findings


def conflict_markers(mirror: Mirror, commit: str) -> dict[str, list[int]]:
    """The lines of each file that open or close a conflict.

    `=======` is not counted, since it also underlines titles in text files.
    """
    marker = os.fsdecode(b"^(\xef\xbb\xbf)?(<{7}|>{7})([[:space:]]|$)")
    lines: dict[str, list[int]] = {}
    for match in mirror.search(commit, marker, regex=True, limit=1 << 30):
        lines.setdefault(match.file, []).append(match.line)
    return lines

"""The README's first example, as it is written, and the manual's links."""

import re
import shlex
from pathlib import Path

import pytest
from support.command_line import Project

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def test_the_first_example_waits_for_its_approval_and_refunds(tmp_path):
    text, ripresa = PAGES[0].read_text(), Project(tmp_path)
    for name, code in re.findall(r"(?s)```python\n# (\S+): .*?\n(.*?)```", text):
        ripresa.write(name, code)
    commands = [shlex.split(line, comments=True) for line in re.findall(r"(?m)^ripresa (.*)", text)]
    outcomes = [ripresa(*command, "--app", "app.py") for command in commands]
    assert [outcome.code for outcome in outcomes] == [3, 0, 0]
    assert outcomes[-1].json["refunded"] == "o-7"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w\- ]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text())
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"

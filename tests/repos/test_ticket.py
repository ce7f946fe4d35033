"""The example that takes a ticket to a merged pull request, with its host killed at every stage."""

import json
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.github import TOKEN
from support.models import ModelServer, calls, says

from ripresa import open_project
from ripresa.repos import integration, pull_requests

EXAMPLE = Path(__file__).parents[2] / "examples/ticket"
SLOW_IMPORTS = (
    "ripresa.agents.runner",
    "ripresa.agents.install",
    "ripresa.app.wiring",
    "ripresa.repos.install",
    "ripresa.runtime.runtime",
    "ripresa.store.sqlite",
    "openai.resources.chat",
    "support.github",
)
TEST = """import unittest


class Test(unittest.TestCase):
    def test_it(self):
        import prices
"""


def model_at_work(request):
    """It goes by the request alone, since a kill makes it answer some of them twice."""
    if "final_result" in request.tools:
        return calls(("final_result", {"findings": []}))
    if request.results:
        return says("Done.")
    is_repair = "Use two digits" in json.dumps(request.body)
    text = f"PRICE = round(1.234, {2 if is_repair else 1})\n"
    return calls(("write_file", {"path": "prices.py", "content": text}))


def person_at_work(hub):
    """The reviewer acts just before a look, so that the steps do not depend on timing."""
    pull = hub.pulls[0]
    if "2)" in hub.shop.show("prices.py", hub.head()):
        hub.merge(squash=True, delete=True)
        return
    if not pull.reviews:
        hub.shop.commit(pull.branch, {"NOTES": "Cents"})
        hub.review("CHANGES_REQUESTED", "Nearly", ("prices.py", 1, "Use two digits"))
    hub.before["pulls__get"].append(lambda: person_at_work(hub))


def on_loopback(folder, shop, hub, model):
    """Point the example at the repo, the GitHub and the model of this test."""
    github = ", ".join(f"{key} = {json.dumps(value)}" for key, value in hub.settings.items())
    config = (folder / "ripresa.toml").read_text()
    config = re.sub(r"(?m)^path = .*", f'path = "{shop.path}"\ngithub = {{ {github} }}', config)
    scripted = f'model = "openai-chat:scripted"\nbase_url = "{model.url}/v1"'
    config = re.sub(r"(?m)^model = .*", scripted, config)
    assert "github.com" not in config and "anthropic" not in config
    (folder / "ripresa.toml").write_text(config)


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_a_ticket_is_repaired_and_merged_though_every_stage_is_killed(
    shop, hub, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = shutil.copytree(EXAMPLE, tmp_path / "example", ignore=shutil.ignore_patterns(".*"))
    base = shop.commit("main", {"test_prices.py": TEST})
    hub.before["pulls__get"].append(lambda: person_at_work(hub))
    with closing(ModelServer()) as model:
        model.script = model_at_work
        on_loopback(folder, shop, hub, model)
        start = re.search(r"(?m)^ripresa start .*", (folder / "README.md").read_text())[0]
        subprocess.run([sys.executable, "-m", *shlex.split(start)], cwd=folder, check=True)
        hosts = [sys.executable, "-m", "support.killed_project", folder, "ticket-41", *SLOW_IMPORTS]
        subprocess.run(hosts, cwd=Path(__file__).parents[1], check=True)

    with open_project(folder, serve=False) as rt:
        result = rt.get("ticket-41").result()
    [pull] = hub.pulls
    assert result == {"sha": shop.tip(), "pull_request": f"{hub.url}/acme/shop/pull/1"}
    assert (pull.title, pull.body) == ("Round prices", "Round to whole cents.")
    assert shop.show("prices.py") == "PRICE = round(1.234, 2)"
    commits = shop.git("rev-list", f"{base}..{pull.sha}").split()
    assert len(commits) == 3 and shop.show("NOTES") == "Cents"
    assert pull.sha == shop.tip("ticket-41")
    assert len(hub.times("pulls__create")) == 1

    kills = {tuple(line.split()[:2]) for line in (folder / "kills").read_text().splitlines()}
    stages = [f"{pull_requests.NAME}#{phase}" for phase in pull_requests.PHASES]
    stages += [
        f"#integrate#{each}" for each in integration.PHASES if each not in ("vet", "approve")
    ]
    assert kills >= {(moment, stage) for moment in ("before", "after") for stage in stages}
    assert {"agent", "review"} <= {stage.split("#")[1] for _, stage in kills if "#" in stage}
    stored = (path for path in (folder / ".ripresa").rglob("*") if path.is_file())
    assert not [path for path in stored if TOKEN.encode() in path.read_bytes()]

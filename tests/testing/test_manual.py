import re
import subprocess
import sys
from pathlib import Path

MANUAL = Path(__file__).parents[2] / "docs" / "testing.md"


def pytest_in(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_examples_pass_in_a_project_of_their_own(tmp_path):
    for name, text in re.findall(r"(?s)```python\n# (\S+)\n(.*?)```", MANUAL.read_text("utf-8")):
        (tmp_path / name).write_text(text, "utf-8")
    assert re.search(r"\n3 passed in", pytest_in(tmp_path))


def test_the_plugin_loads_nothing_else_until_its_fixture_is_used(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    loaded = {name for name in sys.modules if name.startswith('ripresa')}\n"
        "    assert loaded == {'ripresa', 'ripresa.testing', 'ripresa.testing.plugin'}\n"
    )
    assert "1 passed" in pytest_in(tmp_path)

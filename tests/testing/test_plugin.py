import subprocess
import sys


def pytest_in(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-W", "error"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


def test_the_plugin_loads_nothing_else_until_its_fixture_is_used(tmp_path):
    (tmp_path / "test_light.py").write_text(
        "import sys\n"
        "def test_light():\n"
        "    loaded = {name for name in sys.modules if name.startswith('ripresa')}\n"
        "    plugin = {'ripresa.testing.plugin', 'ripresa.testing.capture'}\n"
        "    assert loaded == {'ripresa', 'ripresa.testing', *plugin}\n"
    )
    assert "1 passed" in pytest_in(tmp_path)

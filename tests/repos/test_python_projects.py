"""Checks import the checkout, however the project is installed."""

import json
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest
from support.repos import write
from support.runs import failure

from ripresa.repos import commands
from ripresa.repos.confinement import confine
from ripresa.repos.sandbox import Sandbox

BODY = 'return ctx.check(repo="shop", branch="main")'
NAME = '[project]\nname = "The.Shop"\nversion = "1"\n'
OLD = "def main(): print('old')\n"
NEW = "import dependency\ndef main(): print('new')\n"
PROBE = "cd /; shop; python -Ic 'import shop.gone' 2>&1 | tail -1"
EXPECTED = "new\nModuleNotFoundError: No module named 'shop.gone'\n"

# A finder of the kind that setuptools writes. It goes first, as some backends' do.
FINDER = """
import importlib.util, sys
MAPPING = {{"shop": {path!r}}}
class Finder:
    def find_spec(name, path=None, target=None):
        if name in MAPPING:
            return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py")
sys.meta_path.insert(0, Finder)
"""


class Venv:
    def __init__(self, folder):
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        [self.site] = folder.glob("lib/python*/site-packages")
        write(self.site, {"dependency.py": ""})
        write(folder, {"bin/shop": f"#!{folder}/bin/python\nimport shop\nshop.main()\n"})
        (folder / "bin/shop").chmod(0o755)

    def install(self, files, name="the_shop", source=None):
        metadata = f"{name}-1.dist-info"
        files = {**files, f"{metadata}/METADATA": f"Name: {name}\nVersion: 1\n"}
        if source is not None:
            files[f"{metadata}/direct_url.json"] = json.dumps({"url": source.as_uri()})
        write(self.site, {**files, f"{metadata}/RECORD": "".join(f"{f},,\n" for f in files)})

    def install_shop(self, how, source, package, **options):
        old = {"__init__.py": OLD, "gone.py": ""}
        write(source / package, old)
        files = {
            "copy": {f"shop/{name}": text for name, text in old.items()},
            "pth": {"shop.pth": f"{(source / package).parent}\n"},
            "finder": {
                "shop.pth": "import _finder\n",
                "_finder.py": FINDER.format(path=str(source / package)),
            },
        }
        self.install(files[how], source=source, **options)


@pytest.fixture
def source(tmp_path):
    """The developer's own copy, which has the environment in it."""
    write(tmp_path / "own", {"pyproject.toml": NAME})
    return tmp_path / "own"


@pytest.fixture
def venv(source):
    return Venv(source / ".venv")


@pytest.fixture
def run(tmp_path, venv):
    def run(files, line=PROBE, **settings):
        write(tmp_path / "checkout", files)
        sandbox = Sandbox(venv=venv.folder, **settings)
        return commands.run(["sh", "-c", line], tmp_path / "checkout", sandbox, timeout=120).output

    return run


@pytest.mark.parametrize("enabled", [True, False])
@pytest.mark.parametrize("package", ["shop", "src/shop"])
@pytest.mark.parametrize("how", ["copy", "pth", "finder"])
def test_the_checkout_replaces_the_installed_copy(run, venv, source, how, package, enabled):
    venv.install_shop(how, source, package)
    files = {"pyproject.toml": "\ufeff" + NAME.replace("\n", "\r\n"), f"{package}/__init__.py": NEW}
    assert run(files, enabled=enabled, readable=[str(source)]) == EXPECTED


@pytest.mark.parametrize(
    "files",
    [
        {"setup.cfg": "[metadata]\nname = the-shop\n"},
        {"setup.py": "from setuptools import setup\nsetup(\n  name='the-shop')"},
        {"pyproject.toml": '[tool.poetry]\nname = "the-shop"\n'},
    ],
)
def test_a_copy_from_an_index_is_known_by_its_name(run, venv, files):
    venv.install({"shop/__init__.py": OLD, "shop/gone.py": ""})
    assert run({**files, "lib/shop/__init__.py": NEW}) == EXPECTED


@pytest.mark.parametrize("pyproject", ['[project]\nname = "other"', "project = 1", "[broken"])
def test_a_change_to_the_name_does_not_bring_the_copy_back(run, venv, source, pyproject):
    venv.install_shop("copy", source, "shop")
    assert run({"pyproject.toml": pyproject, "shop/__init__.py": NEW}) == EXPECTED


def test_a_package_that_is_deleted_is_nowhere_to_be_read(run, venv, source):
    venv.install_shop("copy", source, "shop")
    line = f"shop 2>&1 | tail -1; find /run {venv.folder} -name gone.py"
    assert run({"pyproject.toml": NAME}, line) == "ModuleNotFoundError: No module named 'shop'\n"


def test_a_package_in_a_folder_of_another_name(run, venv, source):
    venv.install_shop("finder", source, "lib")
    assert run({"pyproject.toml": NAME, "lib/__init__.py": NEW}) == EXPECTED


def test_one_of_several_projects_in_a_repo(run, venv, source):
    (source / "pyproject.toml").unlink()
    venv.install_shop("pth", source / "x/packages/a", "src/shop")
    files = {"x/packages/a/pyproject.toml": NAME, "x/packages/a/src/shop/__init__.py": NEW}
    assert run(files) == EXPECTED


def test_a_project_in_a_folder_is_known_by_its_name_but_a_sample_is_not(run, venv, source):
    venv.install({"shop/__init__.py": OLD, "shop/gone.py": ""})
    venv.install({"dependency.py": ""}, name="dependency", source=source / "wheels/gone.whl")
    files = {"backend/pyproject.toml": NAME, "backend/shop/__init__.py": NEW}
    sample = {"tests/sample/pyproject.toml": '[project]\nname = "dependency"'}
    assert run(files | sample, work_tree=source) == EXPECTED


@pytest.mark.parametrize("enabled", [True, False])
def test_an_environment_that_is_named_through_a_link(run, venv, source, tmp_path, enabled):
    venv.install_shop("copy", source, "shop")
    (tmp_path / "link").symlink_to(venv.folder)
    venv.folder = tmp_path / "link"
    assert run({"pyproject.toml": NAME, "shop/__init__.py": NEW}, enabled=enabled) == EXPECTED


def test_a_pth_file_of_no_distribution_keeps_its_other_lines(run, venv, source):
    (venv.site / "dependency.py").unlink()
    write(venv.site, {"easy-install.pth": f"{source}/src\n./egg\n", "egg/dependency.py": ""})
    assert run({"src/shop/__init__.py": NEW}, work_tree=source) == EXPECTED


def test_other_distributions_and_the_metadata_stay(run, venv):
    venv.install({"acme/shop/__init__.py": OLD})
    venv.install({"acme/bank/__init__.py": "", "acme/bank/x.py": ""}, name="bank")
    code = "import acme.bank.x, acme.shop, importlib.metadata as m; acme.shop.main()"
    line = f"python -c \"{code}; print(m.version('the_shop'))\""
    assert run({"pyproject.toml": NAME, "src/acme/shop/__init__.py": NEW}, line) == "new\n1\n"


def test_it_takes_one_setting_and_shows_nothing_beside_the_environment(world, rt, venv, source):
    venv.install_shop("finder", source, "src/shop")
    world.shop.commit("main", {"pyproject.toml": NAME, "src/shop/__init__.py": NEW})
    lines = [PROBE, f"test ! -e {source}/pyproject.toml", "! touch $VIRTUAL_ENV/bin/x"]
    world.configure(checks=lines, venv=str(venv.folder))
    result = rt.run(world.program("python", BODY))
    assert result["passed"] and result["checks"][0]["output"] == EXPECTED

    world.configure(checks=lines, venv=str(source))
    error = failure(rt, world.program("python", BODY))
    assert error.type == "NoSandbox" and f"`venv` is {source}, which is not a" in error.message


@pytest.mark.parametrize("enabled", [True, False])
def test_what_a_killed_worker_would_leave_is_beside_the_checkout(tmp_path, enabled, monkeypatch):
    write(tmp_path, {"work/pyproject.toml": 'project.name = "cronsim"'})
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with confine(Sandbox(enabled), ["true"], tmp_path / "work"):
        assert list(tmp_path.glob("*/**/__checkout__.pth"))
    assert [each.name for each in tmp_path.iterdir()] == ["work"]


def test_the_hosts_own_python_needs_no_setting(tmp_path):
    """The project here is a library that the host really has installed."""
    assert Path(sysconfig.get_path("purelib"), "cronsim/explain.py").exists()
    test = """
import cronsim, importlib.util
def test_it():
    assert cronsim.NEW and not importlib.util.find_spec("cronsim.explain")
"""
    files = {"src/cronsim/__init__.py": "NEW = True", "test_it.py": test}
    write(tmp_path, {"pyproject.toml": '[project]\nname = "cronsim"', **files})
    line = "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 pytest -q"
    assert "1 passed" in commands.run(["sh", "-c", line], tmp_path, Sandbox(), timeout=300).output

import shlex
import subprocess
import sys

import pytest
from support.tsc import tsc


@pytest.mark.parametrize("options", [[], ["--js"], ["--ts"]])
def test_what_it_says_to_run_next_works(ripresa, options):
    made = ripresa("init", "my shop", *options)
    cd, *commands, test = map(shlex.split, made.out.partition("next:\n")[2].splitlines())
    assert (made.code, cd, test) == (0, ["cd", "./my shop"], ["pytest"])

    outcomes = [ripresa(*words[1:], cwd="my shop") for words in commands]
    assert [each.code for each in outcomes] == [3, 0, 0]
    assert outcomes[-1].json == {"receipt": "receipt-first", "parcel": "parcel-piano"}

    folder = ripresa.folder / "my shop"
    tested = subprocess.run(
        [sys.executable, "-Pm", "pytest", *(["--import-mode=importlib"] if options else [])],
        cwd=folder,
        capture_output=True,
    )
    assert b"2 passed" in tested.stdout
    assert (folder / "ripresa.d.ts").exists() == bool(options)


def test_a_typescript_project_has_the_types_of_its_app(ripresa):
    assert "not both" in ripresa("init", "shop", "--js", "--ts").err
    ripresa("init", "shop", "--ts")
    folder = ripresa.folder / "shop"
    assert (folder / "ripresa.d.ts").read_text() == ripresa("types", cwd="shop").out
    assert tsc(folder) == ""
    program = folder / "order.ts"
    program.write_text(program.read_text().replace("{ cents }", "{ cents: item }"))
    assert tsc(folder).startswith("order.ts(")


def test_a_file_in_the_way_stops_everything(ripresa):
    before = (ripresa.folder / "app.py").read_text()
    refused = ripresa("init")
    assert refused.code == 2 and "already has app.py" in refused.err
    assert {each.name: each.read_text() for each in ripresa.folder.iterdir()} == {"app.py": before}
    assert "cannot write to app.py" in ripresa("init", "app.py").err


def test_a_gitignore_is_left_alone(ripresa):
    ripresa.write("shop/.gitignore", "mine")
    made = ripresa("init", "--json", cwd="shop").json
    assert made["files"] == ["ripresa.toml", "app.py", "test_app.py"]
    assert (ripresa.folder / "shop/.gitignore").read_text() == "mine"

import subprocess
import sys
from pathlib import Path

import pytest
from support.command_line import Project

from ripresa import App, Refused, open_project

CONFIG = """
    app = "app.py"

    [repos.shop]
    path = "../shop.git"
    checks = ["true"]

    [repos.wiki]
    path = "git@git.example:wiki.git"

    [roles.coder]
    model = "openai:some-model"
    tools = ["double", "explode", "hold"]
    knowledge = ["docs"]
    paths = ["src/**"]

    [roles.tool]
    command = ["fix", "it all"]
    network = true
    readable = ["tools"]

    [knowledge.docs]
    path = "docs"

    [policy]
    deny = { capabilities = ["explode"] }
    require_approval = ["hold"]
    deny_paths = [".github/**"]
"""
SEARCH = "return ctx.knowledge(source='docs', query='refund')[0]['file']"


@pytest.fixture
def ripresa(tmp_path):
    project = Project(tmp_path)
    project.write("ripresa.toml", CONFIG)
    project.write("docs/a.md", "refunds")
    yield project
    project.close()


def python(project, code):
    command = [sys.executable, "-P", "-c", code]
    return subprocess.check_output(command, cwd=project.folder / "docs", text=True).split()


def test_tables_work_with_no_app_from_any_folder(ripresa):
    ripresa.write("ripresa.toml", '[knowledge.docs]\npath = "docs"')
    assert ripresa("run", f"../{ripresa.program(SEARCH)}", cwd="docs").json == "a.md"


def test_one_call_opens_a_project(ripresa):
    ripresa.write("ripresa.toml", 'store = "s.db"\n[knowledge.docs]\npath = "docs"')
    with open_project(ripresa.folder) as rt:
        assert rt.run(ripresa.folder / ripresa.program(SEARCH)) == "a.md"
    assert (ripresa.folder / "s.db").exists()


def test_paths_are_relative_to_the_file(ripresa):
    app = open_project(ripresa.folder / "ripresa.toml", app=App()).app
    assert app.repos["shop"].path == str(ripresa.folder.parent / "shop.git")
    assert app.repos["wiki"].path == "git@git.example:wiki.git"
    assert app.roles["tool"].readable == [str(ripresa.folder / "tools")]


def test_the_config_and_all_the_apps_files_are_protected(ripresa):
    ripresa.write("app.py", "import ripresa, lib.helper\napp = ripresa.App()")
    ripresa.write("lib/helper.py", "")
    ripresa.write("unrelated.py", "")
    found = python(
        ripresa, "import ripresa\nwith (rt := ripresa.open_project()): print(*rt.app.protected)"
    )
    names = {str(Path(each).relative_to(ripresa.folder)).partition("-")[0] for each in found}
    assert names == {"ripresa.toml", "app.py", "lib/helper.py", ".ripresa/ripresa.db"}


def test_the_file_that_registers_a_repo_is_protected(tmp_path):
    app = App()
    app.repo("shop", tmp_path, checks=("true",))
    assert Path(__file__) in app.protected


def test_an_app_without_them_imports_none_of_it(ripresa):
    ripresa.write("ripresa.toml", 'app = "app.py"')
    flow = ripresa.folder / ripresa.program("return ctx.call('flaky', retry={'backoff': 0})")
    loaded = python(
        ripresa,
        "import pathlib, ripresa, sys\n"
        f"with ripresa.open_project() as rt: rt.run(pathlib.Path({str(flow)!r}))\n"
        "print(*sys.modules)",
    )
    heavy = (
        "ripresa.agents",
        "ripresa.repos",
        "ripresa.app.wiring",
        "mcp",
        "pydantic_ai",
        "jsonschema",
    )
    assert "ripresa.worker" in loaded and not [name for name in loaded if name.startswith(heavy)]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("[repo.shop]", "unknown key 'repo'; did you mean 'repos'?"),
        ("[repos.shop]\npath = 'x'\ncheck = []", "'repos.shop.check'; did you mean 'checks'?"),
        ("[repos.shop]", "repos.shop: Object missing required field `path`"),
        ("[repos]\nshop = 'x'", "`repos[...]`"),
        ("[roles.r]\nmodle = 'x'", "'roles.r.modle'; did you mean 'model'?"),
        ("[roles.r]\npaths = 'x'", "`roles.r.paths`"),
        ("[roles.r]\nmodel = 'a:b'\ncommand = ['c']", "roles.r: a role has a `model` or"),
        ("[roles.'a b']", "'a b' is not a name"),
        ("[knowledge.k]\npath = 'absent'", "knowledge.k: there is no folder"),
        ("[mcp.m]\nurl = 'ftp://x'", "mcp.m: `url` starts with"),
    ],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, table, message):
    (tmp_path / "ripresa.toml").write_text(table)
    with pytest.raises(Refused) as refusal:
        open_project(tmp_path)
    assert "ripresa.toml: " in str(refusal.value) and message in str(refusal.value)


def test_a_name_is_registered_once(ripresa):
    app = App()
    app.role("coder")
    with pytest.raises(Refused, match=r"roles\.coder is registered twice"):
        open_project(ripresa.folder, app=app)


def test_unknown_names_and_unchecked_repos_stop_a_run_before_it_starts(ripresa):
    flow = ripresa.program(
        "ctx.agent(role='codr', prompt='p')",
        "ctx.check(repo='shp', branch='b')",
        "ctx.knowledge(source='other', query='q')",
        "ctx.integrate(repo='wiki', branch='b')",
        "ctx.integrate(repo='shop', branch='b')",
        "ctx.review(repo='shop', branch='b', role='critic')",
        "ctx.agent(role='tool', repo='blog', branch='b', prompt='p')",
    )
    refused = ripresa("run", flow, "--json")
    found = refused.json["diagnostics"]
    assert [(each["line"], each["code"]) for each in found] == [
        (2, "unknown-role"),
        (3, "unknown-repo"),
        (4, "unknown-knowledge"),
        (5, "unchecked"),
        (7, "unknown-role"),
        (8, "unknown-repo"),
    ]
    assert found[0]["fix"] == "did you mean 'coder'?" and "[knowledge.other]" in found[2]["fix"]
    assert refused.code == 2 and not (ripresa.folder / ".ripresa").exists()


def test_check_shows_what_a_role_can_reach(ripresa):
    flow = ripresa.program("ctx.agent(role='coder', prompt='p')")
    shown = ripresa("check", flow)
    assert shown.code == 0 and "the role 'coder': policy does not allow 'explode'" in shown.err
    assert "double, explode (denied by policy), hold (needs approval)" in shown.out
    assert all(text in shown.out for text in ("openai:some-model", "src/**", ".github/**"))
    assert "role tool" not in shown.out


def test_a_computed_role_may_be_any(ripresa):
    flow = ripresa.program("ctx.agent(role=ctx.params, prompt='p')")
    roles = ripresa("check", flow, "--json").json["roles"]
    assert roles["coder"]["denied"] == ["explode"] and not roles["coder"]["network"]
    assert roles["tool"]["command"] == ["fix", "it all"] and roles["tool"]["network"]


def test_a_roles_unknown_tool_is_an_error(ripresa):
    ripresa.write("ripresa.toml", CONFIG.replace('"double"', '"doubl"'))
    refused = ripresa("check", ripresa.program("ctx.agent(role='coder', prompt='p')"))
    assert refused.code == 2 and "the role 'coder': there is no capability 'doubl'" in refused.err

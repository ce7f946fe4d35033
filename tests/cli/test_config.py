import os

import pytest

from ripresa import Refused
from ripresa.app.config import find_config, read_config


def test_paths_are_relative_to_a_config_in_a_parent(ripresa):
    text = '\ufeffapp = "host.main:shop"\r\nstore = "città/s.db"\r\n[limits]\r\nsteps = 1\r\n'
    ripresa.write("ripresa.toml", text.encode())
    ripresa.write("host/main.py", "from app import app as shop")
    ripresa.write("deep/er/f.py", "def run(ctx):\n  while True: ctx.call('double', {'n': 1})")
    failed = ripresa("run", "f.py", "--json", cwd="deep/er")
    assert failed.json["step_count"] == 1 and "limit steps" in failed.json["error"]["message"]
    assert (ripresa.folder / "città/s.db").exists()


def test_a_flag_beats_the_environment_which_beats_the_config(ripresa):
    ripresa.write("ripresa.toml", 'store = "config.db"')
    env = {"RIPRESA_STORE": "env.db"}
    assert "config.db" in ripresa("list").err
    assert "env.db" in ripresa("list", env=env).err
    assert "before.db" in ripresa("--store", "before.db", "list", env=env).err
    assert "after.db" in ripresa("--store", "before.db", "list", "--store=after.db", env=env).err


def test_a_file_beside_the_app_does_not_replace_a_library(ripresa):
    ripresa.write("pydantic.py", "raise SystemExit('imported by the host')")
    flow = ripresa.program("return ctx.call('double', {'n': 1})")
    assert ripresa("run", flow, env={"RIPRESA_APP": "app.py"}).json == 2


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"stor = 'x'", "unknown key 'stor'; did you mean 'store'?"),
        (b"[limits]\nstep = 1", "unknown key 'limits.step'; did you mean 'steps'?"),
        (b"[limits]\nsteps = 0", "limits.steps"),
        (b"[policy]\nmax_step = 1", "'policy.max_step'; did you mean 'max_steps'?"),
        (b"[policy.deny]\nentites = []", "'policy.deny.entites'; did you mean 'entities'?"),
        (b"[policy.deny]\noperations = ['slep']", "did you mean `sleep`?"),
        (b"[policy.max_calls]\ndouble = -1", "policy.max_calls"),
        (b"sandbox = 'no'", "sandbox"),
        (b"retention = 30", 'retention takes an age with a unit, such as "30d", not 30'),
        (b"retention = false", "retention takes an age with a unit"),
        (b"retention = '0d'", 'retention must be "1s" or longer'),
        (b"retention = '1 month'", "retention: '1 month' is not a duration"),
        (b"[retention]\nfailed = '-1d'", "retention.failed: a duration must be"),
        (b"[retention]\nhalted = '1d'", "'halted' is no status of a finished run"),
        (b"\napp = app.py", "line 2, column 7"),
        (b"app = '\xff'", "utf-8"),
    ],
)
def test_a_bad_config_is_refused_with_its_place(tmp_path, data, message):
    path = tmp_path / "ripresa.toml"
    path.write_bytes(data)
    with pytest.raises(Refused) as refusal:
        read_config(path)
    assert str(path) in str(refusal.value) and message in str(refusal.value)


def test_policy_refuses_a_program_before_it_starts(ripresa):
    ripresa.write("ripresa.toml", 'app = "app.py"\n[policy.deny]\ncapabilities = ["exp*"]')
    flow = ripresa.program("ctx.call('explode')")
    for command in ("check", "run"):
        refused = ripresa(command, flow)
        assert refused.code == 2 and "policy does not allow 'explode'" in refused.err
        assert "flow.py:2:5" in refused.err


def test_policy_asks_for_approvals_and_keeps_to_a_budget(ripresa):
    policy = '[policy]\nrequire_approval = ["double"]\nmax_calls = { double = 1 }'
    ripresa.write("ripresa.toml", f'app = "app.py"\n{policy}')
    flow = ripresa.program("while True: ctx.call('double', {'n': 21})")
    waiting = ripresa("run", flow, "--id", "r")
    assert waiting.code == 3 and "of double" in waiting.err and "21" in waiting.err
    ripresa(*ripresa.suggested(waiting.err, "approve"))
    spent = ripresa("resume", "r")
    assert spent.code == 1 and "max_calls of double" in spent.err


def test_another_users_config_in_a_parent_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "ripresa.toml"
    path.touch()
    if os.getuid() == 0:
        os.chown(path, 4321, -1)
    else:
        monkeypatch.setattr(os, "getuid", lambda: path.stat().st_uid + 1)
    assert find_config(tmp_path) == path
    with pytest.raises(Refused, match="another user"):
        find_config(tmp_path / "below")

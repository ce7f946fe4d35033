"""`backup`, `restore` and `reopen`, on a store and through a server."""

import os

import pytest
from support.serving import serving

from ripresa import StoreError, connect, source_from_text
from ripresa.store.contract import DumpedMessage

APP = """
from ripresa import App
app = App()

@app.capability(at_most_once=True)
def ship():
    return "shipped"
"""
# None of the commands may load the app.
NO_APP = {"RIPRESA_APP": "missing.py"}


@pytest.fixture
def shop(ripresa):
    ripresa.write("app.py", APP)
    program = ripresa.program('return ctx.call("ship")')
    assert ripresa("start", program, "--id", "o-1", "--app", "app.py").code == 0
    return ripresa


def test_a_restored_run_says_how_to_go_on(shop):
    said = shop("backup", "shop.backup", env=NO_APP)
    assert said.code == 0 and "backed up 1 run (1 unfinished) to shop.backup" in said.out
    refused = shop("restore", "shop.backup")
    assert refused.code == 2 and "not empty" in refused.err
    info = shop("restore", "shop.backup", "--store", "new.db", "--json", env=NO_APP).json
    assert info == {"taken_at": info["taken_at"], "move": False, "runs": 1, "unfinished": 1}

    halted = shop("resume", "o-1", "--store", "new.db", "--app", "app.py")
    assert halted.code == 4 and "ship runs at most once" in halted.err
    assert shop.suggested(halted.err, "cancel")[:2] == ["cancel", "o-1"]
    assert shop(*shop.suggested(halted.err, "retry")).json == "shipped"


def test_a_move_and_the_way_back(shop):
    finish = shop.suggested(shop("backup", "shop.backup", "--move", env=NO_APP).out, "restore")
    for command in ("list", "worker"):
        refused = shop(command)
        assert refused.code == 2 and "ripresa reopen" in refused.err
    assert shop(*finish).code == 0
    assert shop("resume", "o-1", "--store", "NEW_STORE", "--app", "app.py").json == "shipped"
    assert shop("reopen", env=NO_APP).code == 0
    assert shop("resume", "o-1", "--app", "app.py").code == 4


def test_a_server_gives_a_backup_only_to_an_admin(ripresa):
    with serving(ripresa.folder) as served:
        served.runtime.run(source_from_text("def run(ctx): return 7", "python"), id="r")

        def through(token, *words):
            return ripresa(*words, "--server", served.url, env={"RIPRESA_TOKEN": token})

        admin, others = served.mint("admin"), served.mint("read", "run", "others", "publish")
        for token, words, why in [
            (others, ["backup", "b"], "admin"),
            (admin, ["backup", "b", "--move"], "a server is a worker"),
            (admin, ["restore", "b"], "not through a server"),
        ]:
            said = through(token, *words)
            assert said.code == 2 and why in said.err, said.err
        assert not [name for name in os.listdir(ripresa.folder) if name.strip(".")[0] == "b"]
        assert through(admin, "backup", "b", "--json").json["runs"] == 1
    assert ripresa("restore", "b", "--store", "new.db").code == 0
    assert ripresa("resume", "r", "--store", "new.db").json == 7


@pytest.mark.parametrize(("items", "why"), [(0, "the disk broke"), (5, "no answer from")])
def test_a_store_that_fails_under_a_server_gives_no_backup(tmp_path, monkeypatch, items, why):
    async def dump(store):
        for _ in range(items):
            yield DumpedMessage("run/r", bytes(1 << 20))
        raise StoreError("the disk broke")

    monkeypatch.setattr("ripresa.store.sqlite.SqliteStore.dump", dump)
    (folder := tmp_path / "backups").mkdir()
    with (
        serving(tmp_path) as served,
        connect(served.url, served.token) as client,
        pytest.raises(StoreError, match=why),
    ):
        client.backup(folder / "b")
    assert os.listdir(folder) == []

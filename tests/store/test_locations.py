"""What a user may give as a store, and how it is shown."""

import asyncio
import sys

import pytest

from ripresa import Refused
from ripresa.store.locations import open_store, without_secrets


@pytest.mark.parametrize(
    ("location", "shown"),
    [
        ("postgresql://ada:hunter2@db:5432/shop", "postgresql://ada@db:5432/shop"),
        ("postgresql://ada:hun/t?er#@2:@db/shop", "postgresql://ada@db/shop"),
        ("postgresql://ada:12/34@db/shop", "postgresql://ada@db/shop"),
        ("postgresql://ada@corp:hunter2@[::1]/shop", "postgresql://ada@corp@[::1]/shop"),
        ("postgresql://:hunter2@db", "postgresql://@db"),
        ("postgresql://ada:hunter2@db/shop?user=a@b", "postgresql://ada@db/shop?user=a@b"),
        ("postgresql://db:5432/shop?password=hun@ter2", "postgresql://db:5432/shop"),
        ("postgresql://db?pass%77ord=hunter2", "postgresql://db"),
        ("postgresql://db?a=1&sslPassword=x&password=y&b=2", "postgresql://db?a=1&b=2"),
        ("postgresql://ada:hunter2@db/shop?password=x", "postgresql://ada@db/shop"),
        ("postgresql://ada:hunter2@db/shop?", "postgresql://ada@db/shop"),
        ("postgresql://ada:hunter2@db/shop?ssl-mode", "postgresql://ada@db/shop?ssl-mode"),
        ("postgresql://ada:hunter2&secret@db/shop?a=1", "postgresql://ada@db/shop?a=1"),
        ("postgresql://db?scram_client_key=hunter2", "postgresql://db"),
        ("host=db password=hunter2", "host=..."),
        ("s3://b/p?secret_access_key=x&session_token=y", "s3://b/p"),
        ("s3://b/p?endpoint=http://key:hunter2@s3:9000", "s3://b/p?endpoint=http://key@s3:9000"),
    ],
)
def test_secrets_are_left_out(location, shown):
    assert without_secrets(location) == shown


@pytest.mark.parametrize(
    "location",
    [
        "runs:of@today?password=1.db",
        "/data/host=a/runs.db",
        "postgresql://ada@db:5432/shop?sslmode=require",
        "postgresql://db:5432/shop?user=ada@corp",
        "postgresql://[::1]:5432,db:5433/shop?user=ada@corp",
        "restate://a:8080,b:8080/shop?admin=a:9070,b:9070",
    ],
)
def test_a_location_without_secrets_is_shown_as_it_is(location):
    assert without_secrets(location) == location


@pytest.mark.parametrize(
    "location",
    [
        *("", ":memory:", "mysql://ada:hunter2@db/shop", "sqlite:///state.db"),
        *("postgresql+psycopg://ada:hunter2@db", "postgresql:/ada:hunter2@db/shop", "s3:bucket"),
        *("host=db user=ada password=hunter2", "password=hunter2:x dbname=shop"),
    ],
)
def test_what_is_no_store_is_refused_and_makes_no_file(location, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Refused, match="is not a store: give the path") as refusal:
        asyncio.run(open_store(location))
    assert "hunter2" not in str(refusal.value) and not list(tmp_path.iterdir())


def test_a_path_may_start_from_the_home_folder(tmp_path, monkeypatch):
    async def create():
        await (await open_store("~/runs/postgres")).close()

    monkeypatch.setenv("HOME", str(tmp_path))
    asyncio.run(create())
    assert (tmp_path / "runs/postgres").is_file()


@pytest.mark.parametrize(
    ("scheme", "extra", "library"),
    [
        ("postgresql", "postgres", "psycopg"),
        ("postgres", "postgres", "psycopg"),
        ("restate", "restate", "aiohttp"),
        ("s3", "s3", "slatedb"),
    ],
)
def test_a_missing_extra_names_itself(scheme, extra, library, monkeypatch):
    for name in list(sys.modules):
        if name.startswith((f"ripresa.store.{extra}", f"{library}.")):
            monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(Refused, match=rf"extra {extra} .*pip install .*{library}") as refusal:
        asyncio.run(open_store(f"{scheme}://ada:hunter2@127.0.0.1:1/shop"))
    assert "hunter2" not in str(refusal.value)

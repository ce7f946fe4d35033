"""`--store URL`. No output may hold a password or a key."""

import os
import socket

import pytest
from support.backends import require
from support.command_line import Outcome, Project

PASSWORD = "hunter2"


class Discreet(Project):
    def __call__(self, *arguments, **options):
        return checked(super().__call__(*arguments, **options))


def checked(outcome):
    said = outcome.out + outcome.err
    for secret in (PASSWORD, os.environ.get("AWS_SECRET_ACCESS_KEY", PASSWORD), "Traceback"):
        assert secret not in said
    return outcome


def with_password(url):
    return url.replace("@", f":{PASSWORD}@")


@pytest.fixture
def ripresa(tmp_path):
    project = Discreet(tmp_path)
    yield project
    project.close()


def test_a_run_goes_from_one_command_to_the_next(ripresa, back_end):
    store = ("--store", with_password(back_end.new_store()) if back_end else "state.db")
    flow = ripresa.program("return ctx.call('double', {'n': ctx.wait_signal('go')})")
    waiting = ripresa("run", flow, "--id", "r", "--app", "app.py", *store)
    assert waiting.code == 3, waiting.err
    suggested = ripresa.suggested(waiting.err, "signal")
    assert ripresa(*("21" if word == "JSON" else word for word in suggested)).code == 0
    assert ripresa("resume", "r", "--app", "app.py", *store).json == 42
    shown = ripresa("show", "r", "--json", env={"RIPRESA_STORE": store[1]}).json
    assert (shown["status"], shown["result"]) == ("completed", 42)
    assert not (ripresa.folder / ".ripresa").exists()


def test_a_worker_names_its_store(ripresa, postgres):
    url = postgres.new_store()
    ripresa.write("ripresa.toml", f'store = "{with_password(url)}"')
    worker = ripresa.spawn("worker")
    assert url in worker.stdout.readline()
    worker.terminate()
    assert checked(Outcome(worker)).code == 0


@pytest.mark.parametrize(
    "url",
    [
        f"postgresql://ada:{PASSWORD}@{{address}}/shop",
        f"postgresql://{{address}}/shop?password={PASSWORD}",
        "restate://{address}/shop?admin={address}",
        "s3://bucket/shop",
    ],
)
def test_a_server_that_does_not_answer_is_named(ripresa, url):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        port = deaf.getsockname()[1]
        variables = {
            "AWS_ACCESS_KEY_ID": "ada",
            "AWS_SECRET_ACCESS_KEY": PASSWORD,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "RIPRESA_RESTATE_KEY": "publickeyv1_" + "1" * 32,
        }
        store = url.format(address=f"127.0.0.1:{port}")
        said = ripresa("list", "--json", "--store", store, env=variables)
    error = said.json["error"]
    assert (said.code, error["type"]) == (2, "Unreachable"), error
    assert str(port) in error["message"] and len(error["message"]) < 400


@pytest.mark.parametrize("scheme", ["postgresql:/", "mysql://"])
def test_a_mistyped_url_is_refused(ripresa, scheme):
    said = ripresa("list", "--store", f"{scheme}ada:{PASSWORD}@127.0.0.1/shop")
    assert said.code == 2 and "is not a store" in said.err


def test_run_sits_out_a_restart_of_postgres(ripresa, tmp_path_factory):
    flow = ripresa.program("return [ctx.call('hold'), ctx.call('double', {'n': 1})]")
    with require("postgres")(tmp_path_factory.mktemp("postgres")) as postgres:
        store = with_password(postgres.new_store())
        running = ripresa.spawn("run", flow, "--app", "app.py", "--store", store)
        ripresa.wait_for("entered")
        postgres.kill()
        ripresa.write("released", "")
        assert any("cannot look for work" in line for line in running.stderr)
        postgres.start()
        done = checked(Outcome(running))
    assert (done.code, done.json) == (0, ["held", 2]), done.err
    assert (ripresa.folder / "entered").read_text() == "x"

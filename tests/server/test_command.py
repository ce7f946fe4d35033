"""`ripresa serve` and `ripresa token`, as real processes."""

import json
import signal
from contextlib import closing

import httpx
import pytest
from support.command_line import Outcome, Project
from support.serving import ok, program, refusal


@pytest.fixture
def project(tmp_path):
    with closing(Project(tmp_path)) as project:
        config = 'app = "app.py"\n[server]\nport = 0\nexpose.capabilities = ["hold", "double"]'
        project.write("ripresa.toml", config)
        yield project


def serve(project):
    process = project.spawn("serve", "--json")
    return process, json.loads(process.stdout.readline())


def send(ready, token, method, path, body=None):
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.request(method, ready["url"] + path, json=body, headers=headers, trust_env=False)


def test_the_first_token_is_shown_once_and_a_stop_lets_steps_finish(project):
    process, first = serve(project)
    token = first["token"]
    assert first["url"].startswith("http://127.0.0.1:")
    start = {"program": program('return ctx.call("hold")'), "id": "held"}
    ok(send(first, token, "POST", "/v1/runs", start))
    project.wait_for("entered")
    process.send_signal(signal.SIGTERM)
    assert "stopping" in process.stderr.readline()
    project.write("released", "")
    assert Outcome(process).code == 0

    _, second = serve(project)
    assert second["token"] is None
    assert ok(send(second, token, "GET", "/v1/runs/held?wait=4"))["result"] == "held"
    ok(send(second, token, "POST", "/v1/runs", {"program": program("pass"), "wait": 20}))
    assert 'workflow="job"' in send(second, token, "GET", "/metrics").text
    assert (project.folder / "entered").read_text() == "x"
    taken = project("serve", "--port", second["url"].rpartition(":")[2])
    assert taken.code != 0 and "cannot listen" in taken.err


def test_tokens_are_made_and_revoked_while_it_serves(project):
    _, ready = serve(project)
    project.write("ci.toml", '[policy]\ndeny.capabilities = ["double"]')
    token = project(
        "token", "create", "ci", "--scope", "run,read", "--policy", "ci.toml"
    ).out.strip()
    start = {"program": program('ctx.call("double", {"n": 1})')}
    assert refusal(send(ready, token, "POST", "/v1/runs", start)) == (422, "InvalidProgram")
    listed = project("token", "list", "--json")
    assert listed.json[0]["scopes"] == ["read", "run"] and token not in listed.out
    assert "already" in project("token", "create", "ci", "--scope", "read").err
    assert "not a scope" in project("token", "create", "x", "--scope", "raed").err
    assert project("token", "revoke", "ci").code == 0
    assert refusal(send(ready, token, "GET", "/v1/runs")) == (401, "Unauthorized")
    assert "no token" in project("token", "revoke", "ci").err


def test_a_later_start_says_how_to_make_a_token_that_can_act(project):
    project("token", "create", "first", "--scope", "read")
    process = project.spawn("serve")
    said = [process.stdout.readline() for _ in range(3)]
    assert (
        "token create NAME --scope read,run,signal,others,publish,approve,delete,admin" in said[1]
    )
    assert "the console" in said[2]

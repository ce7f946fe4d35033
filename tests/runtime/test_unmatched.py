"""Entries of a policy and limits of an app that match nothing are reported, and refuse nothing."""

import asyncio
import logging

import pytest

from ripresa import App, Done, Policy, Runtime, source_from_text
from ripresa.runtime.unmatched import in_policies

PROGRAM = source_from_text("def run(ctx): return 1", "python")


@pytest.fixture
def app(tmp_path):
    app = App()
    app.capability("payments.refund")(lambda: None)
    app.knowledge("manuals")(lambda query, limit: [])

    @app.entity
    class Account:
        def close(self): ...

    @app.machine("export", phases=["write"])
    class Export:
        tenant: str

        def write(self):
            return Done()

    return app


def warnings(app, policy=None):
    found = asyncio.run(Runtime(app, policy=policy).check(PROGRAM))
    assert {(each.code, each.severity) for each in found} <= {("unmatched-rule", "warning")}
    return [f"{each.message}; {each.fix}" for each in found]


@pytest.mark.parametrize(
    ("policy", "place", "advice"),
    [
        (Policy(max_calls={"agent": 1}), "max_calls has 'agent'", "ctx.agent is an operation"),
        (Policy(max_calls={"payments": 1}), "max_calls", "did you mean 'payments.*'"),
        (Policy(max_calls={"Account": 1}), "max_calls", "among the entities"),
        (Policy(require_approval=["payment.*"]), "require_approval", "did you mean 'payments.*'"),
        (Policy(deny={"capabilities": ["payments.refnud"]}), "deny.cap", "'payments.refund'"),
        (Policy(deny={"capabilities": ["shell.*"]}), "deny.cap", "another worker's app"),
        (Policy(allow={"entities": ["account"]}), "allow.entities", "did you mean 'Account'"),
        (Policy(deny={"roles": ["manuals"]}), "deny.roles", "among the knowledge"),
        (Policy(deny={"knowledge": ["manual"]}), "deny.knowledge", "did you mean 'manuals'"),
        (Policy(deny={"repos": ["site"]}), "deny.repos", "another worker's app"),
        (Policy(deny={"workflows": ["export"]}), "deny.workflows", "use `capabilities`"),
        (Policy(require_review=True), "require_review", "has no repo"),
    ],
)
def test_check_names_the_entry_and_what_was_meant(app, policy, place, advice):
    (warning,) = warnings(app, policy)
    assert place in warning and advice in warning


@pytest.mark.parametrize("pattern", ["../secrets", "src\\keys", "*.{pem,key}", "!docs", " a"])
def test_a_pattern_that_no_path_has(pattern):
    (warning,) = warnings(App(), Policy(approve_paths=[pattern, "[id].js", "/ci/**"]))
    assert f"approve_paths has {pattern!r}" in warning


def test_entries_that_match_or_cannot_be_judged_are_not_reported(app):
    lists = {"capabilities": ["payments.*", "export"], "signals": ["go"], "workflows": ["later"]}
    policy = Policy(allow=lists, deny={"roles": ["*"]}, max_calls={"*": 5})
    assert warnings(app, policy) == []
    assert warnings(App(), policy) == []


def test_whoever_submits_code_is_not_told(app):
    assert warnings(app, (Policy(max_calls={"agent": 1}), Policy(untrusted=True))) == []


def test_a_limit_on_a_field_that_the_machine_lacks(app):
    app.limit("export", key="tennant")
    (warning,) = warnings(app)
    assert "did you mean 'tenant'" in warning


@pytest.fixture
def logged(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("ripresa"), "propagate", True)
    return lambda: [each.getMessage() for each in caplog.records if each.name == "ripresa"]


def test_a_worker_says_it_once_and_runs_all_the_same(app, world, logged):
    with Runtime(app, world.store, policy=Policy(max_calls={"agent": 1})) as rt:
        assert len(logged()) == 1
        for _ in range(2):
            assert rt.run(PROGRAM, policy=Policy(require_approval=["refund"])) == 1
    first, second = logged()
    assert "max_calls has 'agent'" in first and "did you mean 'payments.refund'" in second


def test_workflows_are_judged_by_what_is_published(app, world, logged):
    with Runtime(app, world.store) as rt:
        rt.publish(PROGRAM, "refund")
    for name in ("refnud", "payments.refund", "published_later", "export"):
        app.limit(name, concurrency=1)
    with Runtime(app, world.store, policy=Policy(deny={"workflows": ["refund.py", "refund@2"]})):
        denied, misspelt, capability = logged()
    assert "deny.workflows has 'refund.py'" in denied and "did you mean 'refund'" in denied
    assert "app.limit has 'refnud'" in misspelt and "did you mean 'refund'" in misspelt
    assert "@app.capability(concurrency=)" in capability


def test_a_run_that_lacks_the_key_of_its_limit(app, world, logged):
    app.limit("refund", key="customer")
    with Runtime(app, world.store, serve=False) as rt:
        rt.publish(PROGRAM, "refund")
        rt.run("refund", {"customer": 1})
        assert logged() == []
        rt.run("refund", {"customer_id": 1})
    (warning,) = logged()
    assert "did you mean 'customer_id'" in warning


def test_a_required_reviewer_that_is_no_role_is_reported():
    app = App()
    app.repo("shop", "shop.git")
    app.role("security", command=["true"])
    [found] = in_policies([Policy(require_review=["security", "securty"])], app)
    assert "'securty'" in found.message and found.fix == "did you mean 'security'?"

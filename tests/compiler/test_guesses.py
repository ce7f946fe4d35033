"""What the compiler only guesses is granted and flagged, and is no reason to refuse a program."""

import msgspec
import pytest
from support.compiling import codes, javascript, python, views_in

from ripresa import App
from ripresa.compiler import source_from_text
from ripresa.protocol.policy import Policy
from ripresa.protocol.views import PinnedManifest, check_pin
from ripresa.runtime.diagnosis import diagnose
from ripresa.testing import Kit

HIDDEN = """
function Job(ctx) { this.ctx = ctx; }
Job.prototype.go = function () { %s };
export function run(ctx) { return new Job(ctx).go(); }
"""
PREFIXES = """
def send(ctx, service, op): return ctx.call(f"{service}.{op}")
def run(ctx): send(ctx, "orders", "get"); send(ctx, "mail", "send")
"""
SAVED = """{"operations": ["call"], "capabilities": ["a"], "pin": {"format": 1,
"source": "6cf421ea900732ae5d6e70b7699de4e29921e164abb3725a07bda38ff84b4c17",
"hash": "54cd60859a15271bf864704d601247e53465ef54d1d8e83736e01ec2397fa021"}}"""


@pytest.fixture
def app():
    app = App()
    for name in ("orders.get", "mail.send"):
        app.capability(name)(lambda: 1)
    return app


def findings(artifact, app, *policies, profile="durable"):
    found = diagnose(artifact, profile, app, policies)
    return [(each.severity, each.code) for each in found if each.code != "context-escapes"]


def test_every_kind_of_name_is_guessed(app):
    artifact = javascript(
        HIDDEN
        % """
        const c = this.ctx;
        c.call("gone"); c.call_entity("Cart", 1, "add"); c.spawn("child"); c.wait_signal("go");
        c.agent({role: "coder", repo: "shop"}); c.knowledge({source: "wiki", query: "q"});
        """
    )
    assert {
        *("capabilities:gone", "entities:Cart", "workflows:child", "signals:go"),
        *("roles:coder", "repos:shop", "knowledge:wiki", "operations:spawn"),
    } <= set(artifact.manifest.guessed)
    nothing = Policy(allow={section: [] for section in artifact.manifest.sections()})
    for policies in ((), (nothing,)):
        found = findings(artifact, app, *policies, profile="transient")
        assert {severity for severity, _ in found} == {"warning"}


@pytest.mark.parametrize(
    ("name", "policy", "error"),
    [
        ("orders.get", Policy(deny={"capabilities": ["orders.*"]}), "Denied"),
        ("orders.get", Policy(allow={"operations": ["sleep"]}), "Denied"),
        ("gone", None, "UnknownCapability"),
    ],
)
def test_a_guess_gets_no_more_than_policy_and_the_app_give(app, name, policy, error):
    source = source_from_text(HIDDEN % f'return this.ctx.call("{name}");', "javascript")
    with Kit(app, policy=policy) as kit:
        assert kit.run(source).error.type == error


def test_names_that_only_may_be_made_are_not_blamed(app):
    artifact = python(PREFIXES)
    assert "capabilities:orders.send" in artifact.manifest.guessed
    assert findings(artifact, app) == []
    assert findings(artifact, app, Policy(deny={"capabilities": ["mail.*"]})) == [
        ("warning", "policy")
    ]


def test_a_call_none_of_whose_names_can_work_is_an_error(app):
    assert set(findings(python(PREFIXES), App())) == {("error", "unknown-capability")}
    assert ("error", "policy") in findings(
        python(PREFIXES), app, Policy(deny={"capabilities": ["*"]})
    )


@pytest.mark.parametrize(
    ("body", "severity"),
    [
        ('ctx.call("orders.get" if ctx.params else "mail.sned")', "error"),
        ('step = lambda n: ctx.call(n); step("orders.get"); step("mail.sned")', "error"),
        ('[ctx.call(n, a) for n, a in [("orders.get", {}), ("mail.sned", {})]]', "error"),
        ('ctx.call({"x": "orders.get", "y": "mail.sned"}[ctx.params["k"]])', "error"),
        ('n = "orders.get"; n = "mail.sned"; ctx.call(n)', "warning"),
        ('[ctx.call(n) for n in ["orders.get", "mail.sned"] if n in ctx.params]', "warning"),
    ],
)
def test_a_misspelt_name_is_an_error_if_it_is_sure(app, body, severity):
    assert findings(python(f"def run(ctx): {body}"), app) == [(severity, "unknown-capability")]


def test_an_option_under_a_computed_key_is_no_role(app):
    for artifact in (
        javascript('function run(ctx) { ctx.agent({[ctx.params.key]: "text"}); }'),
        python('def run(ctx): ctx.agent(**{ctx.params["key"]: "text"})'),
    ):
        assert (artifact.manifest.roles, findings(artifact, app)) == (("*",), [])


def test_a_name_from_the_params_is_refused_where_ctx_is_hidden_too():
    artifact = javascript(HIDDEN % "return this.ctx.call(this.ctx.params.name);")
    assert "computed-capability" in codes(artifact)


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("mail.*", []), ("m*", []), ("mail.send", []), ("orders.*", ["computed-capability"])],
)
def test_a_computed_name_needs_a_pattern_that_can_match_it(pattern, expected):
    text = f'CAPABILITIES = ["{pattern}"]\ndef run(ctx): ctx.call(f"mail.{{ctx.params}}")'
    assert codes(python(text)) == expected


def test_a_helper_that_nothing_calls_grants_nothing():
    artifact = python('def unused(ctx): ctx.call("b")\ndef run(ctx): ctx.call("a")')
    assert (artifact.manifest.capabilities, artifact.manifest.guessed) == (("a",), ())


def test_a_manifest_from_before_guesses_keeps_its_pin():
    saved = msgspec.json.decode(SAVED, type=PinnedManifest)
    today = views_in("python", 'def run(ctx): ctx.call("a")').manifest
    check_pin(saved, today.pin.source)
    assert saved == today

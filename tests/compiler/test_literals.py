import pytest
from support.blame import blamed
from support.compiling import javascript, python


def in_python(body):
    return python("def run(ctx):\n    " + body.replace("\n", "\n    "))


def in_javascript(body):
    return javascript(f"function run(ctx) {{ {body} }}")


@pytest.mark.parametrize("compile_", [in_python, in_javascript])
@pytest.mark.parametrize(
    ("body", "code", "culprit"),
    [
        ('ctx.sleep("5 minutes")', "bad-duration", '"5 minutes"'),
        ("ctx.sleep(-1.5)", "bad-duration", "-1.5"),
        ("ctx.sleep([1])", "bad-option", "[1]"),
        ("ctx.sleep()", "bad-arguments", "ctx.sleep()"),
        ('ctx.sleep(1, {"until": 2})', "bad-arguments", '"until"'),
        ('ctx.sleep({"untl": 2})', "unknown-option", '"untl"'),
        ('ctx.sleep({"until": "2030-01-01T09:00"})', "bad-moment", '"2030-01-01T09:00"'),
        ('ctx.sleep({"until": 1900000000000})', "bad-moment", "1900000000000"),
        ('ctx.call("a", 5)', "bad-option", "5"),
        ('ctx.call("a", {}, {"retry": 3})', "bad-option", "3"),
        ('ctx.call("a", {}, {"retry": {"attempts": 0, "on": ctx.params}})', "bad-option", "0"),
        ('ctx.call("a", {}, {"retry": {"on": "OSError"}})', "bad-option", '"OSError"'),
        ('ctx.call("a", {}, {"retry": {"atempts": 2}})', "unknown-option", '"atempts"'),
        ('ctx.call("a", {}, {"retry": {"backoff": "é"}})', "bad-duration", '"é"'),
        ('ctx.map([], ctx.log, {"limit": 0})', "bad-option", "0"),
        ('ctx.continue_as_new({}, {"version": "new"})', "bad-option", '"new"'),
        ('ctx.lock(["A", 1], ctx.now)', "bad-option", '["A", 1]'),
        ('ctx.check({"repo": "shop"})', "bad-arguments", 'ctx.check({"repo": "shop"})'),
        ('ctx.call("a", {"x": ["\\ud800"]})', "bad-value", '"\\ud800"'),
        ("ctx.parallel([ctx.now, ctx.sleep(1)])", "bad-branch", "ctx.sleep(1)"),
        ('ctx.race({"a": ctx.sleep(1)})', "bad-branch", "ctx.sleep(1)"),
    ],
)
def test_a_bad_literal_in_either_language(compile_, body, code, culprit):
    assert blamed(compile_(body), code) == culprit


@pytest.mark.parametrize(
    ("compile_", "body", "code", "culprit"),
    [
        (in_python, "ctx.call('a', {'x': {1, 2}})", "bad-value", "{1, 2}"),
        (in_python, "ctx.call('a', {'x': {1: 2}})", "bad-value", "1"),
        (in_python, "ctx.set_status(1j)", "bad-value", "1j"),
        (in_python, "ctx.call('a', timout=1)", "unknown-option", "timout"),
        (in_python, "wait = 'soon'\nctx.sleep(wait); ctx.sleep(wait)", "bad-duration", "'soon'"),
        (in_python, "o = {'timeout': 'x'}\nctx.call('a', **o)", "bad-duration", "'x'"),
        (in_javascript, "ctx.call('a', {x: NaN})", "bad-value", "NaN"),
        (in_javascript, "ctx.call('a', {x: () => 1})", "bad-value", "() => 1"),
        (in_javascript, "const o = {rep: 'a'}; ctx.check({...o})", "unknown-option", "rep"),
        (
            in_python,
            "with ctx.lock([['A', 1]]): ctx.join('r')",
            "locked-operation",
            "ctx.join('r')",
        ),
        (
            in_python,
            "with ctx.lock([['A', 1]]), ctx.lock([['B', 1]]): pass",
            "locked-operation",
            "ctx.lock([['B', 1]])",
        ),
        (
            in_javascript,
            "ctx.lock([['A', 1]], () => ctx.map([1], () => ctx.spawn('w')))",
            "locked-operation",
            "ctx.spawn('w')",
        ),
    ],
)
def test_a_problem_in_one_language(compile_, body, code, culprit):
    assert blamed(compile_(body), code) == culprit


@pytest.mark.parametrize(
    ("compile_", "body"),
    [
        (in_python, "wait = 'soon'\nwait = 1\nctx.sleep(wait)"),
        (in_python, "o = {'timeout': 'x'}\no['timeout'] = 1\nctx.call('a', **o)"),
        (in_python, "o = {'repo': 'a'}\np = o\np.update(branch='b')\nctx.check(o)"),
        (in_python, "ctx.call('a', {}, {'timeout': 'x', **ctx.params})"),
        (in_python, "ctx.call('a', {'x': (1, 2)}, timeout=None, retry={'on': ('E',)})"),
        (in_python, "ctx.log({1, 2}); ctx.map({1, 2}, ctx.log)"),
        (in_python, "ctx.reply({'id': 'r'}); ctx.call_entity('A', 1, op='add')"),
        (in_python, "with ctx.lock([('A', 1)]): later = lambda: ctx.spawn('w')\nlater()"),
        (in_javascript, "ctx.map([], ctx.log, {limit: 2.0, settle: undefined})"),
        (in_javascript, "ctx.call('a', undefined, {timeout: 0.5}); ctx.now(undefined)"),
        (in_javascript, "ctx.call('a', {get x() { return 1; }, 2: 3})"),
        (in_javascript, "let t = 'x'; [t] = [1]; ctx.sleep(t)"),
        (in_javascript, "ctx.lock([['A', 1]], () => ctx.call('a')); ctx.spawn('w')"),
    ],
)
def test_what_may_be_right_passes(compile_, body):
    assert compile_(body).errors("durable") == []


def test_capabilities_lists_names_and_patterns():
    artifact = python("CAPABILITIES = ['a.*', 'b, c', 'd.[xy]']\ndef run(ctx): pass")
    assert blamed(artifact, "bad-capability-name") == "'b, c'"

"""The views of random programs, held against what those programs do in the real engines."""

import json
import os
from functools import cache

import pytest
from msgspec.structs import replace
from support.compiling import shape
from support.generated import Program, reformatted
from support.paths import engine_of, flagged_sites, is_path, trace_of

from ripresa.compiler import examine, source_from_text
from ripresa.protocol import views
from ripresa.protocol.operations import OPERATIONS

SEEDS = range(int(os.environ.get("RIPRESA_TEST_SEEDS", 25)))
MOST_STEPS = 150  # matching a longer run can take minutes


def examined(text, language):
    artifact, derived = examine(source_from_text(text, language))
    assert not artifact.errors("durable"), text
    return artifact, derived


def traces_of(artifact):
    engine = engine_of(artifact)
    return [trace_of(engine, artifact.sites, seed) for seed in range(4)]


@cache
def sample(seed, language, style):
    artifact, derived = examined(Program(seed, language, style).text, language)
    return artifact, derived, traces_of(artifact)


def is_granted(manifest, request):
    fields = json.loads(request.input)
    for field, section in OPERATIONS[request.op].targets.items():
        value, granted = fields.get(field, []), getattr(manifest, section)
        for name in [value] if isinstance(value, str) else [pair[0] for pair in value]:
            if name not in granted and (section == "capabilities" or "*" not in granted):
                return False
    return request.op in manifest.operations


def test_every_operation_is_in_the_manifest(language, style):
    for seed in SEEDS:
        _, derived, traces = sample(seed, language, style)
        for step in [step for trace in traces for step in trace.steps]:
            assert is_granted(derived.manifest, step.request), f"seed {seed}: {step}"
            narrowed = replace(derived.manifest, capabilities=())
            assert is_granted(narrowed, step.request) == (step.request.op != "call")


def test_every_run_is_a_path_of_the_topology(language, style):
    for seed in SEEDS:
        artifact, derived, traces = sample(seed, language, style)
        assert all("call:hidden" in site for site in flagged_sites(derived.topology))
        for trace in [each for each in traces if len(each.steps) <= MOST_STEPS]:
            text = artifact.source.files[artifact.source.entry]
            assert is_path(derived.topology, trace), f"seed {seed}: {trace}\n{text}"


def test_both_languages_give_one_shape(style):
    for seed in SEEDS:
        both = [sample(seed, each, style)[1].topology for each in ("python", "javascript")]
        assert shape(both[0]) == shape(both[1]), f"seed {seed}"


def test_layout_and_comments_change_no_step_key(language, style):
    def keys(traces):
        return [[step.request.key for step in trace.steps] for trace in traces]

    for seed in SEEDS[:10]:
        artifact, _, traces = sample(seed, language, style)
        text = reformatted(artifact.source.files[artifact.source.entry], language)
        assert keys(traces_of(examined(text, language)[0])) == keys(traces), f"seed {seed}"


def test_a_comment_after_a_function_changes_no_step_key():
    artifact, _ = examined('function run(ctx) { ctx.call("a") } // done\n', "javascript")
    assert [step.request.key for step in traces_of(artifact)[0].steps] == ["run/call:a#0"]


def rewritten(value, change):
    """`change` gives the nodes that take a node's place."""
    if isinstance(value, tuple):
        return tuple(new for each in value for new in change(rewritten(each, change)))
    if isinstance(value, views.Placed | views.Branch | views.Topology):
        fields = value.__struct_fields__
        return replace(value, **{name: rewritten(getattr(value, name), change) for name in fields})
    return value


def in_a_row(fork):
    return [node for branch in fork.branches for node in branch.body]


LIES = {
    "a loop runs once": (views.Loop, lambda n: [views.Block(n.file, 1, 1, n.id, n.body)]),
    "the first arm is always taken": (views.Decision, lambda n: n.arms[0].body),
    "nothing is caught": (views.Try, lambda n: [replace(n, handlers=())]),
    "nothing leaves early": (views.Exit, lambda n: []),
    "branches run in a row": (views.Fork, in_a_row),
    "every fork is joined at once": (views.Fork, lambda n: [replace(n, join=n.join or "all")]),
    "a race waits for all": (views.Fork, lambda n: [replace(n, join=n.join and "all")]),
    "nothing is hidden": (views.Opaque, lambda n: []),
}


@pytest.mark.parametrize("lie", LIES)
def test_the_check_refutes_a_wrong_topology(lie):
    kind, change = LIES[lie]

    def refutes(seed):
        _, derived, traces = sample(seed, "javascript", "async")
        wrong = rewritten(derived.topology, lambda n: change(n) if isinstance(n, kind) else [n])
        return not all(is_path(wrong, trace) for trace in traces)

    assert any(map(refutes, SEEDS))

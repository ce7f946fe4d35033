"""A quick slice of the fuzzers, and inputs that they once found."""

from collections import Counter

import pytest

from evidence.fuzz import codecs, frontends
from evidence.fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_slice(name):
    outcomes = Counter(TARGETS[name].attempt(seed) for seed in range(300))
    # Inputs that all fared alike would show little.
    assert outcomes.most_common(2)[1][1] >= 20, outcomes


@pytest.mark.parametrize(
    ("language", "text", "outcome"),
    [
        ("python", "def run(ctx): return {}()", "artifact"),
        ("python", r"def run(ctx): ctx.call('\ud800', {'a': 1})", "diagnostic"),
        ("javascript", "export default const a = 1;", "diagnostic"),
        ("javascript", f"function run(ctx) {{ let x; {'--' * 45}x }}", "diagnostic"),
        ("javascript", "function run(ctx) { let x = [0]; (x[0])++; --(/* it */ x) }", "artifact"),
    ],
)
def test_a_source(language, text, outcome):
    assert frontends.judge(language, text) == outcome


@pytest.mark.parametrize("text", ['"\ud800"', "9" * 4001], ids=["surrogate", "integer"])
def test_text_that_could_not_be_passed_on_is_refused(text):
    assert codecs.judge_text(text) == "refusal"

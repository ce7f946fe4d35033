"""A few more programs than a cache has room for cost a few misses, and not one each."""

import pytest

from ripresa.compiler import source_from_text
from ripresa.protocol.policy import Policy
from ripresa.runtime import programs, unmatched
from ripresa.util.cache import Cache
from ripresa.worker import artifacts


def calls_of(monkeypatch, module, name):
    calls, real = [], getattr(module, name)

    def counted(*args, **keywords):
        calls.append(args)
        return real(*args, **keywords)

    monkeypatch.setattr(module, name, counted)
    return calls


def sources(count):
    return [source_from_text(f"def run(ctx):\n    return {n}\n", "python") for n in range(count)]


@pytest.mark.parametrize(("keys", "least_hits"), [(1000, 1.0), (1100, 0.75), (1500, 0.35)])
def test_hits_fall_gradually_when_keys_are_used_in_a_cycle(keys, least_hits):
    cache, hits = Cache(1000), 0
    for cycle in range(6):
        for key in range(keys):
            if key not in cache:
                cache.put(key, "value")
            elif cycle:
                hits += 1
    assert hits / (5 * keys) >= least_hits
    assert len(list(cache)) == 1000


def test_weights_bound_a_cache_and_the_newest_entry_always_stays():
    cache = Cache(10)
    for _ in range(5):
        cache.put("a", 1, weight=6)
    cache.put("b", 2, weight=4)
    assert sorted(cache) == ["a", "b"]
    cache.put("a", 3, weight=11)
    assert (list(cache), cache.get("a"), cache.get("b")) == (["a"], 3, None)


def test_most_submitted_programs_stay_compiled_past_the_cache(world, monkeypatch):
    monkeypatch.setattr(programs, "CACHED_BYTES", 40 * artifacts._LEAST_BYTES)
    compiled = calls_of(monkeypatch, programs, "compile_source")
    with world.open(serve=False) as rt:
        for source in sources(44) * 3:
            rt.start(source)
    assert 44 < len(compiled) < 80


def test_most_published_workflows_stay_compiled_past_the_cache(world, monkeypatch):
    monkeypatch.setattr(artifacts, "CACHED_BYTES", 40 * artifacts._LEAST_BYTES)
    compiled = calls_of(monkeypatch, artifacts, "compile_source")
    with world.open(serve=False) as rt:
        for number, source in enumerate(sources(44)):
            rt.publish(source, f"flow{number}")
        for number in [*range(44)] * 2:
            rt.start(f"flow{number}")
    assert 0 < len(compiled) < 36


def test_policies_that_alternate_are_each_examined_once(world, monkeypatch):
    (source,) = sources(1)
    with world.open(serve=False) as rt:
        rt.start(source)
        examined = calls_of(monkeypatch, unmatched, "in_limits")
        for most in [1, 2] * 5:
            rt.start(source, policy=Policy(max_calls={"*": most}))
    assert len(examined) == 4  # Each is examined for its admission, and once for the log.

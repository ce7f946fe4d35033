"""Recording is transparent: a program does the same with a journal, without, and outside Ripresa.

After Burckhardt et al., "Durable Functions: Semantics for Stateful Serverless", OOPSLA 2021.
"""

import asyncio
import json
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import python_reference
from support.confluent import SEEDS, Confluent

from ripresa import source_from_text
from ripresa.protocol.hostapi import Completion
from ripresa.worker.host import ActorHost

NODE_REFERENCE = Path(__file__).parents[1] / "guests" / "javascript" / "reference.mjs"


def under_cpython(text, monkeypatch):
    calls = []

    def recording(base):
        class Context(base):
            def call(self, name, args):
                calls.append([name, args["value"]])
                return super().call(name, args)

            def map(self, items, fn):
                return self.parallel([lambda item=item: fn(item) for item in items])

        return Context

    def shaped(fns, results):
        return dict(zip(fns, results, strict=True)) if isinstance(fns, dict) else results

    def started(fns):
        return [fn() for fn in (fns.values() if isinstance(fns, dict) else fns)]

    class Blocking(recording(python_reference._BlockingContext)):
        def parallel(self, fns):
            return shaped(fns, started(fns))

    class Async(recording(python_reference._AsyncContext)):
        async def parallel(self, fns):
            return shaped(fns, await asyncio.gather(*started(fns)))

    with monkeypatch.context() as patch:
        patch.setattr(python_reference, "_BlockingContext", Blocking)
        patch.setattr(python_reference, "_AsyncContext", Async)
        (printed,) = python_reference.printed_by_cpython(text)
    return json.loads(printed), sorted(calls)


def under_node(texts, folder):
    if (node := shutil.which("node")) is None:
        pytest.skip("the reference needs Node, and `node` is not on the PATH")
    paths = [folder / f"{number}.mjs" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text, "utf-8")
    seen = json.loads(subprocess.check_output([node, NODE_REFERENCE, *paths], timeout=120))
    return [(each["outcome"]["result"], sorted(each["calls"])) for each in seen.values()]


@pytest.fixture
def check(ripresa_kit, calls, language, tmp_path, monkeypatch):
    ripresa_kit.real("*")

    def check(style, profile):
        texts = [Confluent(seed, language, style).text for seed in SEEDS]
        if language == "python":
            references = [under_cpython(text, monkeypatch) for text in texts]
        else:
            references = under_node(texts, tmp_path)
        for seed, text, expected in zip(SEEDS, texts, references, strict=True):
            calls.clear()
            result = ripresa_kit.run(source_from_text(text, language), profile=profile).result
            assert (result, sorted(calls)) == expected, f"seed {seed} differs:\n{text}"
        return references

    return check


@pytest.mark.parametrize("profile", ["durable", "transient"])
def test_a_program_does_what_it_does_outside_ripresa(check, style, profile):
    references = check(style, profile)
    assert {name for _, calls in references for name, _ in calls} == {"echo", "fail"}
    assert any(len(traces) > 4 for traces, _ in references), "no program had branches"


@pytest.mark.parametrize("loss", [{"error": None}, {"value": "null"}], ids=["errors", "values"])
def test_a_host_that_loses_part_of_a_result_is_caught(check, monkeypatch, loss):
    honest = ActorHost.feed

    def feed(self, artifact, feed, *rest, **named):
        events = [replace(e, **loss) if isinstance(e, Completion) else e for e in feed.events]
        return honest(self, artifact, replace(feed, events=events), *rest, **named)

    monkeypatch.setattr(ActorHost, "feed", feed)
    with pytest.raises(AssertionError, match=r"seed \d+ differs"):
        check("blocking", "durable")

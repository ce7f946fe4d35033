"""Each target makes an input from a seed, and judges what Ripresa does with it."""

from collections.abc import Callable
from functools import partial
from random import Random
from typing import Any, NamedTuple

from evidence.fuzz import codecs, frontends


class Target(NamedTuple):
    make: Callable[[Random], Any]
    judge: Callable[[Any], str]  # says how the input fared, or raises

    def attempt(self, seed: int) -> str:
        return self.judge(self.make(Random(seed)))


TARGETS = {
    **{
        language: Target(partial(frontends.make, language), partial(frontends.judge, language))
        for language in ("python", "javascript")
    },
    "values": Target(codecs.make_value, codecs.judge_value),
    "json": Target(codecs.make_text, codecs.judge_text),
}

import random
from copy import deepcopy

import msgspec
import pytest

from ripresa.protocol.patches import Edit, diff, patched

encode = msgspec.json.encode
# Some are equal as values and differ as text; in others, one's text starts with another's.
SCALARS = [None, True, 0, -0.0, 1, 1.0, 12, 10**30, "", "\\", '"', '",', "è\n", "long " * 40]


def some_value(chance, depth):
    kind, count = chance.randrange(3 if depth else 1), chance.randrange(6)
    if kind == 0:
        return chance.choice(SCALARS)
    items = [some_value(chance, depth - 1) for _ in range(count)]
    return items if kind == 1 else {chance.choice('ab01"é'): item for item in items}


def changed(chance, value):
    if chance.random() < 0.1 or not isinstance(value, str | list | dict):
        return some_value(chance, 2)
    if isinstance(value, str):
        return value + str(chance.choice(SCALARS))
    parts = list(value.items() if isinstance(value, dict) else enumerate(value))
    parts = [(key, changed(chance, v) if chance.random() < 0.3 else v) for key, v in parts]
    match chance.randrange(6):
        case 0:
            chance.shuffle(parts)
        case 1:
            del parts[chance.randrange(6) : chance.randrange(8)]
        case 2 | 3:
            parts.append((chance.choice("abxyz"), some_value(chance, 1)))
    return dict(parts) if isinstance(value, dict) else [item for _, item in parts]


def test_stored_edits_rebuild_the_very_text():
    verbs = set()
    for seed in range(3000):
        chance = random.Random(seed)
        old = some_value(chance, 4)
        new = changed(chance, deepcopy(old))
        edits = msgspec.json.decode(encode(diff(encode(old), encode(new))), type=list[Edit])
        assert encode(patched(old, edits)) == encode(new), f"seed {seed}"
        verbs |= {edit.verb for edit in edits if edit.path}
    assert verbs == {"set", "extend", "drop"}


@pytest.mark.parametrize(
    "state",
    [
        lambda n: {"turn": n, "lines": [f"line {i}" for i in range(n)]},
        lambda n: {"text": "word " * n, "turn": n},
        lambda n: {"by_id": {str(i): i for i in range(n)}},
        lambda n: {"threads": [{"lines": list(range(n))}, {"lines": list(range(n))}]},
    ],
)
def test_growth_costs_what_was_added(state):
    assert len(encode(diff(encode(state(5000)), encode(state(5001))))) < 100

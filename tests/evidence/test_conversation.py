"""The long conversation, at a small size."""

import pytest

from evidence.conversation import converse


@pytest.mark.parametrize("shape", ["task", "session"])
def test_a_conversation_goes_through_compactions_and_kills_at_a_flat_cost(shape, tmp_path):
    model = converse(shape, tmp_path, turns=30, window=4000, stretch=15, kill_every=17)
    first, last = model.stretches()
    assert len(model.summaries) >= 2 and model.kills >= 2
    assert max(each.request_bytes for each in model.samples) < 4 * 4000
    assert last.request_bytes < 1.5 * first.request_bytes
    assert model.sizes[-1] < 30 * 25_000

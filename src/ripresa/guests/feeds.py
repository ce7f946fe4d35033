"""Splits a long feed, such as a replay, into pieces that a guest can hold."""

from ripresa.guests import wire
from ripresa.protocol.hostapi import Begin, Completion, Feed

# A guest may take only part of a feed, and the rest is then sent again. A long replay is sent in
# pieces of this many events, which bounds the waste.
FEED_EVENTS = 2048


def leading_part(feed: Feed) -> Feed:
    """Return the first events of a feed, as many as a guest should hold at once."""
    events = feed.events[:FEED_EVENTS]
    size = 0
    for count, event in enumerate(events, 1):
        if type(event) is Completion:
            error = event.error
            size += len(error.message) + len(error.data) if error else len(event.value)
        elif type(event) is Begin:
            size += len(event.params) + sum(len(step.key) for step in event.old_steps)
            size += sum(len(key) for each in event.inherited for key in each.keys)
        if size > wire.BATCH_BYTES:
            return Feed(events[:count], feed.quiet)
    return Feed(events, feed.quiet)

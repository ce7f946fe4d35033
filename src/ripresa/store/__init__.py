"""Where instances, their logs and their inboxes are kept.

Start with `contract`, which says what every store does. `sqlite`, `postgres`, `restate` and `s3`
implement it, and `locations` picks one of them from a path or a URL.
"""

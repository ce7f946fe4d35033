"""`ripresa workers`, and `worker --only`."""


def test_a_narrowed_worker_is_listed(ripresa, with_app):
    assert ripresa("workers", "--json").json == []
    worker = ripresa.worker("--only", "dou*", "--only", "Counter")
    (listed,) = ripresa("workers", "--json").json
    assert (listed["pid"], listed["offers"]["capabilities"]) == (worker.pid, ["double"])
    text = ripresa("workers").out
    assert all(each in text for each in (listed["id"], listed["app_version"], "double, Counter"))


def test_a_pattern_must_match(ripresa, with_app):
    refused = ripresa("serve", "--port", "0", "--only", "duble")
    assert refused.code == 2 and "did you mean `double`" in " ".join(refused.err.split())

def test_runs_are_found_counted_and_acted_on_by_filter(ripresa):
    flow = ripresa.program('return ctx.wait_signal("go") if ctx.params else 1 / 0')
    ripresa("run", flow, "--id", "broken", "--params", "0")
    for id in ("a", "b"):
        ripresa("start", flow, "--id", id, "--params", f'"SO-{id}"', "--label", f"shop={id}")

    def ids(*options):
        return [run["id"] for run in ripresa("list", "--json", *options).json]

    assert ids("--label", "shop=a") == ids("--search", "so-a") == ["a"]
    assert ids("--error", "ZeroDivisionError") == ["broken"]
    assert "ZeroDivisionError" in ripresa("problems").out

    assert "would cancel 2 runs" in ripresa("cancel", "--workflow", "flow", "--dry-run").out
    assert ripresa("cancel", "--label", "shop=b", "--json").json["done"] == ["b"]
    assert ids("--status", "cancelled", "--status", "failed") == ["b", "broken"]
    retried = ripresa("retry", "--status", "failed")
    assert retried.code == 1 and "1 refused" in retried.out

    assert "or filters" in ripresa("cancel").err
    assert "not both" in ripresa("cancel", "a", "--status", "waiting").err
    assert "goes with filters" in ripresa("cancel", "a", "--dry-run").err

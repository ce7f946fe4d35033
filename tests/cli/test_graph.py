import re

PROGRAM = """
def run(ctx):
    for n in ctx.params:
        if n > 1:
            ctx.call("double", {"n": n})
    ctx.spawn(ctx.run_id)
"""


def test_the_tree(ripresa):
    outcome = ripresa("graph", ripresa.write("flow.py", PROGRAM))
    assert (outcome.code, outcome.err) == (0, "")
    assert outcome.out.splitlines() == [
        "run                          :2",
        "├─ for each n in ctx.params  :3",
        "│  └─ if n > 1               :4",
        "│     └─ call double         :5",
        "└─ spawn (computed)          :6",
        "",
        "1 caveat",
        "  flow.py:6:5  `workflow` of ctx.spawn is computed, so the manifest has *",
    ]


def test_the_flowchart(ripresa):
    chart = ripresa("graph", ripresa.write("flow.py", PROGRAM), "--mermaid").out
    names = dict(re.findall(r'^  (n\d+)[(\[{]+"(.*)"', chart, re.M))
    arrows = re.findall(r'^  (n\d+) -->(?:\|"(.*)"\|)? (n\d+)', chart, re.M)
    loop, test = "for each n in ctx.params", "n #62; 1"
    assert {(names[tail], label, names[head]) for tail, label, head in arrows} == {
        ("run", "", loop),
        (loop, "", test),
        (test, "yes", "call double"),
        (test, "no", loop),
        ("call double", "", loop),
        (loop, "done", "spawn (computed)"),
        ("spawn (computed)", "", "end"),
    }


def test_check_and_graph_give_the_same_views(ripresa):
    file = ripresa.write("flow.py", PROGRAM)
    checked, drawn = (ripresa(command, file, "--json").json for command in ("check", "graph"))
    assert list(checked) == ["manifest", "topology", "outline", "coverage", "diagnostics"]
    assert checked | {"diagnostics": []} == drawn


def test_a_programs_text_stays_text(ripresa):
    file = ripresa.program(r'ctx.phase("\x1b[2J\n\"] --> <b>`x`</b> %% \u202e")')
    assert r'phase \x1b[2J\n"] --> <b>`x`</b> %% \u202e' in ripresa("graph", file).out
    (line,) = [
        each for each in ripresa("graph", file, "--mermaid").out.split("\n") if "phase" in each
    ]
    assert re.fullmatch(r'  n2\["(#\d+;|[\w ])+"\]:::note', line)


def test_a_program_that_does_not_parse(ripresa):
    outcome = ripresa("graph", ripresa.program("ctx.call("), "--mermaid")
    assert (outcome.code, outcome.out) == (2, "")
    assert "syntax-error" in outcome.err

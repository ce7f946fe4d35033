"""A topology as a Mermaid flowchart. Ids are made here, and a program's text is only a label."""

import re
from collections import defaultdict
from itertools import count
from typing import NamedTuple, TypeAlias

from ripresa.cli.views.graph import fork_waits, is_step, loop_title, targets
from ripresa.protocol import views
from ripresa.util.escaping import visible

# Mermaid reads markup, icons and formulas in a label, so all but plain words become entities.
_SPECIAL = re.compile(r"[^\w ,.()|]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.|\.(?!\w)|(?<=\d)\)")

_STYLES = {
    "step": "fill:#e3f0ff,stroke:#3b78c4",
    "note": "fill:#f6f6f6,stroke:#bbb",
    "control": "fill:#fff7db,stroke:#c9a227",
    "fork": "fill:#e2f5e6,stroke:#3c9a55",
    "helper": "fill:#efe8fb,stroke:#7d5bbe",
    "raise": "fill:#fde7e7,stroke:#c84343",
    "opaque": "fill:#ffedd9,stroke:#d9822b,stroke-dasharray:4",
    "edge": "fill:#fff,stroke:#555",
}


class End(NamedTuple):
    """An arrow that has no head yet."""

    node: str
    label: str = ""
    dotted: bool = False


Ends: TypeAlias = list[End]
Exits: TypeAlias = defaultdict[tuple[str, int | None], Ends]  # by `how` and target


def flowchart(topology: views.Topology) -> list[str]:
    chart = _Chart()
    for function in topology.functions:
        chart.function(function)
    for region in topology.elsewhere:
        chart.body((region,), [])
    styles = [f"classDef {name} {style},color:#111" for name, style in _STYLES.items()]
    return ["flowchart TD", *(f"  {line}" for line in (*chart.nodes, *chart.arrows, *styles))]


def _quoted(text: str) -> str:
    return '"' + _SPECIAL.sub(lambda found: f"#{ord(found[0])};", visible(text) or " ") + '"'


class _Chart:
    def __init__(self) -> None:
        self.nodes: list[str] = []
        # Arrows are written last, since one inside a box would pull both its ends into the box.
        self.arrows: list[str] = []
        self._ids = count(1)
        self._exits: Exits = defaultdict(list)
        self._started: dict[int, Ends] = {}

    def function(self, function: views.Function) -> None:
        self._exits.clear()
        ends = self.body(function.body, self._node([], "([])", function.name, "edge"))
        if ends := ends + self._exits["return", None]:
            self._node(ends, "([])", "end", "edge")

    def body(self, body: views.Body, ends: Ends) -> Ends:
        for node in body:
            ends = self._add(node, ends)
        return ends

    def _node(self, ends: Ends, shape: str, text: str, style: str) -> Ends:
        name, half = f"n{next(self._ids)}", len(shape) // 2
        self.nodes.append(f"{name}{shape[:half]}{_quoted(text)}{shape[half:]}:::{style}")
        self._connect(ends, name)
        return [End(name)]

    def _connect(self, ends: Ends, name: str) -> None:
        for end in dict.fromkeys(ends):
            label = f"|{_quoted(end.label)}|" if end.label else ""
            self.arrows.append(f"{end.node} {'-.->' if end.dotted else '-->'}{label} {name}")

    def _box(self, title: str, body: views.Body, ends: Ends, style: str) -> tuple[str, Ends]:
        name = f"n{next(self._ids)}"
        self.nodes.append(f"subgraph {name} [{_quoted(title)}]")
        ends = self.body(body, ends)
        self.nodes += ["end", f"style {name} fill:none,{style}"]
        return name, ends

    def _add(self, node: views.Node, ends: Ends) -> Ends:
        match node:
            case views.StepNode():
                text = f"{node.op} {targets(node.targets)}".strip()
                ends = self._node(ends, "[]", text, "step" if is_step(node.op) else "note")
                return [] if node.op == "continue_as_new" else ends
            case views.Helper():
                return self._node(ends, "[[]]", f"{node.function}()", "helper")
            case views.Decision():
                return self._decision(node, ends)
            case views.Loop():
                return self._loop(node, ends)
            case views.Block():
                ends = self.body(node.body, ends)
                return ends + self._left("break", node.id) + self._left("return", node.id)
            case views.Try():
                return self._try(node, ends)
            case views.Within():
                return self._box(f"with {node.manager}", node.body, ends, "stroke:#999")[1]
            case views.Exit(how="raise"):
                (raised,) = self._node(ends, "([])", "raise", "raise")
                self._exits["raise", None].append(raised._replace(dotted=True))
            case views.Exit():
                self._exits[node.how, node.target] += [
                    end._replace(label=f"{end.label}: {node.how}" if end.label else node.how)
                    for end in ends
                ]
            case views.Fork():
                return self._fork(node, ends)
            case views.Join():
                started = [end for fork in node.forks for end in self._started.get(fork, ())]
                dotted = [end._replace(dotted=True) for end in started]
                return self._node(ends + dotted, r"[\/]", "join", "fork")
            case views.Section():
                ends = self._node(ends, "[]", f"lock {targets(node.entities)}", "step")
                ends = self.body(node.body, ends)
                return ends and self._node(ends, "[]", "unlock", "step")
            case views.Opaque():
                ends = self._node(ends, "[]", f"opaque: {node.reason}", "opaque")
                self.body(node.body, [End(ends[0].node, "at any time", dotted=True)])
                return ends
        return []

    def _left(self, how: str, target: int) -> Ends:
        return self._exits.pop((how, target), [])

    def _decision(self, node: views.Decision, ends: Ends) -> Ends:
        after: Ends = []
        if node.subject is None:
            for arm in node.arms:
                if arm.condition is None:
                    return after + self.body(arm.body, ends)
                (test,) = self._node(self.body(arm.test, ends), "{{}}", arm.condition, "control")
                after += self.body(arm.body, [End(test.node, "yes")])
                ends = [End(test.node, "no")]
            return after + ends
        (test,), falling = self._node(ends, "{{}}", node.subject, "control"), list[End]()
        for arm in node.arms:
            ends = self.body(arm.body, [End(test.node, arm.condition or "otherwise"), *falling])
            falling = ends if arm.falls_through else []
            after += [] if arm.falls_through else ends
        has_default = any(arm.condition is None for arm in node.arms)
        return after + falling + ([] if has_default else [End(test.node, "otherwise")])

    def _loop(self, node: views.Loop, ends: Ends) -> Ends:
        title = " ".join(loop_title(node)).strip()
        is_split = bool(node.test) or node.at_least_once
        top = head = self._node(ends, "{{}}", "repeat" if is_split else title, "control")
        if node.test:
            head = self._node(self.body(node.test, top), "{{}}", title, "control")
        ends = self.body(node.update, self.body(node.body, head) + self._left("continue", node.id))
        if node.at_least_once and node.condition:
            ends = head = self._node(ends, "{{}}", f"while {node.condition}", "control")
        self._connect(ends, top[0].node)
        is_endless = node.over is None and node.condition is None
        done = [] if is_endless else self.body(node.otherwise, [End(head[0].node, "done")])
        return done + self._left("break", node.id)

    def _try(self, node: views.Try, ends: Ends) -> Ends:
        outer = self._exits
        if node.finalizer:
            self._exits = defaultdict(list)
        raised = len(self._exits["raise", None])
        if node.body:
            box, ends = self._box("try", node.body, ends, "stroke:#c84343,stroke-dasharray:4")
            # The one arrow that leaves the box replaces these.
            del self._exits["raise", None][raised:]
        else:
            ends = self._node(ends, "[]", "try", "note")
            box = ends[0].node
        ends = self.body(node.otherwise, ends)
        for arm in node.handlers:
            failed = [End(box, "error", dotted=True)]
            caught = self._node(failed, "([])", f"catch {arm.condition or ''}".strip(), "raise")
            ends = ends + self.body(arm.body, caught)
        if not node.finalizer:
            return ends
        # Each way out passes through the finalizer, and then goes on where it was going.
        leaving, self._exits = self._exits, outer
        ways_in = ends + [end for each in leaving.values() for end in each]
        takes_all = any(arm.condition is None for arm in node.handlers)
        ways_in += [] if takes_all else [End(box, "error", dotted=True)]
        leaving.pop(("raise", None), None)
        after = self.body(node.finalizer, self._node(ways_in, "([])", "finally", "control"))
        for (how, target), each in leaving.items():
            outer[how, target] += [end._replace(label=how) for end in after if each]
        return after if ends else []

    def _fork(self, node: views.Fork, ends: Ends) -> Ends:
        (fork,) = self._node(ends, r"[/\]", node.via or "start", "fork")
        if node.join is None:
            self._started[node.id] = self.body(node.branches[0].body, [fork._replace(dotted=True)])
            return [fork]
        ends = []
        for branch in node.branches:
            label = f"each {branch.over}" if branch.over else branch.name or ""
            ends += self.body(branch.body, [End(fork.node, label)])
        return self._node(ends or [fork], r"[\/]", f"wait for {fork_waits(node)}", "fork")

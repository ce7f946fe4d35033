"""A topology as a tree, and the words that it shares with the Mermaid chart."""

from collections.abc import Iterator
from typing import NamedTuple

from ripresa.cli.terminal import Line, Span, text_of, width
from ripresa.cli.views.layout import count
from ripresa.protocol import views
from ripresa.protocol.operations import OPERATIONS

_KEYWORD = "magenta"
_WIDEST = 60  # A line that is longer than this does not push the column of places to the right.


class Row(NamedTuple):
    label: Line
    place: views.Placed | None
    inner: list["Row"]


def tree(topology: views.Topology, entry: str) -> Iterator[Line]:
    rows = _Rows(topology)
    roots = [Row([(f.name, "bold")], f, rows.of(f.body)) for f in topology.functions]
    if topology.elsewhere:
        roots.append(Row([("at any time", "bold")], None, rows.of(topology.elsewhere)))
    lines: list[tuple[Line, views.Placed | None]] = []
    for root in roots:
        lines += [([], None)] if lines else []
        lines.append((root.label, root.place))
        _draw(root.inner or [Row([("no operations", "dim")], None, [])], "", lines)
    widths = [sum(width(text_of(span)) for span in line) for line, _ in lines]
    margin = max((each for each in widths if each <= _WIDEST), default=0)
    for (line, place), used in zip(lines, widths, strict=True):
        if place:
            file = "" if place.file == entry else place.file
            line = [*line, " " * (max(margin - used, 0) + 2), (f"{file}:{place.line}", "dim")]
        yield line


def caveats(coverage: views.Coverage) -> Iterator[Line]:
    if coverage.caveats:
        yield []
        yield [(count(len(coverage.caveats), "caveat"), "bold yellow")]
    for each in coverage.caveats:
        yield [(f"  {each.file}:{each.line}:{each.column}  ", "dim"), each.message]


def _draw(rows: list[Row], indent: str, lines: list[tuple[Line, views.Placed | None]]) -> None:
    for row in rows:
        fork, stem = ("└─ ", "   ") if row is rows[-1] else ("├─ ", "│  ")
        lines.append(([(indent + fork, "dim"), *row.label], row.place))
        _draw(row.inner, indent + stem, lines)


def targets(names: tuple[str, ...]) -> str:
    return " | ".join("(computed)" if name == "*" else name for name in names)


def loop_title(loop: views.Loop) -> tuple[str, str]:
    if loop.over is not None:
        return "for each", loop.over
    if loop.condition is None:
        return "repeat", ""
    return "do, while" if loop.at_least_once else "while", loop.condition


def fork_waits(fork: views.Fork) -> str:
    if fork.join == "first":
        return "the first to succeed" if fork.settles else "the first to end"
    return "all, even if some fail" if fork.settles else "all"


def is_step(op: str) -> bool:
    return OPERATIONS[op].mode == "step"


class _Rows:
    def __init__(self, topology: views.Topology) -> None:
        self._forks: dict[int, str] = {}
        self._joined = views.joined_forks(views.nodes_of(topology))
        self._open: list[views.Loop | views.Block] = []

    def of(self, body: views.Body) -> list[Row]:
        return [row for node in body for row in self._rows(node)]

    def _row(self, word: str, text: str, place: views.Placed | None, body: views.Body) -> Row:
        return Row([(word, _KEYWORD), f" {text}" if text else ""], place, self.of(body))

    def _part(self, word: str, body: views.Body) -> list[Row]:
        return [self._row(word, "", None, body)] if body else []

    def _rows(self, node: views.Node) -> list[Row]:
        match node:
            case views.StepNode():
                style = "bold" if node.op == "phase" else "cyan" if is_step(node.op) else "dim"
                named: Line = [" ", (targets(node.targets), "bold")] if node.targets else []
                return [Row([(node.op, style), *named], node, [])]
            case views.Helper():
                return [Row([(f"{node.function}()", "blue")], node, [])]
            case views.Decision():
                return self._decision(node)
            case views.Loop():
                self._open.append(node)
                row = self._row(*loop_title(node), node, node.body)
                row.inner[:0] = self._part("to test", node.test)
                row.inner.extend(self._part("after each pass", node.update))
                self._open.pop()
                return [row, *self._part("if not broken", node.otherwise)]
            case views.Block():
                self._open.append(node)
                row = self._row("block", "", node, node.body)
                self._open.pop()
                return [row]
            case views.Try():
                return [
                    self._row("try", "", node, node.body),
                    *(self._row("catch", a.condition or "", a, a.body) for a in node.handlers),
                    *self._part("if no error", node.otherwise),
                    *self._part("finally", node.finalizer),
                ]
            case views.Within():
                return [self._row("with", node.manager, node, node.body)]
            case views.Exit():
                return [Row([(node.how, "red"), (self._destination(node), "dim")], node, [])]
            case views.Fork():
                return [self._fork(node)]
            case views.Join():
                names = ", ".join(self._forks[fork] for fork in node.forks)
                return [Row([("join ", "green"), names], node, [])]
            case views.Section():
                label = [("lock ", "cyan"), (targets(node.entities), "bold")]
                return [Row(label, node, self.of(node.body))]
            case views.Opaque():
                return [Row([("opaque: ", "bold yellow"), node.reason], node, self.of(node.body))]

    def _decision(self, node: views.Decision) -> list[Row]:
        rows = []
        for index, arm in enumerate(node.arms):
            if node.subject is not None:
                word = "otherwise" if arm.condition is None else "case"
            else:
                word = "else" if arm.condition is None else "else if" if index else "if"
            row = self._row(word, arm.condition or "", arm, arm.body)
            row.inner[:0] = self._part("to test", arm.test)
            row.inner.extend([self._row("fall through", "", None, ())] * arm.falls_through)
            rows.append(row)
        if node.subject is None:
            return rows
        return [Row([("match ", _KEYWORD), node.subject], node, rows)]

    def _destination(self, node: views.Exit) -> str:
        if node.target is None or self._open[-1].id == node.target:
            return " from the block" if node.target and node.how == "return" else ""
        left = next(each for each in self._open if each.id == node.target)
        return f" (the {type(left).__name__.lower()} at line {left.line})"

    def _fork(self, node: views.Fork) -> Row:
        if node.join is None:
            self._forks[node.id] = f"#{len(self._forks) + 1}"
            is_joined = node.id in self._joined
            note: Span = self._forks[node.id] if is_joined else ("(no proven join)", "yellow")
            return Row([("start ", "green"), note], node, self.of(node.branches[0].body))
        rows = []
        for number, branch in enumerate(node.branches, 1):
            title = f"for each {branch.over}" if branch.over else f"branch {branch.name or number}"
            rows.append(Row([(title, "green")], None, self.of(branch.body)))
        label = [(node.via or "", "green"), (f", waits for {fork_waits(node)}", "dim")]
        return Row(label, node, rows)

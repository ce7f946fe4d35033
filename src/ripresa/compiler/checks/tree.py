"""An index of the IR: each node's parent, and where each variable is read and written."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ripresa.compiler import ir
from ripresa.compiler.analysis import Analysis, Use
from ripresa.compiler.text import SourceFile
from ripresa.protocol.artifact import Language

_BINDING_FIELDS = ("target", "pattern")
_HOLDS_NODES = (list, ir.Node)


class Slot(NamedTuple):
    """A node's parent, and the parent's field that holds it."""

    holder: ir.Node | None  # None at the top level
    field: str


class Tree:
    def __init__(self, analysis: Analysis, language: Language) -> None:
        self.analysis = analysis
        self.is_python = language == "python"
        self.slots: dict[ir.Node, Slot] = {}
        self.calls: dict[ir.CallExpr, SourceFile] = {}
        self._files: dict[ir.Node, SourceFile] = {}  # by top-level statement
        self.returns: defaultdict[ir.Function | None, list[ir.Return]] = defaultdict(list)
        self.reads: defaultdict[ir.Variable, list[ir.Name]] = defaultdict(list)
        self.writes: defaultdict[ir.Variable, list[ir.Name]] = defaultdict(list)
        # The calls that are surely an operation, with the arguments that they show.
        self.operations: dict[ir.Node, Use] = {
            use.where.node: use
            for use in analysis.uses
            if use.certain and isinstance(use.where.node, ir.CallExpr)
        }
        modules = analysis.modules.values()
        # Another file can read or write these through an import, which `reads` and `writes` miss.
        imported = list(modules)[1:]
        self.shared = {variable for module in imported for variable in module.variables.values()}
        for module in modules:
            self._survey(module)

    def _survey(self, module: ir.Module) -> None:
        self._files |= dict.fromkeys(module.body, module.file)
        pending = [(node, Slot(None, "body"), False) for node in module.body]
        while pending:
            node, slot, is_bound = pending.pop()
            self.slots[node] = slot
            if type(node) is ir.Name:
                if node.variable:
                    (self.writes if is_bound else self.reads)[node.variable].append(node)
                continue
            if type(node) is ir.Const:
                continue
            if type(node) is ir.CallExpr:
                self.calls[node] = module.file
            elif type(node) is ir.Return:
                self.returns[self.function_of(node)].append(node)
            in_pattern = is_bound and not isinstance(node, (ir.Member, ir.Default))
            for field in node.__struct_fields__[1:]:
                part = getattr(node, field)
                if part and isinstance(part, _HOLDS_NODES):
                    slot = Slot(node, field)
                    binds = field in _BINDING_FIELDS or (in_pattern and field != "key")
                    for child in part if isinstance(part, list) else [part]:
                        if isinstance(child, ir.Node):
                            pending.append((child, slot, binds))

    def around(self, node: ir.Node) -> Iterator[Slot]:
        """Yields the node's slot, then its parent's, and so on up to the top level."""
        slot = self.slots[node]
        while slot.holder:
            yield slot
            slot = self.slots[slot.holder]

    def file_of(self, node: ir.Node) -> SourceFile:
        while holder := self.slots[node].holder:
            node = holder
        return self._files[node]

    def function_of(self, node: ir.Node) -> ir.Function | None:
        return next((h for h, _ in self.around(node) if isinstance(h, ir.Function)), None)

    def only_value(self, name: ir.Name) -> ir.Node | None:
        """What the variable is assigned, if nothing else ever binds it."""
        writes = self.writes[name.variable] if name.variable else []
        if len(writes) != 1 or name.variable in self.shared:
            return None
        holder = self.slots[writes[0]].holder
        return holder.value if isinstance(holder, ir.Assign) and not holder.symbol else None

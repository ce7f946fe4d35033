"""Maps JavaScript's statements and modules to the IR."""

from tree_sitter import Node

from ripresa.compiler import ir
from ripresa.compiler.javascript.expressions import ExpressionMapper, children, field, has_token
from ripresa.compiler.javascript.resolution import Condition, Resolver, is_relative, path_beside
from ripresa.compiler.mapper import Unreadable, attribute, named
from ripresa.compiler.text import FILE_START, Position
from ripresa.protocol.javascript import COMMON_JS_NAMES

_VARIABLE_DECLARATIONS = ("lexical_declaration", "variable_declaration", "using_declaration")
_MODULE_STATEMENTS = ("import_statement", "export_statement")


class JavaScriptMapper(ExpressionMapper):
    def module(self) -> ir.Module:
        self.exported: dict[str, str] = {}  # the top-level name behind each export
        # Each call that looks like `require("name")`, and the block that stands for it.
        self.requires: list[tuple[ir.Name, ir.Import, ir.Block]] = []
        statements = children(self.file.tree.root_node)
        body = self.all(statements)
        if not any(each.type in _MODULE_STATEMENTS for each in statements):
            body = self.as_common_js(body)
        self.resolve_names()
        names = self.top.variables
        exports = {public: names[own] for public, own in self.exported.items() if own in names}
        run = exports.get("run") or names.get("run") or exports.get("default")
        module = ir.Module(self.file, body, names, exports, run, self.stars)
        if self.file.is_common_js:
            module.common_js, module.run = exports["default"], names.get("run")
        return module

    def as_common_js(self, body: list[ir.Node]) -> list[ir.Node]:
        """Gives the file `module`, `exports` and `require`, if it does more than test for them."""
        free = {
            name
            for name, scope in self._names
            if name.name in COMMON_JS_NAMES
            and scope.find(name.name) is None
            and not self.file.data.endswith(b"typeof ", 0, name.at[0])
        }
        if not free and not self.file.path.endswith(".cjs"):
            return body
        self.file.is_common_js = True
        for name, required, block in self.requires:
            if name in free and self.resolve(required, "require"):
                block.body = [attribute(block.at, required, "default")]
        at = FILE_START
        exports = ir.Entry(at, ir.Const(at, "exports"), self.name(at, "exports"))
        return [
            self.define("exports", ir.Record(at, "object", [])),
            self.define("module", ir.Record(at, "object", [exports])),
            *body,
            self.export("default", attribute(at, self.name(at, "module"), "exports")),
        ]

    def on_call_expression(self, node: Node, at: Position) -> ir.Node:
        call = super().on_call_expression(node, at)
        match call:
            case ir.CallExpr(
                callee=ir.Name(name="require") as name, arguments=[ir.Const(value=str(specifier))]
            ):
                # Only at the end of the file is it known whether `require` is a name of its own.
                block = ir.Block(at, [call])
                self.requires.append((name, ir.Import(at, specifier), block))
                return block
        return call

    def on_expression_statement(self, node: Node, at: Position) -> ir.Node:
        return self.map(children(node)[0])

    def on_statement_block(self, node: Node, at: Position) -> ir.Node:
        return ir.Block(at, self.statements(node))

    def on_lexical_declaration(self, node: Node, at: Position) -> ir.Node:
        block = ir.Block(at, [])
        scope = self.scope.function if node.type == "variable_declaration" else self.scope
        is_exported = scope is self.top and node.parent and node.parent.type == "export_statement"
        for declarator in children(node):
            target = self.map(field(declarator, "name"))
            for variable in self.declare(target, scope):
                if is_exported:
                    self.exported[variable.name] = variable.name
            if value := self.part(declarator, "value"):
                block.body.append(ir.Assign(declarator.byte_range, target, named(value, target)))
        return block.body[0] if len(block.body) == 1 else block

    def on_if_statement(self, node: Node, at: Position) -> ir.Node:
        arms = []
        while node.type == "if_statement":
            test, body = self.part(node, "condition"), self.statements(field(node, "consequence"))
            arms.append(ir.Arm(node.byte_range, test, body))
            if not (alternative := node.child_by_field_name("alternative")):
                return ir.If(at, arms)
            node = children(alternative)[0]
        return ir.If(at, [*arms, ir.Arm(node.byte_range, None, self.statements(node))])

    def on_switch_statement(self, node: Node, at: Position) -> ir.Node:
        switch = ir.Switch(at, self.map(field(node, "value")), [], falls_through=True)
        with self.inside("block"):
            for case in children(field(node, "body")):
                test, body = self.part(case, "value"), self.all(case.children_by_field_name("body"))
                switch.arms.append(ir.Arm(case.byte_range, test, body))
        return switch

    def on_for_statement(self, node: Node, at: Position) -> ir.Node:
        with self.inside("block"):
            start = self.part(node, "initializer")
            loop = ir.Loop(at, self.statements(field(node, "body")))
            loop.test, loop.update = self.part(node, "condition"), self.part(node, "increment")
            loop.test_last = node.type == "do_statement"
        return ir.Block(at, [start, loop]) if start else loop

    def on_for_in_statement(self, node: Node, at: Position) -> ir.Node:
        source = self.map(field(node, "right"))
        with self.inside("block") as scope:
            target = self.map(field(node, "left"))
            if kind := node.child_by_field_name("kind"):
                self.declare(target, scope.function if kind.type == "var" else scope)
            body = self.statements(field(node, "body"))
        return ir.Loop(at, body, source, target, has_token(node, "in"), has_token(node, "await"))

    def on_labeled_statement(self, node: Node, at: Position) -> ir.Node:
        label, body = self.label(node), field(node, "body")
        inner = loop = self.map(body)
        if body.type == "for_statement" and isinstance(inner, ir.Block):
            loop = inner.body[-1]
        if isinstance(loop, ir.Loop) and not loop.label:
            loop.label = label
            return inner
        return ir.Block(at, [inner], label)

    def label(self, node: Node) -> str:
        label = node.child_by_field_name("label")
        return self.text(label) if label else ""

    def on_break_statement(self, node: Node, at: Position) -> ir.Node:
        return ir.Break(at, self.label(node))

    def on_continue_statement(self, node: Node, at: Position) -> ir.Node:
        return ir.Continue(at, self.label(node))

    def on_return_statement(self, node: Node, at: Position) -> ir.Node:
        return ir.Return(at, self.operand(node))

    def on_throw_statement(self, node: Node, at: Position) -> ir.Node:
        return ir.Raise(at, self.operand(node))

    def on_try_statement(self, node: Node, at: Position) -> ir.Node:
        mapped = ir.Try(at, self.statements(field(node, "body")), [], [], [])
        if handler := node.child_by_field_name("handler"):
            with self.inside("block") as scope:
                if error := self.part(handler, "parameter"):
                    self.declare(error, scope)
                body = self.statements(field(handler, "body"))
            mapped.handlers.append(ir.Arm(handler.byte_range, None, body, error))
        if finalizer := node.child_by_field_name("finalizer"):
            mapped.finalizer = self.statements(field(finalizer, "body"))
        return mapped

    # Modules

    def source(self, node: Node) -> ir.Import:
        module = ir.Import(node.byte_range, self.word(node))
        if not self.resolve(module, "import") and is_relative(module.name):
            self.import_not_found(module.at, module.name, path_beside(self.file.path, module.name))
        return module

    def resolve(self, module: ir.Import, condition: Condition) -> bool:
        is_typescript = self.file.origin is not None
        resolver = Resolver(self.file.path, self.bundle, self.texts, is_typescript=is_typescript)
        if found := resolver.find(module.name, condition):
            module.path = self.file.imports[module.name] = found
        return found is not None

    def define(self, name: str, value: ir.Node) -> ir.Node:
        self.top.declare(name)
        return ir.Assign(value.at, self.name(value.at, name), value)

    def export(self, name: str, value: ir.Node) -> ir.Node:
        self.exported[name] = f"export {name}"  # The space keeps it apart from any real name.
        return self.define(self.exported[name], value)

    def specifiers(self, node: Node) -> list[tuple[Position, str, str]]:
        """Each `name as alias` between a pair of braces."""
        found: list[tuple[Position, str, str]] = []
        for specifier in children(node):
            name = field(specifier, "name")
            alias = specifier.child_by_field_name("alias") or name
            found.append((specifier.byte_range, self.word(name), self.word(alias)))
        return found

    def on_import_statement(self, node: Node, at: Position) -> ir.Node:
        module, clause = self.source(field(node, "source")), children(node)[0]
        block = ir.Block(at, [module])
        for part in children(clause) if clause.type == "import_clause" else ():
            if part.type == "namespace_import":
                block.body.append(self.define(self.text(children(part)[0]), module))
            elif part.type == "named_imports":
                for where, name, alias in self.specifiers(part):
                    block.body.append(self.define(alias, attribute(where, module, name)))
            else:
                block.body.append(self.define(self.text(part), attribute(at, module, "default")))
        return block

    def on_export_statement(self, node: Node, at: Position) -> ir.Node:
        if value := self.part(node, "declaration") or self.part(node, "value"):
            if has_token(node, "default"):
                if children(node)[-1].type in _VARIABLE_DECLARATIONS:
                    message = "export default takes a value, not a declaration of variables"
                    fix = "declare the variable first, and then export it"
                    raise Unreadable(self.file.diagnostic(at, "syntax-error", message, fix))
                return self.export("default", named(value, ir.Name(at, "default")))
            if isinstance(value, ir.Assign) and isinstance(value.target, ir.Name):
                self.exported[value.target.name] = value.target.name
            return value
        source, clause = node.child_by_field_name("source"), children(node)[0]
        module = self.source(source) if source else None
        block = ir.Block(at, [])
        if clause.type == "export_clause":
            for where, name, alias in self.specifiers(clause):
                if module:
                    block.body.append(self.export(alias, attribute(where, module, name)))
                else:
                    self.exported[alias] = name
        elif module and clause.type == "namespace_export":
            block.body.append(self.export(self.word(clause.children[-1]), module))
        elif module:
            self.stars.append(module)
        return block

    on_variable_declaration = on_using_declaration = on_lexical_declaration
    on_while_statement = on_do_statement = on_for_statement
    on_function_declaration = on_class_declaration = ExpressionMapper.definition
    on_generator_function_declaration = ExpressionMapper.definition

"""Resolves imports and exports: what each name stands for, and the order in which files run."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import NamedTuple

from ripresa.compiler.javascript.lower.survey import (
    FUNCTIONS,
    RUNTIME,
    File,
    Part,
    name_of,
    names_in,
    string_value,
)

DEFAULT = f"{RUNTIME}Default"  # the variable for a default export that has no name
MODULE = f"{RUNTIME}Module"  # the variable for the `module` of a CommonJS file


class Link(NamedTuple):
    path: str
    name: str | None  # None for the whole namespace


class Module:
    def __init__(self, file: File) -> None:
        self.file = file
        self.is_common_js = file.plan.is_common_js
        self.has_module_syntax = any(file.of_type("import_statement", "export_statement"))
        self.needs: list[str] = []  # what it imports, which runs before it does
        self.imports: dict[str, Link] = {}
        self.own: dict[str, str] = {}  # exported name -> variable
        self.forwarded: dict[str, Link] = {}
        self.stars: list[str] = []
        self.wanted: list[tuple[Part, Link]] = []  # each name that another file must export
        for statement in file.root.children:
            source = statement.get("source")
            path = source and file.plan.imports.get(string_value(source))
            if path:
                self.needs.append(path)
                self._read_links(statement, path)
            elif statement.type == "export_statement" and source is None:
                self._read_export(statement)

    def _read_links(self, statement: Part, path: str) -> None:
        links = self.imports if statement.type == "import_statement" else self.forwarded
        if statement.has("*"):
            self.stars.append(path)
        for part in statement.descendants():
            if part.type in ("import_specifier", "export_specifier"):
                name, alias = _specified(part)
            elif part.type == "identifier" and part.parent.type == "import_clause":
                name, alias = "default", part.text
            elif part.type in ("namespace_import", "namespace_export"):
                links[string_value(part.children[0]) if part.children else "default"] = Link(
                    path, None
                )
                continue
            else:
                continue
            links[alias] = Link(path, name)
            self.wanted.append((part, links[alias]))

    def _read_export(self, statement: Part) -> None:
        declaration = statement.get("declaration")
        if statement.has("default"):
            self.own["default"] = DEFAULT if declaration is None else declaration["name"].text
        elif declaration is not None:
            self.own.update((name.text, name.text) for name in names_in(declaration))
        else:
            for specifier in statement.children[0].children:
                name, alias = _specified(specifier)
                self.own[alias] = name


class Modules:
    def __init__(self, files: dict[str, File], entry: str) -> None:
        self.by_path = {path: Module(file) for path, file in files.items()}
        self.entry = self.by_path[entry]
        self._exports: dict[str, dict[str, Link]] = {}
        self._link_common_js()
        self._drop_types(files)

    def _link_common_js(self) -> None:
        """A CommonJS file's exports are known only at run time, so it offers whatever is asked."""
        for module in self.by_path.values():
            for path in module.file.plan.imports.values() if module.is_common_js else ():
                # A script that exports nothing in either way may be required for its effects.
                required = self.by_path[path]
                required.is_common_js |= not required.has_module_syntax
        common = [each for each in self.by_path.values() if each.is_common_js]
        for module in common:
            module.own["default"] = f"{MODULE}.exports"
        wanted = (link for each in self.by_path.values() for _, link in each.wanted)
        for link in [link for link in wanted if link.name not in self.exports(link.path)]:
            sources = (self.by_path[path] for path in self._with_stars(link.path))
            if link.name and (source := next((s for s in sources if s.is_common_js), None)):
                source.own[link.name] = f"{MODULE}.exports[{json.dumps(link.name)}]"
        self._exports.clear()

    def _drop_types(self, files: dict[str, File]) -> None:
        """TypeScript may pass on another file's type without saying that it is one."""
        origins = {path: file.plan.origin for path, file in files.items() if file.plan.origin}
        types = {name for origin in origins.values() for name in origin.exported_types}
        for _ in origins:  # Each round may rename a type once more.
            known = len(types)
            for path in origins:
                types |= self._drop_links(self.by_path[path], types)
            if len(types) == known:
                break

    def _drop_links(self, module: Module, types: set[str]) -> set[str]:
        """Drops a file's links to these types, and gives the names that it exported them by."""
        gone = {link for _, link in module.wanted if link.name in types and not self.resolve(link)}
        module.wanted = [(part, link) for part, link in module.wanted if link not in gone]
        names = {name for name, link in module.forwarded.items() if link in gone}
        names |= {name for name, own in module.own.items() if module.imports.get(own) in gone}
        module.own = {name: own for name, own in module.own.items() if name not in names}
        if names:
            self._exports.clear()
        return names

    def in_order(self) -> list[File]:
        """Orders the files so that, cycles apart, each follows its imports. The entry is last."""
        seen: set[str] = set()

        def visit(module: Module) -> Iterator[File]:
            seen.add(module.file.path)
            for path in module.needs:
                if path not in seen:
                    yield from visit(self.by_path[path])
            yield module.file

        return list(visit(self.entry))

    def only_required(self) -> list[File]:
        """The CommonJS files that nothing imports. Each runs when it is first required."""
        imported = set(self.in_order())
        common = (each.file for each in self.by_path.values() if each.is_common_js)
        return [file for file in common if file not in imported]

    def exports(self, path: str) -> dict[str, Link]:
        """For each exported name, the file that has it as its own or as a named re-export."""
        if path not in self._exports:
            links = self._exports[path] = {}
            for each in self._with_stars(path):
                module = self.by_path[each]
                for name in (*module.own, *module.forwarded):
                    if each == path or name != "default":
                        links.setdefault(name, module.forwarded.get(name, Link(each, name)))
        return self._exports[path]

    def _with_stars(self, path: str) -> list[str]:
        """The file, and then all whose names it passes on with `export *`, the nearest first."""
        paths, seen = [path], {path}
        for each in paths:
            paths += [star for star in self.by_path[each].stars if star not in seen]
            seen.update(self.by_path[each].stars)
        return paths

    def resolve(self, link: Link) -> Link | None:
        """Follows re-exports to the file that declares the name."""
        seen = set()
        while link.name is not None and link.name not in self.by_path[link.path].own:
            seen.add(link)
            found = self.exports(link.path).get(link.name)
            if found is None or found in seen:
                return None
            link = found
        return link

    def exported_names(self) -> set[str]:
        return {name for each in self.by_path.values() for name in (*each.own, *each.forwarded)}

    def main(self) -> Link | None:
        """The export that the guest calls, or None if it calls the entry's variable `run`."""
        if self.entry.is_common_js:
            return None
        exports = self.exports(self.entry.file.path)
        if "run" in exports:
            return self.resolve(exports["run"])
        if "run" in self.entry.imports:
            return self.resolve(self.entry.imports["run"])
        if "default" in exports and not any(_top_level(self.entry.file, "run")):
            return self.resolve(exports["default"])
        return None

    def reached_through_namespaces(self) -> set[Link]:
        """The exports that the program can also read as properties, after `import * as`."""
        modules = self.by_path.values()
        links = (
            link for each in modules for link in (*each.imports.values(), *each.forwarded.values())
        )
        paths = {link.path for link in links if link.name is None}
        exports = (link for path in paths for link in self.exports(path).values())
        return set(filter(None, map(self.resolve, exports)))

    def run_function(self) -> Part | None:
        """The function that the guest calls, if `run` is declared as one and has no other value."""
        file, variable = self._run_variable()
        values = list(_top_level(file, variable))
        if len(values) != 1 or values[0].type not in FUNCTIONS:
            return None
        names = (variable, name_of(values[0]))
        is_fixed = all(file.variables.get(name, values) == values for name in names)
        return values[0] if is_fixed else None

    def _run_variable(self) -> tuple[File, str]:
        link = self.main()
        module = self.by_path[link.path] if link else self.entry
        return module.file, module.own[link.name] if link and link.name else "run"

    def is_async(self) -> bool:
        """Whether `run` is async. If `run` is computed, whether any function in the program is."""
        for value in _top_level(*self._run_variable()):
            if value.type in FUNCTIONS:
                return value.has("async")
        files = (each.file for each in self.by_path.values())
        return any(part.has("async") for file in files for part in file.of_type(*FUNCTIONS))


def _top_level(file: File, variable: str) -> Iterator[Part]:
    """Yields the values that the file's top level assigns to this variable."""
    for statement in file.root.children:
        if variable == DEFAULT and (value := statement.get("value")) is not None:
            named = value.type == "identifier"
            yield from _top_level(file, value.text) if named else [value.bare()]
        declaration = statement.get("declaration") or statement
        for holder in [declaration] if declaration.get("name") else declaration.children:
            if (name := holder.get("name")) is not None and name.text == variable:
                yield (holder.get("value") or holder).bare()


def _specified(specifier: Part) -> tuple[str, str]:
    """The name and its alias. `default` is a keyword there, and so not a child."""
    nodes = (specifier.node.child_by_field_name(role) for role in ("name", "alias"))
    names = [specifier.file.plan.excerpt(node.byte_range).strip("'\"") for node in nodes if node]
    return names[0], names[-1]

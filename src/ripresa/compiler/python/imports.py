"""Maps Python's imports to the IR, and adds the files that they name to the program."""

import ast
import posixpath

from ripresa.compiler import ir
from ripresa.compiler.mapper import Mapper, attribute, import_not_found
from ripresa.compiler.plan import python_position

_PACKAGE_FILE = "__init__.py"


def imported(
    mapper: Mapper[ast.Module], statement: ast.Import | ast.ImportFrom, alias: ast.alias
) -> tuple[str, ir.Node]:
    """The name that one alias of an import binds, and its value."""
    at = python_position(alias)
    if isinstance(statement, ast.Import):
        name = alias.name if alias.asname else alias.name.partition(".")[0]
        is_own = mapper.entry_function and _find(mapper, alias.name)
        return alias.asname or name, ir.Import(at, name, _find(mapper, name) if is_own else None)
    dotted = "." * statement.level + (statement.module or "")
    module = ir.Import(at, dotted)
    # A workflow's files import each other as they do in the app, which may be by absolute names.
    if statement.level or (mapper.entry_function and _find(mapper, dotted)):
        module.path = _find(mapper, dotted)
        member = f"{dotted}.{alias.name}" if statement.module else dotted + alias.name
        if alias.name != "*" and (path := _find(mapper, member)):
            return alias.asname or alias.name, ir.Import(at, member, path)
        if not module.path:
            missing = dotted if statement.module else member
            path = f"{_stem(mapper.file.path, missing)}.py"
            place = python_position(statement)
            problem = import_not_found(mapper.file, place, missing, path)
            mapper.file.missing_imports.setdefault(place, []).append(problem)
    if alias.name == "*":
        return "*", module
    return alias.asname or alias.name, attribute(at, module, alias.name)


def package_of(path: str) -> tuple[str, str] | None:
    folder, name = posixpath.split(path.removesuffix(f"/{_PACKAGE_FILE}").removesuffix(".py"))
    return (f"{folder}/{_PACKAGE_FILE}", name) if folder else None


def _stem(importer: str, dotted: str) -> str:
    names = dotted.lstrip(".")
    if names == dotted:
        return dotted.replace(".", "/")
    upward = [".."] * (len(dotted) - len(names) - 1)
    parts = [posixpath.dirname(importer), *upward, *names.split(".")]
    return posixpath.normpath(posixpath.join(*parts))


def _find(mapper: Mapper[ast.Module], dotted: str) -> str | None:
    stem = _stem(mapper.file.path, dotted)
    if stem in (".", ".."):  # the entry's folder is not a package, so it has no file to run
        return None
    path = next(filter(mapper.bundle, (f"{stem}/{_PACKAGE_FILE}", f"{stem}.py")), None)
    if path:
        mapper.file.imports[dotted] = path
        # The packages on the way to a module run before it.
        while stem := posixpath.dirname(stem):
            mapper.bundle(f"{stem}/{_PACKAGE_FILE}")
    return path

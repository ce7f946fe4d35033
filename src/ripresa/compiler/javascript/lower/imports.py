"""Turns each use of an imported name into a call that reads the export, which may change."""

import json

from ripresa.compiler.javascript.lower.modules import Module
from ripresa.compiler.javascript.lower.scopes import Scopes
from ripresa.compiler.javascript.lower.survey import RUNTIME, Part
from ripresa.compiler.javascript.lower.writer import Piece, in_place_of

IMPORTS = f"{RUNTIME}Imports"  # This object has a getter for each imported name.


class Imports:
    def __init__(self, module: Module) -> None:
        self._names = module.imports
        self._uses: set[Part] = set()
        if module.imports:
            scopes = Scopes(module.file)
            named = (name for name in scopes.uses() if name.text in module.imports)
            self._uses = {name for name in named if scopes.kind_of(name) == "import"}

    def value_of(self, variable: str) -> str:
        """An expression for a variable of the file's top level."""
        return f"{IMPORTS}[{json.dumps(variable)}]()" if variable in self._names else variable

    def renamed(self, name: Part) -> list[Piece] | None:
        return in_place_of(name, self.value_of(name.text)) if name in self._uses else None

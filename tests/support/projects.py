"""A project of real modules on disk, imported as an app's own would be."""

import importlib
import sys
from textwrap import dedent

from ripresa.compiler.python.extract import Extractor

HOST = "from ripresa import App\napp = App()\n"


class Project:
    def __init__(self, root):
        self.root = root

    def __enter__(self):
        self.root.mkdir(parents=True, exist_ok=True)
        self._before = set(sys.modules)
        sys.path.insert(0, str(self.root))
        return self

    def __exit__(self, *_):
        sys.path.remove(str(self.root))
        self.forget()

    def forget(self):
        tops = {each.stem for each in self.root.iterdir()}
        for name in sys.modules.keys() - self._before:
            if name.partition(".")[0] in tops:
                del sys.modules[name]

    def write(self, files):
        for path, text in files.items():
            file = self.root / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip().encode())

    def load(self, files, module="flows"):
        """Import the files afresh. Those that need an app import it from `host`."""
        self.write({"host.py": HOST, **files})
        self.forget()
        importlib.invalidate_caches()
        was, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            self.module = importlib.import_module(module)
        finally:
            sys.dont_write_bytecode = was
        self.app, self.workflow = self.module.app, self.module.checkout
        return self

    def extract(self, packages=()):
        return Extractor(self.app.declared, packages).extract(self.workflow)

    def source(self):
        source, problems = self.extract()
        assert problems == [], problems
        return source

    def problem(self):
        [problem] = self.extract()[1]
        return problem

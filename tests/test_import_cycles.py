"""No files of the package import each other in a circle, even lazily or only for type checking.

The `acyclic_siblings` contract of import-linter cannot check this. It compares only siblings, so it
misses a circle between a package's `__init__.py` and one of that package's own modules.
"""

from graphlib import CycleError, TopologicalSorter

import grimp
import pytest


def circle_in(package):
    """The modules of one circle, each of which imports the next. It is empty if there is none."""
    graph = grimp.build_graph(package, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


def test_no_files_import_each_other_in_a_circle():
    circle = circle_in("ripresa")
    assert not circle, " imports ".join(circle)


@pytest.mark.parametrize(
    "closing_import",
    [
        "import sample",
        "def later():\n    import sample",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import sample",
    ],
    ids=["plain", "lazy", "type_checking"],
)
def test_a_circle_is_found(tmp_path, monkeypatch, closing_import):
    monkeypatch.syspath_prepend(tmp_path)
    (package := tmp_path / "sample").mkdir()
    (package / "__init__.py").write_text("from sample import first")
    (package / "first.py").write_text("from sample import second")
    (package / "second.py").write_text("")
    assert circle_in("sample") == []

    (package / "second.py").write_text(closing_import)
    assert set(circle_in("sample")) == {"sample", "sample.first", "sample.second"}

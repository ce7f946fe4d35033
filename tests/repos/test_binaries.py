"""Changes that a diff or a merge would hide."""

import pytest
from support.repos import POINTER, edit, git, origin

from ripresa.repos import binaries, rules
from ripresa.repos.errors import MergeConflict

SOURCE = "".join(f"step({n})\n" for n in range(40))
IMAGE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\xff\xfe"


@pytest.mark.parametrize(
    ("change", "hidden"),
    [
        ({"app.py": f"#\0\n{SOURCE}"}, ["app.py"]),
        ({"app.py": SOURCE.encode("utf-16")}, ["app.py"]),
        ({"app.py": None, "app.png": f"{SOURCE}\0"}, ["app.png"]),
        ({"app.py": POINTER}, ["app.py"]),
        ({"new.js": b"/*\0\xff\xfe\x01*/"}, ["new.js"]),
        ({"Makefile": "all:\n\techo \0\n", "run.png": "#!/bin/sh\n\0"}, ["Makefile", "run.png"]),
        ({"build.tcl": "puts a\0\n", "login.csh": "echo a\0\n"}, ["build.tcl", "login.csh"]),
        ({"notes.rc": "text".encode("utf-16")}, ["notes.rc"]),
        ({".gitattributes": "*.py binary\n"}, ["app.py"]),
        ({"a/.gitattributes": "*.c -diff\n", "a/b.c": "int b;\n"}, ["a/b.c"]),
        ({".gitattributes": "*.png binary\n*.py text\n", "new.png": IMAGE}, []),
        ({"logo.png": IMAGE * 2, "data.unknown": bytes(range(256))}, []),
        ({"logo.png": POINTER, "app.py": None}, []),
    ],
)
def test_hidden_text_is_an_error(world, shop, change, hidden):
    shop.commit("main", {"app.py": SOURCE, "logo.png": IMAGE})
    shop.commit("work", change)
    repository = world.repository
    found = rules.review(repository.mirror, *repository.tips("work"), repository.guard(origin()))
    assert [(each.severity, each.file) for each in found] == [("error", path) for path in hidden]


def test_a_conflict_in_a_binary_file_is_not_taken_for_resolved(world, shop):
    shop.commit("main", {"logo.png": IMAGE})
    edit(world.repository, "work", {"logo.png": "\0ours"})
    shop.commit("main", {"logo.png": "\0theirs"})
    with pytest.raises(MergeConflict, match="binary files remain"):
        edit(world.repository, "work", {"other": ""}, catch_up=True)
    assert edit(world.repository, "work", {"logo.png": "\0both"}, catch_up=True).changed


@pytest.mark.parametrize("undone", ["a", "b"])
def test_a_diff_shows_what_is_undone_of_either_merge_base(world, shop, undone):
    a, b = shop.commit("a", {"a": "guard\n"}), shop.commit("b", {"b": "guard\n"})
    for branch, first, second in (("main", a, b), ("work", b, a)):
        git(shop.clone, "switch", "-q", "--detach", first)
        git(shop.clone, "merge", "-qm", branch, second)
        git(shop.clone, "push", "-q", "origin", f"HEAD:refs/heads/{branch}")
    shop.commit("work", {undone: None})
    mirror, (base, tip) = world.repository.mirror, world.repository.tips("work")
    diff = binaries.full_diff(mirror, mirror.fork_point(base, tip), tip)
    assert "-guard" in diff and "+guard" not in diff

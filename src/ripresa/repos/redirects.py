"""Making Python import the checkout where the project is installed.

`PYTHONPATH` would not do: a check may replace it, and a module that a change has deleted would
still be found in the installed copy. So each site-packages that has the project gets a stand-in, a
folder of links to all its other contents, with a .pth file that names the checkout.
"""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ripresa.repos.installs import Installed, Project
from ripresa.repos.pythons import Python
from ripresa.repos.sandbox import CHECKOUT, Mount, Sandbox

# Where the sandbox shows what the links lead to, since the stand-in takes its place.
_ORIGINALS = Path("/run/python")
_HEAD_BYTES = 2048


@contextmanager
def importing_from(checkout: Path, sandbox: Sandbox) -> Iterator[Sandbox]:
    """The sandbox, changed so that no Python in it imports an installed copy of the project."""
    project, pythons = Project(checkout, sandbox.work_tree), sandbox.pythons()
    sites = dict.fromkeys(site for python in pythons for site in python.sites)
    found = {site: each for site in sites if (each := project.installed_in(site)).files}
    if not found:
        yield sandbox
        return
    if not sandbox.imports_checkout:
        found = {site: replace(each, roots=[], renamed={}) for site, each in found.items()}
    # Beside the checkout, it is removed with that even if this process is killed.
    with TemporaryDirectory(dir=checkout.parent) as name:
        folders = {site: Path(name, str(number)) for number, site in enumerate(found)}
        if sandbox.enabled:
            mounts = [m for s in found for m in _mounts(s, found[s], folders[s], sandbox)]
            yield replace(sandbox, mounts=[*mounts, *sandbox.mounts])
        else:
            for site, folder in folders.items():
                _stand_in(site, found[site], folder, site, checkout)
            programs = _environment(pythons[0], folders, Path(name, "venv"))
            path = os.pathsep.join([str(programs), sandbox.environment("")["PATH"]])
            variables = {"PATH": path, "VIRTUAL_ENV": str(programs.parent)}
            yield replace(sandbox, variables={**sandbox.variables, **variables})


def _mounts(site: Path, installed: Installed, folder: Path, sandbox: Sandbox) -> Iterator[Mount]:
    # All of `lib` is shown, since a compiled module finds libraries relative to its real place.
    lib = site.parents[1]
    shown = _ORIGINALS / folder.name / lib.name
    original = shown / site.relative_to(lib)
    left_out = _stand_in(site, installed, folder / "site", original, Path(CHECKOUT))
    (folder / "empty").mkdir()
    (folder / "blank").touch()
    yield Mount(lib, str(shown))
    # The copy may hold files that the role is not to read, so it is covered there too.
    hidden = [each.resolve() for each in sandbox.hidden if each.is_dir()]
    covered = [each.relative_to(lib.resolve()) for each in hidden if lib.resolve() in each.parents]
    for path in (*covered, *(each.relative_to(lib) for each in left_out)):
        yield Mount(folder / ("empty" if (lib / path).is_dir() else "blank"), str(shown / path))
    yield Mount(folder / "site", str(site))


def _stand_in(
    site: Path, installed: Installed, folder: Path, original: Path, checkout: Path
) -> list[Path]:
    """Fill the folder, and return the paths of the site that it leaves out."""
    left_out = []
    holders = {parent for file in installed.files for parent in file.parents}
    waiting = [Path()]
    folder.mkdir(parents=True)
    while waiting:
        parent = waiting.pop()
        for path in (parent / name for name in os.listdir(site / parent)):
            is_own = path in installed.files or path / "__init__.py" in installed.files
            if is_own or path.name == "__pycache__":
                left_out += [] if (site / path).is_symlink() else [site / path]
            elif path in holders:  # a namespace package, which other distributions may share
                waiting.append(path)
            else:
                (folder / parent).mkdir(parents=True, exist_ok=True)
                (folder / path).symlink_to(original / path)
    for name, place in installed.renamed.items():
        if not os.path.lexists(folder / name):
            (folder / name).symlink_to(checkout / place)
    lines = [*dict.fromkeys(str(checkout / root) for root in installed.roots)]
    text = "".join(f"{line}\n" for line in [*lines, *installed.other_lines])
    (folder / "__checkout__.pth").write_bytes(os.fsencode(text))
    return left_out


def _environment(python: Python, stand_ins: dict[Path, Path], folder: Path) -> Path:
    """With no sandbox to mount them in, the stand-ins need an environment. Returns its `bin`."""
    programs, real = folder / "bin", python.executable.parent
    programs.mkdir(parents=True)
    (folder / "pyvenv.cfg").write_bytes(
        os.fsencode(f"home = {python.home}\ninclude-system-site-packages = false\n")
    )
    sites = {site.resolve(): str(stand_ins.get(site, site)) for site in reversed(python.sites)}
    lines = [f"import site; site.addsitedir({each!a})\n" for each in reversed(sites.values())]
    for version in {site.parent.name for site in python.sites}:
        (own := folder / "lib" / version / "site-packages").mkdir(parents=True)
        (own / "sites.pth").write_text("".join(lines), "ascii")
    interpreters = [os.fsencode(each / "python") for each in (real, real.resolve())]
    for program in real.iterdir():
        if not (program.is_file() and os.access(program, os.R_OK | os.X_OK)):
            continue
        if program.samefile(python.executable) or program.name in ("python", "python3"):
            (programs / program.name).symlink_to(python.executable)
            continue
        with program.open("rb") as file:
            head = file.read(_HEAD_BYTES)
        # A console script names its interpreter, which would bring the installed copy back.
        if head.startswith(b"#!") and any(each in head for each in interpreters):
            line = shlex.join([str(programs / "python"), str(program)])
            (programs / program.name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {line} "$@"\n'))
            (programs / program.name).chmod(0o700)
    if not (programs / "python").exists():
        (programs / "python").symlink_to(python.executable)
    return programs

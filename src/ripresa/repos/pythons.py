"""Where a Python environment keeps its files. Nothing in it is ever run on the host."""

import os
import site
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ripresa.repos.errors import NoSandbox

_PARTS = ("bin", "lib", "lib64", "include", "pyvenv.cfg")
_MOST_LINKS = 40


@dataclass(frozen=True)
class Python:
    executable: Path
    prefixes: list[Path]  # its own, and those of the installation that it was made from
    home: Path  # the folder of that installation's interpreter
    sites: list[Path]  # the folders of its packages, in order

    @classmethod
    def of_host(cls) -> "Python":
        executable, base = Path(sys.executable), Path(sys.base_prefix)
        prefixes = [Path(sys.prefix), base, executable.resolve().parents[1]]
        sites = [Path(each) for each in site.getsitepackages() if os.path.isdir(each)]
        return cls(executable, prefixes, base / "bin", [*sites, *_sites(prefixes[0])])

    @classmethod
    def of_venv(cls, folder: Path) -> "Python":
        executable = folder / "bin/python"
        try:
            lines = (folder / "pyvenv.cfg").read_text("utf-8-sig", "surrogateescape").splitlines()
        except OSError:
            raise NoSandbox(
                f"`venv` is {folder}, which is not a virtual environment: it has no pyvenv.cfg"
            ) from None
        if not executable.exists():
            raise NoSandbox(
                f"`venv` is {folder}, and the interpreter that it was made from is gone"
            )
        config = {k.strip().lower(): v.strip() for k, _, v in (x.partition("=") for x in lines)}
        home = Path(config.get("home") or executable.resolve().parent)
        # `home` may be a mere folder of links, such as ~/.local/bin, whose neighbours are private.
        candidates = [home.parent, executable.resolve().parents[1]]
        bases = [each for each in candidates if any(each.glob("lib*/python*/os.py"))]
        # If the folder is reached by a link, its scripts may have either path in them.
        own = list(dict.fromkeys([folder, folder.resolve()]))
        sites = [each for prefix in own for each in _sites(prefix)]
        if config.get("include-system-site-packages", "").lower() == "true":
            versions = {each.parent.name for each in sites} | {"python3"}
            shared = (each for base in bases for each in (*_sites(base / "local"), *_sites(base)))
            sites += [each for each in shared if each.parent.name in versions]
        return cls(executable, [*own, *bases], home, sites)

    def files(self) -> Iterator[Path]:
        """What the sandbox must show for it to run. Not all of them exist."""
        for prefix in self.prefixes:
            yield from (prefix / part for part in _PARTS)
        link = self.executable
        for _ in range(_MOST_LINKS):
            if not link.is_symlink():
                break
            yield (link := Path(os.path.normpath(link.parent / link.readlink())))


def _sites(prefix: Path) -> list[Path]:
    # `lib64` is often a link to `lib`, and the sandbox shows each on its own.
    return [each for lib in ("lib", "lib64") for each in prefix.glob(f"{lib}/python*/*-packages")]

"""Which paths of a repo the host itself loads, so that no change may touch them."""

import sys
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from ripresa.repos.errors import GitError
from ripresa.repos.git import access_config, git, without_secrets
from ripresa.repos.mirror import Mirror
from ripresa.repos.remote import local_path

# The files that Python can import as a module of a given name. A package or an extension module
# takes precedence over the `.py` file.
_MODULE = ("{}.py", "{}.pyc", "{}.so", "{}.*.so", "__pycache__/{}.*")
MODULE_SUFFIXES = (".py", ".pyc", ".so")


def own_patterns(mirror: Mirror, files: Iterable[Path]) -> list[str]:
    """Patterns for these files, anything that would be loaded in their place, and Python itself."""
    paths = map(PurePosixPath, _paths_in_repo(mirror, [*files, Path(sys.prefix)], {}))
    return sorted({f"/{each}" for path in paths for each in (path, *_stand_ins(path))})


def import_folders(mirror: Mirror) -> dict[str, frozenset[str]]:
    """The repo's folders that are on the host's import path, with the modules now in each.

    Libraries try to import optional modules, so a module with a new name could run in the host.
    """
    found = {}
    verdicts: dict[Path, bool] = {}
    for folder in filter(Path.is_dir, map(Path, sys.path)):
        for path in _paths_in_repo(mirror, [folder / "*"], verdicts):
            names = frozenset(
                each.name.partition(".")[0] for each in folder.iterdir() if _may_load(each)
            )
            found[path.removesuffix("*")] = names
    return found


def _may_load(path: Path) -> bool:
    return path.is_dir() or path.name.endswith(MODULE_SUFFIXES)


def _stand_ins(path: PurePosixPath) -> Iterator[PurePosixPath]:
    """Patterns for the files that would be loaded in place of this one."""
    if path.name == "ripresa.toml":  # the command line uses the nearest one
        yield path.parent / "**" / path.name
    elif path.suffix == ".py":
        for module in (path.with_suffix(""), *path.parents[:-1]):
            for form in _MODULE:
                yield module.parent / form.format(module.name)
                yield module / form.format("__init__")


def _paths_in_repo(
    mirror: Mirror, files: Iterable[Path], verdicts: dict[Path, bool]
) -> Iterator[str]:
    """The paths that these files have in the repo, if they lie in any checkout of it.

    `verdicts` caches which folders are such checkouts.
    """
    for file in files:
        # If the file is a link, both the link and its target count.
        for spelling in {file.absolute().parent.resolve() / file.name, file.resolve()}:
            for top in spelling.parents:
                if top not in verdicts:
                    verdicts[top] = (top / ".git").exists() and _is_checkout_of(mirror, top)
                if verdicts[top]:
                    yield spelling.relative_to(top).as_posix()


def _is_checkout_of(mirror: Mirror, top: Path) -> bool:
    config = access_config()
    try:
        shared = git("rev-parse", "--git-common-dir", cwd=top, config=config).text
        remotes = git("config", "-z", "--get-regexp", r"^remote\..*url$", cwd=top, accept=(0, 1))
        roots = git(
            "rev-list", "--max-parents=0", "--ignore-missing", "HEAD", cwd=top, config=config
        )
    except GitError:
        return True  # when in doubt, protect the file
    places = [str(top), shared, *(field.partition("\n")[2] for field in remotes.fields)]
    if mirror.remote.address in {str(local_path(p, top) or without_secrets(p)) for p in places}:
        return True
    # A repo can have many addresses, but all its clones share a root commit. A shallow mirror lacks
    # that commit, so then any checkout is assumed to be of this repo.
    return (mirror.folder / "shallow").exists() or any(
        not mirror.git("cat-file", "-e", root, accept=None).code for root in roots.text.split()
    )

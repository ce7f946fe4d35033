"""A person's checkout of a local repo, which must stay in step with its branch."""

import os
from pathlib import Path

from ripresa.repos.errors import WorkTreeBusy
from ripresa.repos.git import Config, Output, git, line_end_config


class WorkTree:
    def __init__(self, folder: Path, access: Config) -> None:
        self.folder = folder
        self.line_ends = line_end_config(folder)
        self._config = [*access, *self.line_ends]

    def holds(self, commit: str) -> bool:
        return not self._git("diff-index", "--cached", "--quiet", commit, "--", accept=None).code

    def take_back(self, commit: str) -> None:
        """Undo a push that changed the files, and then lost the race for the ref."""
        if self.holds(commit):
            self._git("read-tree", "-u", "-m", commit, "HEAD")

    def require_clean(self) -> None:
        if self._git("status", "--porcelain", "-uno").data:
            raise WorkTreeBusy(
                f"the branch is checked out in {self.folder}, which has uncommitted changes;"
                " commit or stash them, or switch to another branch"
            )

    def require_room_for(self, added: list[str]) -> None:
        """Git would overwrite untracked files that are ignored, such as a `.env`."""
        if not added:
            return
        new = set(added)
        folders = {str(parent) for path in added for parent in Path(path).parents}
        listing = self._git("ls-files", "-z", "--others", "--directory")
        for other in (name.rstrip("/") for name in listing.fields):
            place = self.folder / other
            if other in folders and place.is_dir() and not place.is_symlink():
                clash = any(self._is_taken(path) for path in added if path.startswith(f"{other}/"))
            else:
                clash = other in folders or not new.isdisjoint(map(str, _lineage(other)))
            if clash:
                raise WorkTreeBusy(f"the change would overwrite {place}, which is untracked")

    def _is_taken(self, path: str) -> bool:
        own, *folders = (self.folder / each for each in _lineage(path))
        return os.path.lexists(own) or any(each.is_file() or each.is_symlink() for each in folders)

    def _git(self, *arguments: str, accept: tuple[int] | None = (0,)) -> Output:
        variables = {"GIT_OPTIONAL_LOCKS": "0"}
        return git(
            *arguments, cwd=self.folder, config=self._config, variables=variables, accept=accept
        )


def work_trees_of(repo: Path, access: Config) -> dict[str, Path]:
    """By the ref that each has checked out, or "detached"."""
    trees: dict[str, Path] = {}
    for field in git("worktree", "list", "--porcelain", "-z", cwd=repo, config=access).fields:
        key, _, value = field.partition(" ")
        if key == "worktree":
            folder = Path(value)
        elif key in ("branch", "detached") and folder.is_dir():
            trees[value or key] = folder
    return trees


def _lineage(path: str) -> list[Path]:
    return [Path(path), *Path(path).parents]

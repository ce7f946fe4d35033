"""A command's home folder, which the tasks of one role and session hand on to each other.

It is kept in the store as an archive, so it survives a crash, and any worker can unpack it.
"""

import io
import os
import re
import stat
import tarfile
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping
from pathlib import Path

from ripresa.agents import sessions
from ripresa.agents.settings import Role
from ripresa.protocol import values
from ripresa.protocol.checkpoints import HOME_ENTITY, Origin
from ripresa.protocol.instances import entity_key
from ripresa.repos.errors import RepoError, TooLarge
from ripresa.repos.mirror import digest
from ripresa.repos.names import permitted
from ripresa.repos.settings import secrets_in
from ripresa.worker.handlers.base import Services
from ripresa.worker.handlers.entity import EntityClass
from ripresa.worker.handlers.machine import AskedStep

MAX_BYTES = 128 << 20  # before compression
MAX_FILES = 20_000
# Package managers fill these as soon as a command builds the project.
_CACHES = (
    *(".cache", ".npm", ".yarn", ".bun", ".local/share/pnpm", ".local/share/uv", ".cargo"),
    *(".rustup", "go", ".m2", ".gradle", ".nuget"),
)


class HomeEntity:
    run_id: str = ""  # The home is deleted with this run.
    archive: str = ""  # A .tar.gz, in base64.

    async def save(self, run_id: str, archive: str) -> None:
        self.run_id, self.archive = run_id, archive


def handler() -> EntityClass:
    return EntityClass(HOME_ENTITY, HomeEntity)


class Home:
    """Each role has its own, so that none reads or plants files that are another's. It blocks."""

    def __init__(
        self, services: Services, origin: Origin, session: str, name: str, role: Role
    ) -> None:
        self._services = services
        self._run_id = origin.run_id
        self._key = sessions.key(origin, values.encode([session, name]))
        self._patterns = role.keep_home
        # A variable's value is stored as its name, and the next task gets its value of the day.
        # The tag keeps text that only looks like such a name from turning into the value.
        tag = digest(self._key)[:12]
        self._names = {
            os.fsencode(value): f"[secret:{variable}:{tag}]".encode()
            for variable, value in secrets_in(role.env).items()
        }

    def unpack(self, folder: Path) -> None:
        key = entity_key(HOME_ENTITY, self._key)
        state = values.decode(self._services.entity_states([key]).get(key, "{}"))
        if not (stored := (state or {}).get("archive")):
            return
        secrets = {name: value for value, name in self._names.items()}
        with tarfile.open(fileobj=io.BytesIO(b64decode(stored))) as archive:
            for member in archive:
                path = folder / member.name
                path.parent.mkdir(parents=True, exist_ok=True)
                if (file := archive.extractfile(member)) is None:
                    path.mkdir(exist_ok=True)
                    continue
                path.write_bytes(_replaced(file.read(), secrets))
                path.chmod(member.mode)
                os.utime(path, (member.mtime, member.mtime))  # it may tell which is the latest

    def step_to_save(self, folder: Path) -> AskedStep:
        """The step that stores the folder as it is now. Raises `RepoError`."""
        try:
            packed = self._packed(folder)
        except OSError as error:
            raise RepoError(f"the command's home folder cannot be read: {error.strerror}") from None
        args = {"run_id": self._run_id, "archive": b64encode(packed).decode()}
        call = {"name": HOME_ENTITY, "key": self._key, "operation": "save", "args": args}
        return AskedStep("call_entity", call, raises=True)

    def _packed(self, folder: Path) -> bytes:
        # A quarter of the limit is allowed, since the same phase also gives the edits.
        most = self._services.limits.value_bytes // 4
        # A binary file, such as a database, must keep its layout, so it gets masks and no names.
        hidden = (*map(os.fsencode, self._services.secrets), *self._names)
        masks = {each: b"*" * len(each) for each in hidden}
        secrets = masks | self._names
        packed, sizes, total = io.BytesIO(), {}, 0
        with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=6) as archive:
            for path, status in self._kept(folder):
                if any(secret in os.fsencode(path) for secret in secrets):
                    continue
                member, data = tarfile.TarInfo(path), b""
                sizes[path] = status.st_size if stat.S_ISREG(status.st_mode) else 0
                total += sizes[path]
                if total > MAX_BYTES or len(sizes) > MAX_FILES:
                    raise _too_large(f"{MAX_BYTES >> 20} MiB or {MAX_FILES:,} files", sizes)
                if stat.S_ISDIR(status.st_mode):
                    member.type = tarfile.DIRTYPE
                else:
                    data = (folder / path).read_bytes()
                    data = _replaced(data, masks if b"\0" in data else secrets)
                member.size, member.mtime = len(data), status.st_mtime
                member.mode = status.st_mode & 0o777
                archive.addfile(member, io.BytesIO(data))
                if packed.tell() > most:
                    break
        if packed.tell() > most:
            raise _too_large(f"a quarter of the limit value_bytes ({most:,}), compressed", sizes)
        return packed.getvalue()

    def _kept(self, folder: Path) -> Iterator[tuple[str, os.stat_result]]:
        """Files and folders only. A symlink is neither kept nor followed."""
        prefixes = [""]
        while prefixes:
            prefix = prefixes.pop()
            for entry in list(os.scandir(folder / prefix)):
                path, status = prefix + entry.name, entry.stat(follow_symlinks=False)
                if self._patterns is None and path in _CACHES:
                    continue
                if stat.S_ISDIR(status.st_mode):
                    prefixes.append(f"{path}/")
                elif not stat.S_ISREG(status.st_mode):
                    continue
                if self._patterns is None or permitted(path, self._patterns):
                    yield path, status


def _replaced(data: bytes, replacements: Mapping[bytes, bytes]) -> bytes:
    if not replacements:
        return data
    longest_first = sorted(replacements, key=len, reverse=True)
    return re.sub(b"|".join(map(re.escape, longest_first)), lambda m: replacements[m[0]], data)


def _too_large(limit: str, sizes: dict[str, int]) -> TooLarge:
    largest = values.printable(max(sizes, key=sizes.__getitem__, default=""))
    return TooLarge(
        f"the command's home folder has more than {limit}, with large files such as"
        f" {largest!r:.200}; list only what it needs in the role's keep_home"
    )

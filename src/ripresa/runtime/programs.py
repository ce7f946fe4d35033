"""From what a caller gives as a program to an artifact that may run here."""

import asyncio
import os
from collections.abc import Callable
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import TypeAlias

from ripresa.app import App
from ripresa.compiler import compile_file, compile_source
from ripresa.protocol.artifact import Artifact, Diagnostic, Language, Profile, Source
from ripresa.protocol.errors import Refused
from ripresa.protocol.limits import Limits
from ripresa.runtime.errors import InvalidProgram

Program: TypeAlias = Path | Source | Artifact

_CACHED = 2048


class Programs:
    def __init__(self, app: App, limits: Limits, prewarm: Callable[[Language], None]) -> None:
        self._app = app
        self._limits = limits
        self._prewarm = prewarm
        self._by_path: dict[Path, Artifact] = {}
        self._by_hash: dict[str, Artifact] = {}
        self._compiling = asyncio.Lock()

    def leave_loop(self) -> None:
        """A lock belongs to the first loop that waits on it, and the next may be another."""
        self._compiling = asyncio.Lock()

    async def runnable(self, program: Program, profile: Profile) -> Artifact:
        if profile not in ("durable", "transient"):
            raise Refused(f'{profile!r} is not a profile: use "durable" or "transient"')
        artifact = self._cached(program) or await self.compile(program)
        if errors := [d for d in self.diagnose(artifact, profile) if d.severity == "error"]:
            raise InvalidProgram(artifact.source, errors)
        return artifact

    async def compile(self, program: Program) -> Artifact:
        async with self._compiling:
            if artifact := self._cached(program):
                return artifact
            if isinstance(program, Path):
                self._prewarm("python" if program.suffix == ".py" else "javascript")
                artifact = await asyncio.to_thread(compile_file, program, self._limits)
            else:
                # Only the source of an artifact is taken on trust.
                source = program.source if isinstance(program, Artifact) else program
                self._prewarm(source.language)
                artifact = await asyncio.to_thread(compile_source, source, self._limits)
            if artifact.code:  # else a file that it could not import may turn up
                self._remember(program, artifact)
            return artifact

    def diagnose(self, artifact: Artifact, profile: Profile) -> list[Diagnostic]:
        """The compiler's findings under this profile, and what the program needs and we lack."""
        found = [each for each in artifact.diagnostics if each.profile in (None, profile)]
        for name in artifact.manifest.capabilities:
            if name not in self._app.capabilities and "*" not in name:
                found.append(self._unknown_capability(artifact, name))
        return found

    def _unknown_capability(self, artifact: Artifact, name: str) -> Diagnostic:
        close = get_close_matches(name, self._app.capabilities, 1)
        fix = f"did you mean {close[0]!r}?" if close else "register it with @app.capability"
        calls = [site for site in artifact.sites if site.op == "call"]
        site = next((s for s in calls if s.target == name), None) or next(
            (s for s in calls if s.target is None), None
        )
        place = (site.file, site.line, site.column) if site else (artifact.source.entry, 1, 1)
        return Diagnostic("unknown-capability", f"there is no capability {name!r}", *place, fix=fix)

    def _cached(self, program: Program) -> Artifact | None:
        if isinstance(program, Path):
            artifact = self._by_path.get(program)
            return artifact if artifact and _is_unchanged(program, artifact.source) else None
        if isinstance(program, Source):
            return self._by_hash.get(program.digest())
        if isinstance(program, Artifact):
            artifact = self._by_hash.get(program.hash)
            return artifact if artifact and artifact.source == program.source else None
        raise Refused(f"a program is a Path, a Source or an Artifact, not {program!r:.80}")

    def _remember(self, program: Program, artifact: Artifact) -> None:
        if len(self._by_hash) >= _CACHED or len(self._by_path) >= _CACHED:
            self._by_hash.clear()
            self._by_path.clear()
        self._by_hash[artifact.hash] = artifact
        if isinstance(program, Path):
            self._by_path[program] = artifact


def _is_unchanged(entry: Path, source: Source) -> bool:
    """By content: a file can be rewritten twice within one tick of its modification time."""
    folder = os.path.dirname(entry)
    with suppress(OSError, UnicodeDecodeError):
        for name, text in source.files.items():
            with open(os.path.join(folder, name), "rb", buffering=0) as file:
                found = file.read(4 * len(text) + 4).decode("utf-8-sig")
            if found != text and found.replace("\r\n", "\n") != text:
                return False
        return True
    return False

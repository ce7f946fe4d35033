"""The command that writes a first project."""

import os
import runpy
import shlex
from pathlib import Path
from typing import Annotated

from ripresa.cli import exits
from ripresa.cli.commands.types import declarations_of
from ripresa.cli.invocation import Invocation
from ripresa.cli.parameters import Argument, Option
from ripresa.cli.terminal import Line
from ripresa.protocol.errors import Refused

_TEMPLATES = Path(__file__).parent.parent / "templates"

_PURPOSES = {
    "python": {
        "app.py": "a workflow, and the capabilities that it calls",
        "test_app.py": "its tests, for pytest",
    },
    "javascript": {
        "app.py": "the capabilities: what programs may call",
        "order.js": "a program",
        "test_order.py": "its tests, for pytest",
    },
    "typescript": {
        "app.py": "the capabilities: what programs may call",
        "order.ts": "a program",
        "test_order.py": "its tests, for pytest",
        "tsconfig.json": "for tsc, which checks the types",
    },
}
_PROGRAMS = {"python": "checkout", "javascript": "order.js", "typescript": "order.ts"}
_COMMON_PURPOSES = {
    "ripresa.toml": "the settings",
    "ripresa.d.ts": "the types of ctx, for your editor",
    ".gitignore": "keeps the store out of git",
}
_JS_HELP = "Write the program in JavaScript, with types for your editor."
_TS_HELP = "Write the program in TypeScript, with the types of the app's capabilities."


def init(
    invocation: Invocation,
    folder: Annotated[str, Argument("FOLDER", "Where. Default: the current folder.")] = ".",
    javascript: Annotated[bool, Option(help=_JS_HELP, flags=("--javascript", "--js"))] = False,
    typescript: Annotated[bool, Option(help=_TS_HELP, flags=("--typescript", "--ts"))] = False,
) -> int:
    """Write a working project: settings, an app with a workflow, and its tests."""
    if javascript and typescript:
        raise Refused("give --js or --ts, not both")
    language = "javascript" if javascript else "typescript" if typescript else "python"
    program = _PROGRAMS[language]
    home, purposes = Path(folder), _PURPOSES[language] | _COMMON_PURPOSES
    files = _files(home, language)
    _write(home, files)

    steps = [] if home.samefile(".") else [shlex.join(["cd", os.path.join(".", home)])]
    steps += [
        f"""ripresa run {program} --id first --params '{{"item": "piano", "cents": 90000}}'""",
        "ripresa approve first",
        "ripresa resume first",
        "pytest",
    ]
    lines: list[Line] = [[f"wrote {name:<14} ", (purposes[name], "dim")] for name in files]
    if ".gitignore" not in files:
        lines.append(["your .gitignore is as it was; it should list .ripresa/"])
    lines += [[], ["next:"]]
    lines += [[(f"  {step}", "bold")] for step in steps]
    invocation.print({"folder": str(home.absolute()), "files": [*files], "next": steps}, lines)
    return exits.DONE


def _files(home: Path, language: str) -> dict[str, str]:
    files = {"ripresa.toml": (_TEMPLATES / "ripresa.toml.txt").read_text()}
    for name in _PURPOSES[language]:
        files[name] = _template(language, name).read_text().replace("order.js", _PROGRAMS[language])
    if language == "javascript":
        files["ripresa.d.ts"] = declarations_of(None)
    elif language == "typescript":
        app = runpy.run_path(str(_template(language, "app.py")))["app"]
        files["ripresa.d.ts"] = declarations_of(app)
    if not os.path.lexists(home / ".gitignore"):
        files[".gitignore"] = ".ripresa/\n__pycache__/\n"
    return files


def _template(language: str, name: str) -> Path:
    """A TypeScript project has the app and the tests of the JavaScript one."""
    is_shared = language == "typescript" and name.endswith(".py")
    return _TEMPLATES / ("javascript" if is_shared else language) / f"{name}.txt"


def _write(home: Path, files: dict[str, str]) -> None:
    """The files only work together, so one that is in the way stops them all."""
    if taken := [name for name in files if os.path.lexists(home / name)]:
        raise Refused(
            f"{home.absolute()} already has {', '.join(taken)}, so nothing was written;"
            " name a new folder, as in `ripresa init shop`"
        )
    try:
        home.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            with open(home / name, "x", encoding="utf-8") as file:
                file.write(text)
    except OSError as error:
        raise Refused(f"cannot write to {error.filename or home}: {error.strerror}") from None

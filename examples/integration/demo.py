"""Ten runs race to land on one branch."""

import asyncio
import shutil
import subprocess
from pathlib import Path

from ripresa import open_project

HERE = Path(__file__).absolute().parent
WORLD = HERE / "world"

TEST = """import unittest

import {module}


class Test(unittest.TestCase):
    def test_it(self):
        self.assertTrue({module}.{name} > 0)
"""
FILES = {
    "CHANGES.md": "# Changes\n",
    "prices.py": "TEA = 3\nCOFFEE = 4\n",
    "test_tea.py": TEST.format(module="prices", name="TEA"),
}
EDITS = {
    **{f"page-{n}": {"file": f"docs/{n}.md", "content": f"# Page {n}\n"} for n in range(1, 7)},
    # These two write the same line.
    "note-a": {"file": "CHANGES.md", "append": "- A\n"},
    "note-b": {"file": "CHANGES.md", "append": "- B\n"},
    # These two merge cleanly, and one removes what the other needs.
    "drop-coffee": {"file": "prices.py", "content": "TEA = 3\n"},
    "test-coffee": {
        "file": "test_coffee.py",
        "content": TEST.format(module="prices", name="COFFEE"),
    },
}


def make_repo():
    shutil.rmtree(WORLD, ignore_errors=True)
    (WORLD / "first").mkdir(parents=True)
    for name, text in FILES.items():
        (WORLD / "first" / name).write_text(text)
    for command in (
        "init -q -b main",
        "add .",
        "-c user.name=Demo -c user.email=demo@example.com commit -qm Start",
        "clone -q --bare . ../shop.git",
    ):
        subprocess.run(["git", *command.split()], cwd=WORLD / "first", check=True)


async def main():
    async with open_project(HERE, store=WORLD / "state.db") as rt:
        runs = [
            await rt.start(HERE / "change.py", {"branch": branch, "edit": edit}, id=branch)
            for branch, edit in EDITS.items()
        ]
        for run in runs:
            await run.drive()  # until it waits for the signal
        await asyncio.gather(*(run.signal("go") for run in runs))
        for run in runs:
            print(f"{run.id:12} {await run.result()}")


if __name__ == "__main__":
    make_repo()
    asyncio.run(main())

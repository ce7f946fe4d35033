"""The command line. It parses and renders; all that it does, it does through the public API.

commands/    what each command takes, and the calls that it makes
views/       pure functions from a run or a diagnostic to lines of text
invocation   the options that all commands share, and the app, store and streams that they select
terminal     the only way out: whatever passes through it is text, and never an instruction
"""

import sys

from ripresa.cli.parser import execute


def main() -> None:
    sys.exit(execute(sys.argv[1:]))

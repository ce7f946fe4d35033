"""Commands for the user to paste."""

import shlex


class CommandLine:
    """Turns words into a command that has these flags."""

    def __init__(self, flags: dict[str, str]) -> None:
        self._flags = flags
        # A server is its own worker, so advice on driving a run by hand would mislead.
        self.is_remote = "server" in flags

    def __call__(self, *words: str, **flags: str) -> str:
        options = [w for name, value in (self._flags | flags).items() for w in (f"--{name}", value)]
        end = words.index("--") if "--" in words else len(words)
        return shlex.join(["ripresa", *words[:end], *options, *words[end:]])

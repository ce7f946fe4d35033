"""Suggestions for a misspelt name, for use in error messages."""

from collections.abc import Iterable
from functools import lru_cache


def closest(name: str, known: Iterable[str]) -> str | None:
    """The known name that is most like `name`, if any is similar enough."""
    # Imported here, so that start-up does not pay for what only an error needs.
    from difflib import get_close_matches

    return next(iter(get_close_matches(name[:60], list(known), n=1)), None)


@lru_cache(maxsize=256)
def nearest(name: str, known: tuple[str, ...]) -> str:
    """The end of an error message: a suggestion if there is one, and otherwise all the names."""
    close = closest(name, known)
    return f"did you mean `{close}`?" if close else f"there are: {', '.join(sorted(known))}"

"""Advice for a name that is not among the known ones."""

from functools import lru_cache


@lru_cache(maxsize=256)
def nearest(name: str, known: tuple[str, ...]) -> str:
    from difflib import get_close_matches  # only a faulty program pays for this import

    close = get_close_matches(name[:60], known, n=1)
    return f"did you mean `{close[0]}`?" if close else f"there are: {', '.join(sorted(known))}"

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
# Words that look like codes: pydantic's kinds of schema, encodings, threads and folders.
OTHER_WORDS = ("function-", "tagged-", "utf-", "ripresa-", "site-", "dist-")


def test_the_manual_lists_every_code():
    source = ROOT / "src/ripresa"
    files = [*source.glob("compiler/**/*.py"), *source.glob("runtime/*.py")]
    text = "".join(file.read_text() for file in files if "views" not in file.parts)  # caveats
    words = re.findall(r'"([a-z]+(?:-[a-z]+)+)"', text)
    used = {word for word in words if not word.startswith(OTHER_WORDS)}
    assert {"missing-await", "stray-await", "refused-name"} <= used
    cells = re.findall(r"^\| (.*?) \|", (ROOT / "docs/diagnostics.md").read_text(), re.M)
    listed = set(re.findall(r"`([a-z-]+)`", "".join(cells)))
    assert used - listed == set(), "add these codes to docs/diagnostics.md"

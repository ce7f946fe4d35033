"""Comments in the prelude are removed by a regular expression, so a real parser checks that."""

from pathlib import Path

import pytest
import tree_sitter_javascript
from tree_sitter import Language, Parser

from ripresa.guests.javascript import prelude

FOLDER = Path(prelude.__file__).parent
NAMES = sorted(str(path.relative_to(FOLDER).with_suffix("")) for path in FOLDER.rglob("*.js"))
LOWERED_MARK = b"/*$ripresa*/"


def tokens(node):
    if not node.children:
        return [(node.type, node.text)]
    return [token for child in node.children for token in tokens(child)]


def parse(text):
    return tokens(
        Parser(Language(tree_sitter_javascript.language())).parse(text.encode()).root_node
    )


@pytest.mark.parametrize("name", NAMES)
def test_a_file_is_compiled_with_all_of_its_code_and_none_of_its_comments(name):
    written = parse((FOLDER / f"{name}.js").read_text())
    code = [(kind, text) for kind, text in written if kind != "comment" or text == LOWERED_MARK]
    compiled = prelude._text(name)
    assert parse(compiled) == code
    assert "\n\n" not in compiled

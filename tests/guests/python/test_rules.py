import pytest
from support.python_guest import plan

from ripresa.compiler.python.rules import check


@pytest.mark.parametrize(
    ("text", "column", "fix", "profile"),
    [
        ("import json, socket", 14, "ctx.call", None),
        ("from threading import Thread", 23, "ctx.parallel", None),
        ("from pathlib import Path", 21, "PurePosixPath", None),
        ("import asyncio as a; a.run", 22, "async def run", None),
        ("é = open('x')", 5, "ctx.call", None),
        ("from time import time as t; t()", 29, "ctx.now()", "durable"),
        ("import time; time.gmtime()", 14, "ctx.now()", "durable"),
        ("from datetime import datetime; f(datetime.now)", 34, "ctx.now()", "durable"),
        ("import datetime; datetime.date.today().year", 18, "ctx.now()", "durable"),
        ("import random; random.choice(x)", 16, "ctx.random()", "durable"),
        ("import random; random.Random()", 16, "ctx.random()", "durable"),
        ("import uuid; uuid.uuid4()", 14, "ctx.uuid()", "durable"),
        ("import os; os.environ", 12, "params", None),
        ("import os.path; os.path.exists", 17, "ctx.call", None),
        ("import sys; sys.path", 13, "from . import", None),
        ("from urllib import request", 20, "ctx.call", None),
        ("import re; re._parser", 12, "public", None),
        ("from itertools import absent", 23, "correct the name", None),
        ("import xml.etree.ElementTree; xml.etree.ElementTree.parse('a')", 31, "BytesIO", None),
        ("f(StepError)", 3, "from ripresa.program import StepError", None),
        ("json.loads('1')", 1, "import json", None),
        ("from contextlib import redirect_stdout", 24, "file=", None),
    ],
)
def test_a_refusal_names_the_replacement(text, column, fix, profile):
    (found,) = check(plan(text))
    assert (found.line, found.column, found.profile) == (1, column, profile)
    assert fix in found.fix


@pytest.mark.parametrize(
    "text",
    [
        "import re; re.compile('x')",
        "from ripresa.program import *; StepError",
        "if TYPE_CHECKING:\n    import decimal\nprice: decimal.Decimal",
        "kinds = {KeyError, OSError}",
        "def f(input): return input",
        "import tarfile; tarfile.open('a.tar', fileobj=stream)",
        "import math; math.extra = 1; math.extra",
        "import time; time.gmtime(0)",
        "from datetime import time; time(1).hour",
        "import random; random.Random(1).random()",
        "import random; random.seed(1); random.random()",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import pandas",
        "from ripresa.program import Context\nimport ripresa.program\nripresa.program.StepError",
    ],
)
def test_honest_code_passes(text):
    assert check(plan(text)) == []

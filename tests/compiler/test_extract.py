"""What is taken from an app's modules for a workflow, and what is refused."""

import ast
import decimal
import subprocess
import sys
from textwrap import dedent

import pytest
from support.projects import Project

from ripresa import RunFailed, Runtime
from ripresa.compiler.python.extract import Extractor, extract


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path / "project") as project:
        yield project


def flows(top, result):
    """A module whose workflow returns this expression."""
    workflow = f"\n\n@app.workflow\ndef checkout(ctx):\n    return {result}\n"
    return dedent(top).strip() + "\nfrom host import app" + workflow


def result_of(project):
    source = project.source()
    assert "SECRET" not in "".join(source.files.values())
    with Runtime(project.app, project.root / "runs.db") as runtime:
        return runtime.run(source)


SHOP = {
    "shop/__init__.py": """
        '''SECRET'''
        import os
        from .prices import price as price
        from .rates import *
        from . import db
    """,
    "shop/db.py": "import sqlite3\nPASSWORD = 'SECRET'\nTABLES = 3",
    "shop/rates.py": "__all__ = ['RATE', 'KEY']\nRATE, KEY = 2, 'SECRET'  # SECRET",
    "shop/ids.py": """
        import uuid
        def digits():
            return uuid.uuid4().hex
        def new_id():
            return 'o-' + digits()
    """,
    "shop/prices.py": """
        from . import rates, db
        def price(n):
            return n * rates.RATE
        def unused():
            return 'SECRET'
    """,
    "space/inner/deep.py": "from shop.rates import RATE\nDEPTH = RATE + 1; OTHER = 'SECRET'",
}

CARRIED = {
    "the library's own setup": (
        """
        import configparser, os
        from xml.etree import ElementTree as ET
        CONFIG = configparser.ConfigParser()
        CONFIG.read_dict({'paths': {'root': 'data'}})
        ET.register_namespace('shop', 'urn:shop')
        ORDER = ET.tostring(ET.Element('{urn:shop}a')).decode()
        """,
        "[os.path.join(CONFIG['paths']['root'], 'a'), ORDER]",
        ["data/a", '<shop:a xmlns:shop="urn:shop" />'],
    ),
    "imports": (
        """
        import shop.db, shop.prices, os
        import shop.rates as rates
        import space.inner.deep
        from shop import price as cost, db
        from shop import *
        from math import *
        def late():
            from space.inner import deep
            import shop.db
            return deep.DEPTH + shop.db.TABLES
        """,
        "[shop.prices.price(1), rates.RATE, cost(2), RATE, space.inner.deep.DEPTH, late(), e // 1]",
        [2, 2, 4, 2, 3, 6, 2],
    ),
    "a module that another import has loaded": (
        "import shop as s\nfrom space import inner\nimport space.inner.deep",
        "[s.db.TABLES, inner.deep.DEPTH]",
        [3, 3],
    ),
    "branches": (
        """
        import sys
        if sys.version_info >= (3, 8):
            from math import floor
        else:
            from nowhere import floor
        try:
            import nowhere as json
        except ImportError:
            import json
        if (MODE := 2) == 1: A = 1
        elif MODE == 2:  # SECRET
            KEY = 'SECRET'
            A = 2
        else:
            A = 3
        try:
            int('x')
            KEY = 'SECRET'
            B = 1
        except ValueError:
            B = 2
        finally:
            KEY = 'SECRET'
        if __name__ == '__main__':
            A = 'SECRET'
        """,
        "[floor(1.5), json.dumps(1), A, B]",
        [1, "1", 2, 2],
    ),
    "local names that hide the module's": (
        """
        key = item = error = rest = size = 'SECRET'
        width = 4
        class Box:
            size = 1
            width = width + size
        def helper(key):
            match {'a': 1}:
                case {**rest}:
                    return [item + key for item in rest.values()]
        """,
        "[helper(1), Box.width]",
        [[2], 5],
    ),
    "types": (
        """
        from __future__ import annotations
        import enum, logging, re, sqlite3
        from collections import namedtuple
        from dataclasses import dataclass, field
        from decimal import Decimal
        from functools import cached_property, lru_cache, partial
        from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, Protocol, TypedDict, TypeVar
        if TYPE_CHECKING:
            from datetime import datetime
            from django.db.models import Model
        log = logging.getLogger(__name__)
        log.addHandler(logging.NullHandler())
        key = 'SECRET'
        T = TypeVar('T')
        Pair = namedtuple('Pair', 'a b')
        WORD = re.compile('[a-z]+')
        class Size(enum.IntFlag):
            S = 1
            L = 2
        class Named(Protocol):
            name: str = 'a'
            title = name.title()
        class Row(TypedDict):
            kind: Literal['key']
        class Point(NamedTuple):
            x: int = 0
        @dataclass(frozen=True)
        class Line(Generic[T]):
            price: Decimal
            sizes: list[Size] = field(default_factory=list)
            @cached_property
            def double(self):
                return self.price * 2
        LINE = Line(Decimal('1.5'))
        assert LINE.double and Size.S | Size.L and not isinstance(1, Line)
        @lru_cache
        def helper(a: Model, b: sqlite3.Connection, c: Named | datetime = None) -> Row:
            log.info('helping')
            return Row(kind='key')
        bound = partial(helper, 1, 2)
        """,
        "[str(LINE.double), bound(), Pair(1, 2).b, Point().x, WORD.findall('a b')]",
        ["3.0", {"kind": "key"}, 2, 0, ["a", "b"]],
    ),
    "models": (
        """
        from typing import Annotated, Optional
        from pydantic import BaseModel, ConfigDict, Field, TypeAdapter
        from pydantic import computed_field, field_validator
        MOST = 5
        Lines = list['Line']
        class Order(BaseModel):
            model_config = ConfigDict(frozen=True)
            lines: Lines
            gift: Optional['Gift'] = None
            tags: list[str] = Field(default_factory=lambda: ['new'])
            @computed_field
            @property
            def count(self) -> int:
                return len(self.lines)
        class Line(BaseModel):
            n: Annotated[int, Field(gt=0)]
            @field_validator('n')
            @classmethod
            def cap(cls, n):
                return min(n, MOST)
        class Gift(BaseModel):
            to: str
        Order.model_rebuild()
        Order.model_validate({'lines': [], 'gift': {'to': 'SECRET'}})
        ONE = Line(n=1)
        ORDERS = TypeAdapter(list[Order])
        """,
        "ORDERS.validate_python([{'lines': [{'n': 9}, ONE], 'gift': {'to': 'é'}}])[0].model_dump()",
        {"lines": [{"n": 5}, {"n": 1}], "gift": {"to": "é"}, "tags": ["new"], "count": 2},
    ),
    "members that no code names stay on the host": (
        """
        import abc, hmac, os, sqlite3
        from datetime import datetime
        from pydantic import BaseModel
        KEY = b'SECRET'
        class Config:
            TAX = 2
            DOUBLE = TAX * 2
            TOKEN = 'SECRET'
            HOME: str = os.environ.get(
                'SECRET')
            saved = []
        Config.TOKEN = os.getenv('SECRET')
        class Stored(abc.ABC):
            @abc.abstractmethod
            def save(self, db: sqlite3.Connection): ...
        class Order(BaseModel, Stored):
            'Call order.save() to store it.'
            n: int
            def save(self, db: sqlite3.Connection):
                Config.saved.append(hmac.new(KEY, b'', 'md5'))
            @classmethod
            async def from_orm(cls, row):
                import django
            @property
            def age(self):
                return datetime.now()
            def total(self):
                return self._taxed()
            def _taxed(self):
                return self.n * Config.DOUBLE
        """,
        "Order(n=3).total()",
        12,
    ),
    "members that a library or a text names": (
        """
        import json
        from dataclasses import dataclass
        from pydantic import BaseModel
        class Mixin:
            size: int = 1
            def model_post_init(self, _):
                self.size += 1
        class Box(Mixin, BaseModel): ...
        class Row:
            size = 5
            @property
            def label(self): return 'row'
            @property
            def width(self): return 3
            def keys(self): return ['a']
            def __getitem__(self, key): return 1
        class Encoder(json.JSONEncoder):
            def default(self, value): return dict(value)
        @dataclass
        class Line:
            n: int = 7
        def width_of(row):
            match row:
                case Row(width=found): return found
        """,
        "[Box.model_validate(Row(), from_attributes=True).model_dump(), '{0.label}'.format(Row()),"
        " json.dumps(Row(), cls=Encoder), repr(Line()), width_of(Row())]",
        [{"size": 6}, "row", '{"a": 1}', "Line(n=7)", 3],
    ),
    "members whose names are computed": (
        "class Rates:\n    EU = 1\n    def on_eu(self): return 2",
        "[getattr(Rates, 'eu'.upper()), getattr(Rates(), 'on_' + 'eu')()]",
        [1, 2],
    ),
    "a member that registers itself": (
        """
        ALL = []
        def known(name):
            ALL.append(name)
            return name
        class Kinds:
            A = known('a')
            B = known('b')
        """,
        "[Kinds.A, ALL]",
        ["a", ["a", "b"]],
    ),
    "a logger from a helper": (
        """
        import logging, sys
        def logger_for(name):
            logger = logging.getLogger(name)
            logger.handlers = [logging.StreamHandler(sys.stderr)]
            return logger
        log = logger_for('extracted.SECRET')
        """,
        "log.info('hello')",
        None,
    ),
    "loops with one variable": (
        """
        import os
        SIZES, SETTINGS = {}, {}
        for name in 'ab':
            SIZES[name] = 1
        for name in ['SECRET']:
            SETTINGS[name] = os.getenv(name)
        """,
        "SIZES",
        {"a": 1, "b": 1},
    ),
    "objects that hide their state": (
        """
        import contextvars, random
        SHUFFLE, MODE = random.Random(1), contextvars.ContextVar('mode', default=1)
        SHUFFLE.random()
        MODE.set(2)
        """,
        "[round(SHUFFLE.random(), 3), MODE.get()]",
        [0.847, 2],
    ),
    "default factories of one's own": (
        """
        from pydantic import BaseModel, Field
        from shop.ids import new_id as make
        class Order(BaseModel):
            id: str = Field(default_factory=make)
        """,
        "len(Order().id)",
        34,
    ),
    "changes as the module loads": (
        """
        from functools import singledispatch
        from shop import rates
        RATES = {'a': [1]}
        RATES['b'] = 2
        RATES['a'].append(3)
        for name in 'cd':
            RATES.setdefault(name, 0)
        del RATES['d']
        print(RATES, 'SECRET')
        rates.RATE = 7
        HANDLERS = []
        def handler(function):
            HANDLERS.append(function)
            return function
        @handler
        def one():
            return 1
        class Registry:
            def __init__(self):
                self.known = {}
            def on(self, name):
                def add(function):
                    self.known[name] = function
                return add
        registry = Registry()
        @registry.on('two')
        def _():
            return 2
        class Plugin:
            names = []
            def __init_subclass__(cls):
                cls.names.append(cls.__name__)
        class Mail(Plugin): ...
        @singledispatch
        def show(value):
            return 'other'
        @show.register
        def show_int(value: int):
            return 'int'
        """,
        "[RATES, rates.RATE, HANDLERS[0](), registry.known['two'](), Plugin.names, show(1)]",
        [{"a": [1, 3], "b": 2, "c": 0}, 7, 1, 2, ["Mail"], "int"],
    ),
}


@pytest.mark.parametrize(("top", "result", "expected"), CARRIED.values(), ids=CARRIED)
def test_a_run_gets_what_the_workflow_reaches_and_no_more(project, top, result, expected):
    assert result_of(project.load({**SHOP, "flows.py": flows(top, result)})) == expected


@pytest.mark.parametrize(
    "setting",
    [
        "decimal.getcontext().rounding = decimal.ROUND_HALF_UP",
        "context = decimal.getcontext()\ncontext.rounding = decimal.ROUND_HALF_UP",
        "decimal.setcontext(decimal.Context(rounding=decimal.ROUND_HALF_UP))",
    ],
)
def test_the_apps_rounding_is_carried_or_refused(project, setting):
    top, result = f"import decimal\n{setting}", "str(round(decimal.Decimal('2.665'), 2))"
    with decimal.localcontext():
        assert result_of(project.load({"flows.py": flows(top, result)})) == "2.67"
    with decimal.localcontext():
        project.load({"setup.py": top, "flows.py": flows("import decimal, setup", result)})
        assert "the host computes with 28 digits and ROUND_HALF_UP" in project.problem().message


def test_a_class_keeps_its_lines_when_members_stay_on_the_host(project):
    top = """
        class Order:
            def save(
                self,
            ):
                open('a')
            def total(self):
                return 1 / 0
    """
    with pytest.raises(RunFailed, match=r"flows.py:7: ZeroDivisionError"):
        result_of(project.load({"flows.py": flows(top, "Order().total()")}))


def test_models_that_name_each_other_across_modules(project):
    model = """
        from typing import TYPE_CHECKING
        from pydantic import BaseModel
        if TYPE_CHECKING:
            from .{other} import {Other}
        class {Own}(BaseModel):
            other: "{Other} | None" = None
    """
    files = {
        "models/a.py": model.format(Own="A", Other="B", other="b"),
        "models/b.py": model.format(Own="B", Other="A", other="a"),
        "models/__init__.py": "from .a import A\nfrom .b import B\nA.model_rebuild()",
        "flows.py": flows("from models.a import A", "type(A(other={}).other).__name__"),
    }
    assert result_of(project.load(files)) == "B"


def test_the_projects_own_decorators_wrap_an_async_workflow(project):
    text = """
        import functools
        from host import app
        def doubled(function):
            @functools.wraps(function)
            async def wrapper(ctx):
                return 2 * await function(ctx)
            return wrapper
        def routed(path):
            return lambda function: function
        @routed('SECRET')
        @app.workflow
        @doubled
        async def checkout(ctx):
            return 21
    """
    assert result_of(project.load({"flows.py": text})) == 42


DECLARING = """
    import sqlite3
    from dataclasses import dataclass
    from ripresa import EntityContext, StepContext
    from host import app

    @dataclass
    class Receipt:
        number: int

    @app.capability("pay", retry={"attempts": len("SECRET")})
    async def charge(
        step: StepContext,  # SECRET
        cents: int, *, key: str = "SECRET", db: sqlite3.Row | None = None
    ) -> Receipt:
        "SECRET"

    @dataclass
    class Base:
        def read(self) -> int:
            return len("SECRET")

    @app.entity
    @dataclass
    class Account(Base):
        key: str = "SECRET"

        def add(self, ctx: EntityContext, cents: int) -> None:
            self.key = "SECRET"

        def close(self, SECRET: int) -> None: ...

    @app.workflow
    def ship(ctx, receipt: Receipt) -> str:
        return "SECRET"

    def send(to: str): return "SECRET"
    mail = app.capability("mail")(send)

    @app.workflow
    def checkout(ctx):
        return [charge, Account.add, Account.read, ship, mail]  # the author's own
"""


def test_what_the_host_runs_is_only_declared(project):
    text = project.load({"flows.py": DECLARING}).source().files["flows.py"]
    assert {n: line for n, line in enumerate(text.splitlines(), 1) if line} == {
        2: "from dataclasses import dataclass",
        6: "@dataclass",
        7: "class Receipt:",
        8: "    number: int",
        10: '@__declared__("capability", "pay")',
        11: "def charge(cents: int, *, key: str = ..., db = ...) -> Receipt: ...",
        22: '@__declared__("entity", "Account")',
        24: "class Account:",
        25: "    def read(self) -> int: ...",
        27: "    def add(self, cents: int) -> None: ...",
        32: '@__declared__("workflow", "ship")',
        33: "def ship(receipt: Receipt) -> str: ...",
        35: '@__declared__("capability", "mail")',
        36: "def send(to: str): ...",
        37: "mail = send",
        39: '@__declared__("workflow", "checkout")',
        40: "def checkout(ctx):",
        41: "    return [charge, Account.add, Account.read, ship, mail]",
    }


def test_a_machine_is_declared_with_its_fields(project):
    top = """
        from dataclasses import dataclass, field
        from typing import ClassVar
        from host import app
        @dataclass
        class Base:
            size: int
        @app.machine('count', phases=['go'])
        @dataclass
        class Count(Base):
            key: ClassVar[str] = 'SECRET'
            seen: list[int] = field(default_factory=list)
            def go(self): ...
    """
    text = project.load({"flows.py": flows(top, "Count")}).source().files["flows.py"]
    assert text.splitlines()[6:10] == [
        '@__declared__("machine", "count")',
        "",
        "class Count: size: object; seen: list[int] = ...",
        "",
    ]


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        ("charge(1)", "ctx.call(charge, ...)"),
        ("mail('a')", "ctx.call(mail, ...)"),
        ("Account.add(1)", "ctx.call_entity(Account.add, key, ...)"),
        ("Account().add(1)", "ctx.call_entity(Account.operation, key, ...)"),
        ("ship(ctx, 1)", "ctx.join(ctx.spawn(ship, ...))"),
    ],
)
def test_a_direct_call_is_refused(project, call, fix):
    problem = project.load({"flows.py": DECLARING.replace("[charge,", f"[{call},")}).problem()
    assert (problem.code, problem.line, problem.fix) == ("direct-call", 41, f"write {fix}")


def test_a_refusal_shows_the_chain_at_the_authors_line(project):
    files = {
        "rates.py": "import os\n\nRATES = {'é': os.environ.get('RATE')}",
        "flows.py": flows("import rates\ndef price():\n    return rates.RATES", "price()"),
    }
    assert str(project.load(files).problem()) == (
        "rates.py:3:15: checkout → price → RATES → os.environ: it is not available to a program"
        " (pass the value in the workflow's params, or return it from a capability)"
    )


REFUSED = [
    ("import os\nX = os.path.exists", "cannot-enter", "X → os.path.exists: "),
    ("import queue\nX = queue.Queue()\ndef feed():\n    X.put(1)", "changed-value", "feed"),
    ("import sqlite3\nX = sqlite3.connect", "cannot-enter", "X → sqlite3.connect: "),
    ("import urllib.request\nX = urllib.request.urlopen", "cannot-enter", "urllib.request.urlopen"),
    ("from django.conf import settings as X", "cannot-enter", "checkout → django.conf.settings: "),
    ("def X():\n    import httpx", "cannot-enter", "X → httpx: "),
    ("class X:\n    def __len__(self):\n        open('a')", "cannot-enter", "X.__len__ → open: "),
    (
        "class A:\n    def save(self):\n        open('a')\nX = A.save",
        "cannot-enter",
        "A.save → open",
    ),
    ("X = __file__", "cannot-enter", "X → __file__: a program cannot read the app's files"),
    ("'Text.'\nX = __doc__", "cannot-enter", "X → __doc__: "),
    (
        "X = []\nclass A:\n    def note(self):\n        X.append(1)\nX += [A]",
        "changed-value",
        "note",
    ),
    ("from host import app as X", "cannot-enter", "checkout → app → ripresa.App: "),
    ("import shop.db as X", "cannot-enter", "checkout → shop.db: a program has only those names"),
    ("def X():\n    return globals()", "cannot-enter", "X → globals: "),
    ("def X():\n    from shop import nothing", "unknown-name", "X → nothing: "),
    ("def X():\n    import shop.nothing", "cannot-enter", "shop.nothing cannot be imported"),
    ("def f():\n    global X\n    X = 1\nf()", "cannot-enter", "checkout → X: no statement"),
    ("X = 0\ndef bump():\n    global X\n    X += 1", "changed-value", "X: bump (flows.py:4) "),
    ("X = []\ndef note():\n    X.append(1)", "changed-value", "X: note (flows.py:3) "),
    ("X = {}\ndef fill(d):\n    d[1] = 1\nfill(X)", "changed-value", "X: its value on the host"),
    ("import time\nX = time.time_ns()", "changed-value", "X: its value on the host"),
    ("class X:\n    n = m = 1\nsetattr(X, 'n', True)", "changed-value", "X: its value on the host"),
]


@pytest.mark.parametrize(("top", "code", "message"), REFUSED)
def test_what_a_run_could_not_have_is_refused(project, top, code, message):
    problem = project.load({**SHOP, "flows.py": flows(top, "X")}).problem()
    assert (problem.code, message in problem.message) == (code, True), problem


@pytest.mark.parametrize(
    "change",
    [
        "flows.RATES['a'].append(2)",
        "flows.LIMIT = 2",
        "flows.helper = flows.other",
        "flows.Config.size = 2",
        "flows.CONFIG.size = 2",
        "flows.LINE.n = 2",
        "flows.QUEUE.append(1)",
        "flows.TEXT.template = '$b'",
    ],
)
def test_a_change_by_a_module_that_is_not_reached_is_refused(project, change):
    top = """
        from collections import deque
        from string import Template
        from pydantic import BaseModel
        TEXT = Template('$a')
        RATES, LIMIT, QUEUE = {'a': [1]}, 1, deque()
        def helper(): ...
        def other(): ...
        class Config:
            size = 1
        class Line(BaseModel):
            n: int
        CONFIG, LINE = Config(), Line(n=1)
    """
    project.load(
        {"flows.py": flows(top, "RATES, LIMIT, helper, CONFIG.size, LINE, QUEUE, TEXT")}
    ).source()
    exec(change, {"flows": project.module})
    problem = project.problem()
    assert problem.code == "changed-value"
    assert f"{change.split('.')[1].split('[')[0].split()[0]}: its value" in problem.message


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [("flows.py", "+ 1", "+ 2"), ("lib.py", "* N", "- N"), ("lib.py", "N = 2", "N = 3")],
)
def test_a_file_that_was_edited_since_its_import_is_refused(project, path, old, new):
    files = {
        "lib.py": "N = 2\ndef helper():\n    return 2 * N",
        "flows.py": flows("from lib import helper", "helper() + 1"),
    }
    project.load(files).write({path: files[path].replace(old, new)})
    assert "has been edited" in project.problem().message


def test_an_allowed_package_is_imported_and_not_copied(project):
    top = "import dateutil.parser"
    project.load({"flows.py": flows(top, "dateutil.parser.parse('2020-01-02').day")})
    assert 'add "dateutil" to `[programs] packages`' in project.problem().fix
    source, problems = project.extract(["dateutil"])
    assert (list(source.files), problems) == (["flows.py"], [])


FACTORY = """
    from host import app
    BASE = 40

    def create(key):
        step = 2
        other = 'SECRET'
        def helper():
            return BASE + step + len('''
    ''')

        @app.capability
        def charge() -> int:
            return key

        @app.workflow
        def checkout(ctx):
            return charge and helper()
        return checkout

    checkout = create('SECRET')
"""


def test_a_factory_gives_its_definitions_but_not_its_arguments(project):
    assert result_of(project.load({"flows.py": FACTORY})) == 43
    problem = project.load({"flows.py": FACTORY.replace("BASE + step", "key")}).problem()
    assert (problem.line, problem.message.partition(":")[0]) == (8, "checkout → helper → key")


def test_a_factorys_variable_is_never_mixed_up_with_the_modules(project):
    text = FACTORY.replace("BASE = 40", "step = 40\n    def base(): return step")
    problem = project.load({"flows.py": text.replace("BASE", "base()")}).problem()
    assert "both the module and the function around the workflow" in problem.message


def test_a_function_without_a_file_is_refused():
    [problem] = extract(eval("lambda ctx: 1", {}), lambda _: None)[1]
    assert (problem.code, problem.message.endswith("not defined in a file")) == ("no-source", True)


def test_only_reached_code_and_its_lines_make_the_digest(project):
    def digest(top):
        return project.load({"flows.py": flows(top, "floor(N)")}).source().digest()

    first = digest("from math import floor\nN = 1\nOTHER = 1")
    assert digest("from math import ceil, floor\nN = 1  # one\ndef other(): ...") == first
    assert digest("from math import floor\nN = 2\nOTHER = 1") != first


def test_the_way_that_a_file_was_saved_makes_no_difference(project):
    text = "# coding: {}\n" + flows("É = 1; A = 'né'\nif A:\n\tdef f():\n\t\treturn A", "f()")
    clean = project.load({"flows.py": text.format("utf-8").encode()}).source()
    assert result_of(project) == "né"
    for data in [
        text.format("utf-8").replace("\n", "\r\n").encode("utf-8-sig"),
        text.format("latin-1").encode("latin-1"),
    ]:
        assert project.load({"flows.py": data}).source() == clean


def test_an_installed_app_has_the_packages_of_its_distribution(tmp_path):
    files = {
        **SHOP,
        "theirs.py": "N = 1",
        "shop/flows.py": flows(
            "from space.inner.deep import DEPTH\nimport theirs", "DEPTH, theirs.N"
        ),
        "shop-1.dist-info/METADATA": "Name: shop\nVersion: 1",
        "shop-1.dist-info/top_level.txt": "shop\nspace",
    }
    with Project(tmp_path / "site-packages") as project:
        problem = project.load(files, "shop.flows").problem()
    assert problem.message == "checkout → theirs.N: theirs is not available to a program"


@pytest.mark.parametrize("command", [["my-shop.py"], ["-m", "shop"]])
def test_a_workflow_in_the_main_module(project, command):
    top = "from shop import price\nclass Size: ...\nSIZES = list[Size]"
    script = flows(top, "SIZES and price(2)") + dedent("""
        if __name__ == '__main__':
            from ripresa import Runtime
            with Runtime(app, 'runs.db') as rt:
                print(rt.run(checkout))
    """)
    host = "from ripresa import App\napp = App()"
    project.write({**SHOP, "host.py": host, "my-shop.py": script, "shop/__main__.py": script})
    done = subprocess.run([sys.executable, *command], cwd=project.root, capture_output=True)
    assert done.stdout == b"4\n", done.stderr.decode()


def test_a_module_is_parsed_once_for_all_workflows(project, monkeypatch):
    second = "@app.workflow\ndef refund(ctx):\n    return price(1)"
    project.load({**SHOP, "flows.py": flows("from shop import price", "price(2)") + second})
    extractor = Extractor(project.app.declared)
    extractor.extract(project.workflow)
    monkeypatch.setattr(ast, "parse", None)
    source, problems = extractor.extract(project.module.refund)
    monkeypatch.undo()
    assert (problems, "def checkout" in source.files["flows.py"]) == ([], False)

"""Runs share a guest process and its library, and none can tell."""

import re
from textwrap import indent

import pytest
from support.python_guest import Run

from ripresa.protocol.python import MODULES

TABLE = "difflib.HtmlDiff().make_table(['a'], ['b'])"
IS_SEQUENCE = "isinstance({}, collections.abc.Sequence)"
HOOK = "@classmethod\n def __subclasshook__(cls, other): return other is dict"


def imports(*texts):
    text = " ".join(texts)
    used = [name for name in sorted(MODULES) if re.search(rf"\b{re.escape(name)}\.", text)]
    return f"import {', '.join(used or ['math'])}"


@pytest.mark.parametrize(
    ("change", "look"),
    [
        ("math.pi = 3", "math.pi"),
        ("decimal.getcontext().prec = 3", "decimal.getcontext().prec"),
        ("decimal.BasicContext.prec = 3", "decimal.BasicContext.prec"),
        ("csv.register_dialect('pipes', delimiter='|')", "csv.list_dialects()"),
        ("csv.field_size_limit(5)", "csv.field_size_limit()"),
        ("calendar.setfirstweekday(6)", "calendar.monthcalendar(2030, 1)"),
        ("urllib.parse.uses_netloc.append('s3')", "'s3' in urllib.parse.uses_netloc"),
        ("random.seed(1)", "random.getstate()[1][1]"),
        (TABLE, TABLE),
        ("sys.setrecursionlimit(2000)", "sys.getrecursionlimit()"),
        ("sys.set_int_max_str_digits(0)", "sys.get_int_max_str_digits()"),
        ("builtins.extra = 1", "hasattr(builtins, 'extra') and builtins.extra"),
        ("mimetypes.add_type('text/html', '.x')", "mimetypes.guess_all_extensions('text/html')"),
        ("email.charset.add_alias('x', 'utf-8')", "str(email.charset.Charset('x'))"),
        (
            "email.policy.default.header_factory.map_to_type('x', email.headerregistry.DateHeader)",
            "email.policy.default.header_factory['x'].__name__",
        ),
        (
            "xml.etree.ElementTree.register_namespace('n', 'u')",
            "xml.etree.ElementTree.tostring(xml.etree.ElementTree.Element('{u}a')).decode()",
        ),
        ("calendar.HTMLCalendar().cssclasses += ['x']", "calendar.HTMLCalendar.cssclasses"),
        (
            "class P: pass\npprint.PrettyPrinter._dispatch[P] = None",
            "len(pprint.PrettyPrinter._dispatch)",
        ),
        ("copy.dispatch_table[range] = None", "range in copy.dispatch_table"),
        ("vars(reprlib.aRepr)['maxlist'] = 1", "reprlib.repr([1, 2, 3])"),
        ("json.dumps.__dict__.update(calls=1)", "hasattr(json.dumps, 'calls')"),
        ("json.dumps.__kwdefaults__['indent'] = 1", "json.dumps([1])"),
        (
            "json.JSONEncoder().encode.__dict__['calls'] = 1",
            "hasattr(json.JSONEncoder.encode, 'calls')",
        ),
        ("class Late(LookupError): pass", "[c.__name__ for c in LookupError.__subclasses__()]"),
        ("E = enum.IntEnum('E', 'A')", "[c.__name__ for c in enum.IntEnum.__subclasses__()]"),
        ("collections.abc.Sequence.register(dict)", IS_SEQUENCE),
        ("class Rows(collections.abc.Sequence): pass\nRows.register(dict)", IS_SEQUENCE),
        (f"class Rows(collections.abc.Sequence):\n {HOOK}", IS_SEQUENCE),
        (
            f"class Rows(abc.ABC):\n {HOOK}\ncollections.abc.Sequence.register(Rows)",
            IS_SEQUENCE,
        ),
        (
            "add = numbers.Real.register\nadd(decimal.Decimal)",
            "isinstance(decimal.Decimal(1), numbers.Complex)",
        ),
        ("class Base(abc.ABC): pass\nBase.register(int)", "abc.get_cache_token()"),
    ],
)
def test_a_change_lasts_for_its_run_alone(guest, change, look):
    text = f"""{imports(change, look)}
def run(ctx):
    if ctx.params:
{indent(change, " " * 8)}
    first = {look}
    ctx.call("a")
    return [first, {look}]
"""
    untouched = Run(guest(text)).finish().result
    changed = Run(guest(text), True).finish().result
    assert changed[0] != untouched[0]
    assert changed[1] != untouched[1]

    shared = guest(text)
    interleaved = [Run(shared, params) for params in (False, True, False, True)]
    assert [run.finish().result for run in interleaved] == [untouched, changed] * 2
    assert [Run(shared, params).finish().result for params in (False, True)] == [untouched, changed]


@pytest.mark.parametrize(
    "look",
    [
        "[re.compile('a') is PATTERN, re.purge()]",
        "[re.compile('a') is PATTERN, len([re.match(str(n), '') for n in range(600)])]",
        "[urllib.parse.urlsplit('a:b'), urllib.parse.urlsplit.cache_info()]",
    ],
)
def test_a_cache_tells_nothing_of_other_runs(guest, look):
    text = f"""
        import re, urllib.parse
        PATTERN = re.compile("a")
        def run(ctx):
            ctx.call("a")
            return {look}
    """
    shared = guest(text)
    runs = [Run(shared), Run(shared), Run(guest(text))]
    first, second, fresh = [run.finish().result for run in runs]
    assert first == second == fresh


@pytest.mark.parametrize(
    "change",
    [
        "json.JSONEncoder.item_separator = ';'",
        "setattr(string.Template, 'delimiter', '%')",
        "del csv.excel.delimiter",
        "json.dumps.calls = 1",
        "type(ctx).call = None",
        "self = json.JSONEncoder; self.item_separator += ' '",
        "self = reprlib.aRepr; self.maxlist = 1",
        "self = typing.List; self.__doc__ = ''",
        "object.__setattr__(uuid.NAMESPACE_DNS, 'int', 1)",
        "change = reprlib.aRepr.__setattr__; change('maxlist', 1)",
        "type.__setattr__(difflib.HtmlDiff, '_styles', '')",
        "functools.wraps(run)(json.dumps)",
        "abc.abstractmethod(string.Template.substitute)",
        "codecs.lookup('utf-8').name = 'other'",
        "type(ipaddress.ip_address(1)._constants()).extra = 1",
    ],
)
def test_shared_objects_refuse_changes(guest, change):
    error = Run(guest(f"{imports(change)}\ndef run(ctx):\n    {change}")).error
    assert (error.type, error.place.partition(":")[2]) == ("TypeError", "3")
    assert "runs share" in error.message


@pytest.mark.parametrize(
    "change",
    [
        "dataclasses.dataclass(string.Template)",
        "enum.global_enum(uuid.SafeUUID)",
        "operator.methodcaller('__setattr__', string.Template, 'delimiter', '%')(type)",
    ],
)
def test_the_library_cannot_be_made_to_change_its_own_classes(guest, change):
    error = Run(guest(f"{imports(change)}\ndef run(ctx):\n    {change}")).error
    assert error.type == "TypeError"
    assert "immutable type" in error.message


def test_a_run_changes_what_is_its_own(guest):
    program = guest("""
        import collections.abc, functools, json, reprlib
        class Encoder(json.JSONEncoder):
            def __setattr__(self, name, value):
                super().__setattr__(name, value)
        class Rows:
            def __len__(self): return 1
            def __getitem__(self, n): return [7][n]
        def run(ctx):
            Encoder.item_separator = ";"
            short = reprlib.Repr()
            object.__setattr__(short, "maxlist", 1)
            dumps = functools.wraps(json.dumps)(lambda: None)
            dumps.calls = 1
            assert collections.abc.Sequence.register(Rows) is Rows
            match Rows():
                case [only]: pass
            return [Encoder().encode([1, 2]), short.repr([1, 2]), only, sorted(vars())]
    """)
    assert Run(program).result == ["[1;2]", "[1, ...]", 7, ["ctx", "dumps", "only", "short"]]

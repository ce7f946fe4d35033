"""Each program is also run under plain CPython, so that the manifest is compared with the truth."""

import asyncio
import inspect
from textwrap import dedent

import pytest
from support.compiling import codes, python

PROVEN = {
    "helper": """
        def step(c, name): return c.call(name, {})
        def run(ctx): step(ctx, "a"); step(name="b", c=ctx)
    """,
    "aliases": """
        def run(ctx):
            c = ctx
            call, (other,) = c.call, [ctx]
            call("a"); other.call(name="b")
    """,
    "closure and default": """
        def run(ctx):
            def inner(name="a", c=ctx): return c.call(name)
            inner(); (lambda: ctx.call("b"))()
    """,
    "concatenation": """
        PREFIX, VERSION = "orders", 1 + 1
        def run(ctx): ctx.call(PREFIX + ".get"); ctx.call(f"{PREFIX}.v{VERSION}")
    """,
    "decisions": """
        def run(ctx):
            for flag in ctx.params["flags"]:
                ctx.call("a" if flag else "b")
                if flag: name = "c"
                else: name = "d"
                ctx.call(name)
    """,
    "loops": """
        STEPS = [("a", {}), ("b", {"x": 1})]
        def run(ctx):
            for name, args in STEPS: ctx.call(name, args)
            for i, name in enumerate(sorted(["c"] + ["d"])): ctx.call(name)
            return len(STEPS), [ctx.call(n) for n in ("e",) if n]
    """,
    "tables": """
        TABLE = {"x": "a", "y": "b"}
        WIDER = {**TABLE, "z": "unused", "w": "c"}
        def pick(ctx, key): ctx.call(WIDER[key])
        def run(ctx):
            for key in ctx.params["keys"]: ctx.call(TABLE[key])
            pick(ctx, "w")
            ctx.call(WIDER.get("x", "a"))
            for key, name in TABLE.items(): ctx.call(name)
    """,
    "enum": """
        from enum import Enum, StrEnum
        class Old(str, Enum): GET = "a"; UNUSED = "no"
        class New(StrEnum): PUT = "b"
        def run(ctx): ctx.call(Old.GET.value); ctx.call(New.PUT)
    """,
    "classes": """
        class Base:
            name = "unused"
            def __init__(self, ctx): self._ctx = ctx
            @property
            def ctx(self): return self._ctx
            def go(self): return self.ctx.call(self.name)
            @classmethod
            def make(cls, ctx): return cls(ctx)
            @staticmethod
            def direct(ctx): ctx.call("b")
            def __enter__(self): return self
            def __exit__(self, *error): self.ctx.call("c")
            def __call__(self, name): self.ctx.call(name)
        class Orders(Base):
            name = "a"
            def __init__(self, ctx): super().__init__(ctx)
        def run(ctx):
            with Orders.make(ctx) as orders: orders.go(); orders.direct(ctx); orders("d")
    """,
    "dataclass": """
        from dataclasses import dataclass
        @dataclass
        class Base: ctx: object
        @dataclass(eq=False)
        class Step(Base):
            name: str
            def go(self): self.ctx.call(self.name)
        def run(ctx): Step(ctx, "a").go(); Step(name="b", ctx=ctx).go()
    """,
    "decorator": """
        import functools
        def logged(fn):
            @functools.wraps(fn)
            def wrapper(*args, **kwargs): return fn(*args, **kwargs)
            return wrapper
        @logged
        def step(ctx, name): ctx.call(name)
        @logged
        def run(ctx): step(ctx, "a"); step(ctx, name="b")
    """,
    "partial and branches": """
        from functools import partial
        def step(ctx, name): ctx.call(name)
        def run(ctx):
            ctx.parallel([partial(step, ctx, "a"), partial(ctx.call, "b")])
            ctx.map(["c"], lambda name: ctx.call(name))
            ctx.map(items=["d"], fn=ctx.call)
    """,
    "saga": """
        def refund(ctx): ctx.call("a")
        def run(ctx):
            undo = []
            undo.append(refund)
            while undo: undo.pop()(ctx)
    """,
    "async": """
        import asyncio
        async def client(ctx): return {"ctx": ctx}
        async def step(c, name): await c["ctx"].call(name)
        async def run(ctx):
            c = await client(ctx)
            await asyncio.gather(*[step(c, name) for name in ("a", "b")])
    """,
    "compensations on an exit stack": """
        from contextlib import ExitStack
        def undo(ctx, name): ctx.call(name)
        def run(ctx):
            with ExitStack() as stack:
                stack.callback(undo, ctx, name="a")
                stack.callback(ctx.call, "b", {})
    """,
    "generator and context manager": """
        from contextlib import contextmanager
        def names(): yield "a"; yield from ["b"]
        @contextmanager
        def using(ctx): yield ctx
        def run(ctx):
            with using(ctx) as c:
                for name in names(): c.call(name)
    """,
    "global and match": """
        def later():
            match {"c": [CTX, "a"]}:
                case {"c": [c, name]}: c.call(name)
        def run(ctx):
            global CTX
            CTX = ctx
            later()
            getattr(ctx, "call")("b")
    """,
    "recursion": """
        def again(ctx, name, n): return again(ctx, name, n - 1) if n else ctx.call(name)
        def run(ctx): again(ctx, "a", 3)
    """,
    "a name that only looks like ctx": """
        class Phone:
            def call(self, number): pass
        def dial(ctx): ctx.call("unused")
        def run(c): dial(Phone()); c.call("a")
    """,
}


class Recorder:
    def __init__(self):
        self.params = {"flags": [True, False], "keys": ["x", "y"]}
        self.called = set()

    def call(self, name, args=None):
        self.called.add(str(name))
        return self

    def __await__(self):
        return iter(())

    def parallel(self, fns):
        return [fn() for fn in fns]

    def map(self, items, fn):
        return [fn(item) for item in items]


@pytest.mark.parametrize("case", PROVEN)
def test_the_manifest_is_exactly_what_the_program_calls(case):
    names, ctx = {"__name__": "builtins"}, Recorder()
    exec(dedent(PROVEN[case]), names)
    if inspect.iscoroutine(result := names["run"](ctx)):
        asyncio.run(result)
    artifact = python(PROVEN[case])
    assert codes(artifact) == []
    assert artifact.manifest.capabilities == tuple(sorted(ctx.called))


@pytest.mark.parametrize(
    "body",
    [
        'ctx.call(ctx.params["name"])',
        'ctx.call("orders." + ctx.params["verb"])',
        'ctx.call(f"orders.{ctx.params}")',
        'ctx.call("a" if ctx.params else ctx.call.__name__)',
        'ctx.call("a".upper())',
        'name = "a"; name += "b"; ctx.call(name)',
        "NAMES.append(ctx.params); ctx.call(NAMES[0])",
        'TABLE.update(ctx.params); ctx.call(TABLE["x"])',
        "TABLE[ctx.params] = 1; [ctx.call(key) for key in TABLE]",
        'ctx.call({**TABLE, **ctx.params}["x"])',
        'step = lambda name: ctx.call(name); step("a"); step(ctx.params)',
        'step = lambda name: ctx.call(name); step("a"); ctx.params.each(step)',
        'grow = lambda name: ctx.call(name) or grow(name + "x"); grow("a")',
        "ctx.call(*ctx.params)",
        "ctx.map(ctx.params, ctx.call)",
    ],
)
def test_a_name_that_is_not_proven_grants_nothing(body):
    program = f'NAMES = ["a"]\nTABLE = {{"x": "a"}}\ndef run(ctx):\n    {body}\n'
    artifact = python(program)
    assert codes(artifact) == ["computed-capability"]
    assert "CAPABILITIES" in artifact.diagnostics[0].fix
    assert (artifact.manifest.capabilities, artifact.code) == ((), b"")

    declared = python(f'CAPABILITIES = ["orders.*"]\n{program}')
    assert (codes(declared), declared.manifest.sure()["capabilities"]) == ([], ["orders.*"])


@pytest.mark.parametrize(
    ("body", "operations"),
    [
        ("pass", ()),
        ("print(ctx)", ("log",)),
        ("list(map(print, []))", ("log",)),
        ("print = len; print([])", ()),
        ("await asyncio.sleep(1)", ("sleep",)),
        ("await pause(1)", ("sleep",)),
        ("await asyncio.wait_for(ctx.now(), 1)", ("now", "sleep")),
        ("await asyncio.wait([])", ()),
        ("await asyncio.wait([], timeout=1)", ("sleep",)),
        ("async with asyncio.timeout(1): pass", ("sleep",)),
    ],
)
def test_the_library_performs_operations_too(body, operations):
    imports = "import asyncio\nfrom asyncio import sleep as pause\n"
    assert python(f"{imports}async def run(ctx):\n    {body}").manifest.operations == operations

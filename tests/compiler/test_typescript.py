import json
import subprocess
import sys

import pytest
from support.javascript_guest import Run
from support.tsc import node, tsc

from ripresa.compiler import compile_file, compile_source, source_from_text, views_of
from ripresa.guests.javascript.engine import Engine
from ripresa.protocol.artifact import Source
from ripresa.protocol.limits import DEFAULT_LIMITS

# Each is the body of `run`, and its result. tsc's output must give the same in Node.
BODIES = {
    "annotations": (
        """let a!: number, b: Array<[x: 1, y?: "é"]> = []; a = 2
        function f<const T extends object = {}>(this: void, x?: T, ...r: T[]): x is T { return !x }
        try { throw 1 } catch (e: unknown) { return [a, b, f(), f.length, e] }""",
        [2, [], True, 1, 1],
    ),
    "assertions": (
        """let a: any = {b: {c: 1}}, n = 1; (a as any).d = <number>a!.b!.c; n!++; (n as number) += 1
        return [a satisfies object as unknown as {}, n, a.x?.y!.z ?? 0, n * 2 as number + 1]""",
        [{"b": {"c": 1}, "d": 1}, 3, 0, 7],
    ),
    "a type ends a statement": (
        """const out: number[] = []
        const f = out.push as any
        (() => out.push(1))()
        const g = out as Array<number>
        [2].forEach((n) => out.push(n))
        const h = out satisfies {} // why
        (out.push(3))
        return [out, typeof f, g === h]""",
        [[1, 2, 3], "function", True],
    ),
    "an accented type ends a statement": (
        """const out: number[] = []
        const f = out as Café
        [1].forEach((n) => out.push(n))
        return [out, f === out]""",
        [[1], True],
    ),
    "accents in the names of types": (
        """interface Boîte<in É, out Té> {
          a: Café
          <É>(x: É): Té
        }
        const n = {Cé: 2} as Aé.Bé.Cé
        return n""",
        {"Cé": 2},
    ),
    "an accented variable ends a statement": (
        """let année
        [année] = [1]
        return année""",
        1,
    ),
    "a declaration parts two statements": (
        """const out = [0]
        type A = 1;
        (out as number[]).push(1)
        interface B {}
        [2].map((n) => out.push(n))
        return out""",
        [0, 1, 2],
    ),
    "arrows across lines": (
        """const f = (a: number): {
          b: number
        } => ({ b: a })
        function g() { return <
          T
        >(x: T) => x }
        const h = async <T,>(
          x: T,
        ): Promise<
          T> => x
        return [f(1), g()(2), typeof h, true ? (x: 1): 2 => 2 : null].slice(0, 3)""",
        [{"b": 1}, 2, "function"],
    ),
    "casts": (
        """const f = () => <object>{ a: 1 }
        function g() { return <number>
          2 }
        return [f(), g(), -<number>3]""",
        [{"a": 1}, 2, -3],
    ),
    "type arguments": (
        """const id = <T>(x: T) => x, tag = <T>(s: TemplateStringsArray) => s[0], one = id<1>
        const [a, b, c] = [1, 2, 3]
        return [id<Array<Array<1>>>([]), id?.<2>(2), new Map<1, 2>().size, tag<{ a: 1 }>`t`, one(1),
          a < b || c > (a), a < b && c > (a), `${id<string>("<b>")}<b>`]""",
        [[], 2, 0, "t", 1, True, True, "<b><b>"],
    ),
    "overloads": (
        """function f(a: string): string
        function f(a: number): number;
        function f(a: any) { return a }
        class A { constructor(a: 1); constructor(a: 2)
          constructor(a: any) {}
          m(): 1
          m(a?: 1) { return 1 } }
        return [f(1), new A(1).m()]""",
        [1, 1],
    ),
    "members": (
        """abstract class A<T> { abstract a: T; abstract m(): void; declare d: 1; [k: string]: any
          protected static readonly s?: number = 1
          n() { return A.s } }
        class B extends A<number> implements Object { a = 1
          private ["c"] = 2
          public *g?() {}
          get: any
          m() {}
          override n() { return super.n() }
          o?: 1; p!: 2; #q?: 3 }
        return [Object.keys(new B()), new B().n(), typeof new B().m]""",
        [["a", "c", "get", "o", "p"], 1, "function"],
    ),
    "parameter properties": (
        """class A { z = 0; later = () => this.a
          constructor(public a: number, private readonly b = a + 1, c = 3) { this.z = this.b } }
        class B extends A { constructor(readonly é: string, protected d?: 1) { const n = 5
          super(n)
          this.a += this.é.length } }
        return [Object.entries(new A(1)).slice(0, 3), new B("xy").later(), new B("x").é]""",
        [[["a", 1], ["b", 2], ["z", 2]], 7, "x"],
    ),
    "enums": (
        """const outer = "abc"
        enum E { A, B = 5, C, /* no */ D = B | 8, "e-f" = -1, G, E = outer.length, H = E << 1, }
        const enum S { X = "x", Y = `y`, Z = X, default = "d" as string as any }
        enum Empty {}
        return [E, S.X + S.Y + S.Z, Empty]""",
        [
            {"A": 0, "B": 5, "C": 6, "D": 13, "e-f": -1, "G": 0, "E": 3, "H": 6}
            | {"0": "G", "3": "E", "5": "B", "6": "H", "13": "D", "-1": "e-f"},
            "xyx",
            {},
        ],
    ),
    "merged enums": (
        """enum E { A = "a" }
        enum E { B = A, C = 1 }
        { enum E { D } }
        return E""",
        {"A": "a", "B": "a", "C": 1, "1": "C"},
    ),
    "keywords as names": (
        """interface Paper { abstract: string; readonly?: 1 }
        class A { override: 1; declare = 2; accessor = 3 }
        let abstract = "a", type = 1
        abstract.length
        return [{ abstract, type }, new A().declare, new A().accessor]""",
        [{"abstract": "a", "type": 1}, 2, 3],
    ),
    "what the grammar lacks": (
        """interface Box<in out T, /* c */ out U = 1> {
          (a: T): Array<U> // c
          <V>(a: V): V
          f: (any) => import("./x").Y<T>[]
          in: `\\n${string}`
        }
        abstract class A extends Object { abstract override readonly x: 1 }
        const a = 1 as N.M.T, b = [] as readonly N.M.T<1>[]
        let as = 1
        return [a * as, b, "a <in b>", "(any) => 1"]""",
        [1, [], "a <in b>", "(any) => 1"],
    ),
}


def program(body):
    return f"export function run(ctx: any): unknown {{\n{body}\n}}\n"


def compiled(text, **siblings):
    files = {name.replace("_", "."): each for name, each in siblings.items()}
    return compile_source(Source("typescript", "main.ts", {"main.ts": text, **files}))


def started(artifact):
    assert artifact.code, artifact.diagnostics
    return Run(Engine(artifact.code, DEFAULT_LIMITS, excuse_run=lambda: None))


@pytest.mark.parametrize("name", BODIES)
def test_results(name):
    body, result = BODIES[name]
    assert started(compiled(program(body))).result == result


def test_tsc_gives_the_same_results(tmp_path):
    names = [f"{number}.mts" for number in range(len(BODIES))]
    for name, (body, _) in zip(names, BODIES.values(), strict=True):
        (tmp_path / name).write_text(program(body), "utf-8")
    assert tsc(tmp_path, "--noCheck", "--target", "es2022", *names) == ""
    script = f"""for (let n = 0; n < {len(names)}; n++)
        console.log(JSON.stringify((await import(`./${{n}}.mjs`)).run()))"""
    (tmp_path / "all.mjs").write_text(script)
    done = node(tmp_path, "all.mjs")
    results = list(map(json.loads, done.stdout.splitlines()))
    assert results == [result for _, result in BODIES.values()], done.stderr


def test_imports_that_are_only_types_are_dropped():
    artifact = compiled(
        """import { Context } from "ripresa"
        import type { A } from "./absent"
        import Unused, * as space from "./absent.js"
        import Shape, { type B, one, C, two as second, } from "./lib.js"
        import three, { D } from "./other.ts"
        import "./effect"
        declare const ambient: 1
        declare global { interface Array<T> {} }
        namespace Types { export type T = 1; namespace Inner { interface I {} } }
        interface Own {}
        export { Own, A, ambient }
        export type * from "./absent"
        export default Own
        const hidden = (Context: 1) => { const [Unused] = [Context]; return Unused }
        export function run(ctx: Context, params?: space.P<C, D, Shape>) {
          return { one, second, three, effect: (globalThis as any).effect }
        }""",
        lib_ts="export const one: 1 = 1, two = 2; export type C = 1; export default interface S {}",
        other_ts="export default 3 as number",
        effect_js="globalThis.effect = 4",
    )
    assert started(artifact).result == {"one": 1, "second": 2, "three": 3, "effect": 4}


def test_a_type_may_be_passed_on_without_the_keyword():
    artifact = compiled(
        'import * as all from "./index"; export const run = (ctx) => ({ ...all, E: all.E[1] })',
        index_ts='export { U, both, E } from "./mid"',
        mid_ts='import { T } from "./lib"; export { T as U }; export * from "./lib"',
        lib_ts="""export type T = 1; export const both = 2; export type both = 2
            export enum E { A }
            export enum E { B = 1 }""",
    )
    assert started(artifact).result == {"both": 2, "E": "B"}
    wrong = compiled(
        'export { absent } from "./lib"; export function run(ctx) {}', lib_ts="export type T = 1"
    )
    assert [each.code for each in wrong.diagnostics] == ["missing-export"]


def test_files_of_both_languages_import_each_other(tmp_path):
    (tmp_path / "lib").mkdir()
    files = {
        "main.js": """import a from "./a.js"; import c from "./c.js"
            export const run = (ctx) => [a, c]""",
        "a.ts": """import b from "./b.js"; import i from "./lib"; import m from "./m.mjs"
            export default [b, i, m] as const""",
        "b.ts": 'export default "source"',
        "b.js": 'export default "stale"',
        "c.ts": 'export default "ts"',
        "c.js": 'export default "js"',
        "lib/index.ts": 'export default "index"',
        "m.mts": 'export default <string>"m"',
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    artifact = compile_file(tmp_path / "main.js")
    assert started(artifact).result == [["source", "index", "m"], "js"]
    assert artifact.source.files == {n: t for n, t in files.items() if n not in ("b.js", "c.ts")}
    assert compile_source(artifact.source).code == artifact.code


PLACES = """\
enum Step { Get = "orders.get", Put = "orders.put" } const é: "→😀" = "→😀"; const bad = nope;
class A { constructor(private a: 1, public b: "ü") {} m(ctx: any) { return ctx.call(Step.Get) } }
function run(ctx: { call<T>(name: string): T }): {
  a: 1 } {
  if ((new A(1, "ü") as A).m(ctx)!) throw new Error("here")
}
"""


@pytest.mark.parametrize("dress", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_places_are_the_authors(dress):
    lines = PLACES.splitlines()
    artifact = compile_source(source_from_text(dress(PLACES), "typescript"))
    [found], [site] = artifact.diagnostics, artifact.sites
    assert (found.line, found.column, found.length) == (1, lines[0].index("nope") + 1, 4)
    assert (site.line, site.column) == (2, lines[1].index("ctx.call") + 1)
    assert artifact.manifest.capabilities == ("orders.get",)

    source = source_from_text(dress(PLACES.replace("nope", "1")), "typescript")
    run = started(compile_source(source))
    run.answer("orders.get", "true")
    assert run.error.trace == ("program.ts:5 in run",)
    assert '(new A(1, "ü") as A).m(ctx)' in repr(views_of(source))


@pytest.mark.parametrize(
    ("text", "at", "fix"),
    [
        ("namespace N { export const a = 1 }", "namespace", "import * as"),
        ("export module N.M { function f() {} }", "module", "import * as"),
        ("class A { @logged m() {} }", "@", "call the function"),
        ("@sealed export class A {}", "@", "call the function"),
        ("class A { accessor a = 1 }", "accessor", "a getter"),
        ('import fs = require("fs")', "import", "import * as"),
        ("import B = A.B", "import", "const"),
        ("export = 1", "export", "export default"),
        ('const a = <div class="a">hi</div>', None, "template string"),
        ("const a = 1 as A.B\n.C", "1 as", "on one line"),
        ("const a = 1 + 2 as number * 3", "1 +", "parentheses"),
        ("class A { b = this.a; constructor(public a: 1) {} }", "this", "in the constructor"),
        ("class A extends B { constructor(public a: 1) { { super() } } }", "constructor", "move"),
        ("class A { constructor(public { a }: B) {} }", "constructor", "declare the fields"),
    ],
)
def test_a_refusal_says_what_to_write(text, at, fix):
    found = compiled(f"function run() {{}}\n{text}").diagnostics[0]
    assert (found.code, found.line) == ("unsupported-syntax", 2)
    assert at is None or found.column == text.index(at) + 1
    assert fix in found.fix


def test_a_syntax_error_has_its_place():
    found = compiled("function run(ctx) {}\nconst é: Array<1 = [];").diagnostics[0]
    assert (found.code, found.line) == ("syntax-error", 2)


def test_a_deep_file_is_refused_without_a_crash():
    deep = compiled(program("return " + "[" * 3000 + "1 as 1" + "]" * 3000))
    assert [each.code for each in deep.diagnostics] == ["too-deep"]


def test_a_long_name_of_a_type_is_not_a_property():
    body = "const a = 1 as\n| A.B.C.D<any, E<any>>\n| undefined\nreturn [a, 2 as A.B.C.D.E]"
    assert started(compiled(program(body))).result == [1, 2]


@pytest.mark.parametrize(
    ("code", "is_slip"),
    [
        ('ctx.call<Object>("get", {})', True),
        ('await ctx.call<Object>("get", {})', True),
        ('ctx.call<Array<Object>>("get", {})', True),
        ('ctx.call<Object | null>("get")', True),
        ('ctx.call<{ id: Number }>("get")', True),
        ('ctx.call<Café>("get")', True),
        ("String<Object>(1)", True),
        ("[a<b,a>(b)]", False),
        ("a<b&&b>(a)", False),
        ("a < b > (a)", False),
    ],
)
def test_type_arguments_in_javascript_are_refused(code, is_slip):
    text = f"async function run(ctx) {{ const a = 1, b = 2; return {code} }}"
    found = compile_source(source_from_text(text, "javascript")).diagnostics
    assert [each.column for each in found if "name it .ts" in each.fix] == (
        [text.index("<") + 1] if is_slip else []
    )


def test_other_languages_do_not_load_the_parser():
    script = """if True:
        import sys
        from ripresa.compiler import compile_source, source_from_text
        assert compile_source(source_from_text("function run(ctx) {}", "javascript")).code
        assert compile_source(source_from_text("def run(ctx): pass", "python")).code
        print([name for name in sys.modules if "typescript" in name])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"

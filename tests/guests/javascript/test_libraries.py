"""CommonJS, JSON and packages, in the shapes that published libraries have."""

import json
import shutil
import subprocess

import pytest
from support.javascript_guest import Run, compiled, engine_for, in_style

from ripresa.compiler import compile_file, compile_source
from ripresa.guests.javascript.engine import RUNS_BEFORE_SHARING

UMD = """(function (root, factory) {
  if (typeof define === "function" && define.amd) define([], factory);
  else if (typeof module === "object" && module.exports) module.exports = factory();
  else root.umd = factory();
})(typeof self !== "undefined" ? self : this, () => ({ kind: "umd" }));"""

FILES = {
    "main.mjs": """import first, { twice, order } from "./first.cjs";
        import * as all from "./first.cjs";
        import { kind } from "./passing.mjs";
        import modern from "@scope/modern";
        import feature from "@scope/modern/features/one";
        import old from "old";
        import deep from "old/lib/deep.js";
        export function run(ctx) {
          const names = Object.keys(all).filter((name) => name !== "module.exports").sort();
          const packages = [modern, feature, old, deep];
          return [twice(2), all.default === first, names, first.late(), order, kind, packages];
        }""",
    "first.cjs": """#!/usr/bin/env node
        const order = (exports.order = ["first", this === module.exports]);
        order.push(require("./cycle").seen, require("./data"), require("./folder"));
        require("./effect.js");
        try { require("./absent"); } catch (error) { order.push(error.code); }
        exports.twice = (n) => 2 * n;
        exports.late = () => require("./late") === require("./late.js");
        function again() {} function again() {}
        if (order) return;
        throw new Error("not reached");""",
    "cycle.js": 'exports.seen = Object.keys(require("./first.cjs"));',
    "data.json": '{"__proto__": 1, "é": ["\\u2028", 1e2]}',
    "folder/index.js": 'module.exports = require("../data.json").é.length',
    "effect.js": "globalThis.effect = 1",
    "late.js": 'require("./first.cjs").order.push("late", globalThis.effect); module.exports = {}',
    "passing.mjs": 'import umd from "./umd.js"; export const { kind } = umd;',
    "umd.js": UMD,
    "node_modules/@scope/modern/package.json": json.dumps(
        {
            "exports": {
                ".": {"types": "./a.d.ts", "import": {"default": "./a.mjs"}, "require": "./a.js"},
                "./features/*": "./dist/*.mjs",
            }
        }
    ),
    "node_modules/@scope/modern/a.mjs": 'export default "imported"',
    "node_modules/@scope/modern/a.js": 'module.exports = "required"',
    "node_modules/@scope/modern/dist/one.mjs": "export default 1",
    "node_modules/old/package.json": '{"main": "lib/main"}',
    "node_modules/old/lib/main.js": 'module.exports = [require("@scope/modern"), require("own")]',
    "node_modules/old/lib/deep.js": 'module.exports = require("..//package.json").main',
    "node_modules/old/node_modules/own/package.json": "{}",
    "node_modules/old/node_modules/own/index.js": 'module.exports = "nested"',
    "node_modules/own/package.json": "{}",
    "node_modules/own/index.js": 'module.exports = "outer"',
}
DATA = {"__proto__": 1, "é": ["\u2028", 100]}
EXPECTED = [
    *(4, True, ["default", "late", "order", "twice"], True),
    ["first", True, ["order"], DATA, 2, "MODULE_NOT_FOUND", "late", 1],
    *("umd", ["imported", 1, ["required", "nested"], "lib/main"]),
]


@pytest.fixture
def folder(tmp_path):
    for path, text in FILES.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text, "utf-8")
    return tmp_path


def test_files_and_packages_load_from_a_folder_and_from_the_stored_source(folder):
    artifact = compile_file(folder / "main.mjs")
    assert [(each.severity, each.code) for each in artifact.diagnostics] == [
        ("warning", "import-not-found")
    ]
    assert "node_modules/own/index.js" not in artifact.source.files
    assert compile_source(artifact.source).code == artifact.code
    assert Run(FILES["main.mjs"], files=artifact.source.files).result == EXPECTED


@pytest.mark.skipif(not shutil.which("node"), reason="the reference needs Node")
def test_node_loads_them_alike(folder):
    script = 'import("./main.mjs").then((main) => console.log(JSON.stringify(main.run())))'
    assert json.loads(subprocess.check_output(["node", "-e", script], cwd=folder)) == EXPECTED


@pytest.mark.parametrize("style", ["blocking", "async"])
@pytest.mark.parametrize(
    "head",
    [
        'import { get } from "./lib.js";',
        'import { get } from "./passing.js";',
        'import lib from "./lib.js"; const { get } = lib;',
        'const { get } = require("./lib"); module.exports = { run };',
    ],
)
def test_ctx_is_followed_into_common_js(head, style):
    main = in_style(style, head + "async function run(ctx) { return await get(ctx, 7) }")
    files = {
        "lib.js": 'module.exports = { get: (ctx, v) => ctx.call("echo", { v }) }',
        "passing.js": 'export * from "./lib.js"',
    }
    artifact = compiled(main, files)
    assert (artifact.diagnostics, artifact.manifest.capabilities) == ((), ("echo",))
    assert Run(main, files=files).finish().result == 7


def test_each_run_loads_its_own_copy():
    main = 'import lib from "./lib.js"; export const run = (ctx) => ++lib.count'
    engine = engine_for(main, {"lib.js": "exports.count = 0"})
    assert {Run(engine).result for _ in range(RUNS_BEFORE_SHARING + 2)} == {1}


def test_an_error_in_common_js_has_its_place():
    files = {"lib.js": "exports.f = () => 1;\nnull.x;"}
    error = Run('const lib = require("./lib");\nfunction run(ctx) {}', files=files).error
    assert error.trace == ("main.js:1 in <anonymous>", "lib.js:2 in <anonymous>")


@pytest.mark.parametrize(
    ("files", "code", "place"),
    [
        ({"a.js": 'require("./b")', "b.js": '\nrequire("util")'}, "refused-import", ("b.js", 2)),
        ({"a.js": 'require("./b")', "b.js": "export {}"}, "refused-import", ("a.js", 1)),
        ({"a.js": 'require("./b")', "b.json": '{\n"a": 1,,}'}, "syntax-error", ("b.json", 2)),
        ({"a.js": 'require("./b")'}, "import-not-found", ("a.js", 1)),
        (
            {
                "a.js": 'import "p/hidden.js"',
                "node_modules/p/package.json": '{"exports": "./index.js"}',
                "node_modules/p/hidden.js": "",
            },
            "refused-import",
            ("a.js", 1),
        ),
    ],
)
def test_what_cannot_load_is_refused(files, code, place):
    (found,) = compiled('import "./a.js"; function run(ctx) {}', files).diagnostics
    assert (found.severity, found.code, (found.file, found.line)) == ("error", code, place)


def test_a_package_outside_the_folder_is_not_read(folder):
    (folder / "inner").mkdir()
    (folder / "inner" / "main.js").write_text('import "old"; function run(ctx) {}')
    artifact = compile_file(folder / "inner" / "main.js")
    assert [each.code for each in artifact.diagnostics] == ["refused-import"]
    assert list(artifact.source.files) == ["main.js"]

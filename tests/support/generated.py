"""Random programs. One seed gives the same program in either language and either style.

Each concurrent branch extends its parent's tag, as in "t0.3", and puts it in its steps' input.
"""

import random
import re
from itertools import count

PYTHON_HEAD = """import asyncio
COINS, TAGS = [], []
def flip():
    return bool(COINS) and COINS.pop()
def fresh(t):
    TAGS.append(0)
    return t + "." + str(len(TAGS))
"""
JAVASCRIPT_HEAD = """const COINS = [];
let tags = 0;
function flip() { return COINS.length > 0 && COINS.pop(); }
function fresh(t) { return t + "." + ++tags; }
"""
HELPERS = 3


class Program:
    def __init__(self, seed, language, style):
        self.random = random.Random(seed)
        self.python, self.is_async = language == "python", style == "async"
        self.wait, self.async_ = ("await ", "async ") if self.is_async else ("", "")
        self.numbers = count(1)
        lines = []
        for self.level in range(HELPERS + 1):  # a function calls only those above it
            is_run = self.level == HELPERS
            name = "run(ctx)" if is_run else f"h{self.level}(ctx, t)"
            body = [self.wait + self.operation("t"), *self.block(3 if is_run else 2, False)]
            if is_run:
                fill = self.either("COINS.extend(ctx.params)", "COINS.push(...ctx.params)")
                body = [fill, self.let("t", '"t0"'), *body, *self.block(3, False)]
            head = f"{self.async_}{self.either('def', 'function')} {name}"
            lines += self.suite(head, head, body)
        self.text = self.either(PYTHON_HEAD, JAVASCRIPT_HEAD) + "\n".join(lines) + "\n"

    def either(self, python, javascript):
        return python if self.python else javascript

    def suite(self, python, javascript, body):
        inner = ["    " + line + ("" if self.python or line[-1] in "{};" else ";") for line in body]
        return [f"{python}:", *inner] if self.python else [f"{javascript} {{", *inner, "}"]

    def let(self, name, value):
        return f"{self.either('', 'const ')}{name} = {value}"

    def function(self, body, parameter=""):
        return self.either(f"lambda {parameter}: {body}", f"({parameter}) => {body}")

    def operation(self, tag):
        name = f"n{self.random.randrange(6)}"
        target = self.random.choice(
            [
                f'"{name}"',
                f'"{name}" + "x"',
                self.either(f'"{name}" if flip() else "m"', f'flip() ? "{name}" : "m"'),
            ]
        )
        computed = self.random.choice([target, "ctx.run_id"])
        others = [
            f'spawn({computed}, {{"t": {tag}}})',
            f'signal("r", {computed}, {tag})',
            f'call_entity({computed}, {tag}, "op")',
            f'agent({{"role": {computed}, "prompt": {tag}}})',
            f'review({{"repo": {computed}, "branch": {tag}}})',
            f'knowledge({{"source": {computed}, "query": {tag}}})',
        ]
        return "ctx." + self.random.choice([f'call({target}, {{"t": {tag}}})'] * 8 + others)

    def work(self, tag):
        if self.level and self.random.random() < 0.35:
            return f"h{self.random.randrange(self.level)}(ctx, {tag})"
        return self.operation(tag)

    def block(self, depth, in_loop):
        size = self.random.randint(1, 3)
        return [line for _ in range(size) for line in self.statement(depth, in_loop)]

    def statement(self, depth, in_loop):
        kinds = [self.plain, self.plain, self.choosing, self.leaving, self.forking]
        if depth:
            kinds += [self.deciding, self.matching, self.looping, self.trying, self.trying]
            kinds += [self.starting, self.gathering] * self.is_async
        if depth == 3:
            kinds += [self.locking] + [self.hiding] * self.is_async
        return self.random.choice(kinds)(depth - 1, in_loop)

    def plain(self, depth, in_loop):
        return [self.wait + self.work("t")]

    def choosing(self, depth, in_loop):
        a, b = (self.wait + self.work("t") for _ in "ab")
        forms = [
            self.either(f"{a} if flip() else {b}", f"flip() ? {a} : {b}"),
            self.either(f"flip() and {a}", f"flip() && {a}"),
            self.either(f"{a} or flip() or {b}", f"{a} || flip() || {b}"),
            f"[{a}, {b}]",
        ]
        return [self.let(f"v{next(self.numbers)}", self.random.choice(forms))]

    def leaving(self, depth, in_loop):
        ways = ["return", self.either("raise ValueError()", "throw new Error()")]
        way = self.random.choice(ways + ["break", "continue"] * 2 * in_loop)
        return self.suite("if flip()", "if (flip())", [way])

    def deciding(self, depth, in_loop):
        lines = self.suite("if flip()", "if (flip())", self.block(depth, in_loop))
        for test in self.random.sample(["flip()", self.wait + self.work("t")], k=self.coin()):
            lines += self.suite(f"elif {test}", f"else if ({test})", self.block(depth, in_loop))
        return lines + self.suite("else", "else", self.block(depth, in_loop)) * self.coin()

    def coin(self):
        return self.random.randrange(2)

    def matching(self, depth, in_loop):
        cases = []
        for heads in [("case True", "case true:"), ("case _", "default:")][: 1 + self.coin()]:
            cases += self.suite(*heads, self.block(depth, False) + self.either([], ["break"]))
        return self.suite("match flip()", "switch (flip())", cases)

    def looping(self, depth, in_loop):
        heads = [
            ("for i in range(2)", "for (const i of [0, 1])"),
            ("while flip()", "while (flip())"),
        ]
        return self.suite(*self.random.choice(heads), self.block(depth, True))

    def trying(self, depth, in_loop):
        lines, form = self.suite("try", "try", self.block(depth, in_loop)), self.random.randrange(4)
        if form:
            lines += self.suite("except Exception", "catch", self.block(depth, in_loop))
        if form < 2:
            lines += self.suite("finally", "finally", self.plain(depth, False))
        return lines

    def forking(self, depth, in_loop):
        a, b = self.work("fresh(t)"), self.work("fresh(t)")
        both = f"[{self.function(a)}, {self.function(b)}]"
        forms = [
            f"parallel({both})",
            f'parallel({both}, {{"settle": {self.either("True", "true")}}})',
            f'parallel({{"a": {self.function(a)}, "b": {self.function(b)}}})',
            f"race({both})",
            f"map([1, 2], {self.function(a, 'x')})",
        ]
        return [f"{self.wait}ctx.{self.random.choice(forms)}"]

    def task(self):
        work = self.work("fresh(t)")
        return self.either(f"asyncio.create_task({work})", work)

    def starting(self, depth, in_loop):
        name = f"p{next(self.numbers)}"
        return [self.let(name, self.task()), *self.block(0, in_loop), f"await {name}"]

    def gathering(self, depth, in_loop):
        a, b, name = self.work("fresh(t)"), self.work("fresh(t)"), f"ps{next(self.numbers)}"
        add = f"{name}.{self.either('append', 'push')}({self.task()})"
        forms = [
            [self.either(f"await asyncio.gather({a}, {b})", f"await Promise.all([{a}, {b}])")],
            [
                self.either(
                    f"await asyncio.gather(*({a} for x in [1, 2]))",
                    f"await Promise.all([1, 2].map(x => {a}))",
                )
            ],
            [
                self.let(name, "[]"),
                *self.suite("for i in range(2)", "for (const i of [0, 1])", [add]),
                self.either(f"await asyncio.gather(*{name})", f"await Promise.all({name})"),
            ],
        ]
        return self.random.choice(forms)

    def locking(self, depth, in_loop):
        lock, step = 'ctx.lock([["Account", t]]', f'{self.wait}ctx.call("locked", {{"t": t}})'
        if self.python:
            return [f"{self.async_}with {lock}):", f"    {step}"]
        return [f"{self.wait}{lock}, {self.async_}() => {{ {step}; }})"]

    def hiding(self, depth, in_loop):
        """A generator, whose steps are flagged."""
        name, step = f"g{next(self.numbers)}", f'yield {self.wait}ctx.call("hidden")'
        return [
            *self.suite(f"{self.async_}def {name}()", f"{self.async_}function* {name}()", [step]),
            *self.suite(
                f"{self.async_}for x in {name}()",
                f"for {self.wait}(const x of {name}())",
                self.plain(depth, False),
            ),
        ]


def reformatted(text, language):
    """With comments, blank lines, other quotes, other indentation and broken lines."""
    mark = "#" if language == "python" else "//"
    text = text.replace("    ", "\t").replace('"', "'")
    text = re.sub(r"\n", f"  {mark} né\n\n", text)
    return f"{mark} ctx.call('x')\n" + text.replace("(", f"(  {mark} →\n ").replace(", ", ",")

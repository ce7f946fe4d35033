// What a program finds in its global scope, and what it does not.

const { Date, TypeError, defineProperty, getPrototypeOf, guarded, load, print, run } = shared;
const { construct } = Reflect;

function refusal(name, message) {
  return {
    [name]: function () {
      throw new TypeError(message);
    },
  }[name];
}

function replaceConstructor(prototype, value) {
  value.prototype = prototype;
  defineProperty(prototype, "constructor", { value });
  return value;
}

const NO_EVAL = "a program cannot evaluate text as code; write the code in its source";

for (const sample of [() => {}, async () => {}, function* () {}, async function* () {}]) {
  replaceConstructor(getPrototypeOf(sample), refusal(sample.constructor.name, NO_EVAL));
}
globalThis.Function = Function.prototype.constructor;
globalThis.eval = refusal("eval", NO_EVAL);
delete globalThis.WeakRef; // these two would show when the collector runs
delete globalThis.FinalizationRegistry;

const enqueue = queueMicrotask;
globalThis.queueMicrotask = (callback) => {
  const { scope } = run;
  enqueue(guarded(() => ((run.scope = scope), callback())));
};

globalThis.structuredClone = (value) => load("clone").clone(value);
globalThis.console = {
  log: print,
  info: print,
  debug: print,
  warn: print,
  error: print,
  trace: print,
  dir: print,
  table: print,
  group: print,
  groupEnd() {},
  assert(holds, ...values) {
    if (!holds) print("Assertion failed", ...values);
  },
};

/** Closes off the real clock and ambient randomness. */
function makeDurable() {
  const unsafe = (name, what, replacement) =>
    refusal(name, `${what} would differ on replay; use ${replacement}`);
  const refuseNow = unsafe("Date", "the current date", "new Date(ctx.now() * 1000)");
  const DurableDate = {
    Date: function (...args) {
      if (new.target === undefined || args.length === 0) refuseNow();
      return construct(Date, args, new.target);
    },
  }.Date;
  DurableDate.parse = Date.parse;
  DurableDate.UTC = Date.UTC;
  DurableDate.now = unsafe("now", "Date.now()", "ctx.now() * 1000");
  globalThis.Date = replaceConstructor(Date.prototype, DurableDate);
  globalThis.performance = { now: unsafe("now", "performance.now()", "ctx.now() * 1000") };
  Math.random = unsafe("random", "Math.random()", "ctx.random()");
}

provide({ makeDurable });

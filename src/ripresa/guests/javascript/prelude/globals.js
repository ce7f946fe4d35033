// What a program finds in its global scope, and what it does not.

const { Date, Proxy, TypeError, apply, defineProperty, getPrototypeOf, guarded, load } = shared;
const { enqueue, put, rejected, run } = shared;
const { construct } = Reflect;

function refusal(name, message) {
  return {
    [name]: function () {
      throw new TypeError(message);
    },
  }[name];
}

const NO_EVAL = "a program cannot evaluate text as code; write the code in its source";

/** An error that is thrown into a generator is the program's own, even if it is null. */
function watchThrow(generators) {
  const native = generators.throw;
  generators.throw = function (error) {
    return apply(native, this, [rejected(error)]);
  };
}

for (const sample of [() => {}, async () => {}, function* () {}, async function* () {}]) {
  const kind = getPrototypeOf(sample);
  const value = refusal(kind.constructor.name, NO_EVAL);
  value.prototype = kind;
  defineProperty(kind, "constructor", { value });
  if (kind.prototype) watchThrow(kind.prototype);
}
globalThis.Function = Function.prototype.constructor;
globalThis.eval = refusal("eval", NO_EVAL);
delete globalThis.WeakRef; // these two would show when the collector runs
delete globalThis.FinalizationRegistry;

globalThis.queueMicrotask = (callback) => {
  const { scope } = run;
  enqueue(guarded(() => ((run.scope = scope), callback())));
};

globalThis.structuredClone = (value) => load("clone").clone(value);
defineProperty(globalThis, "console", {
  get: () => load("console"),
  set: (value) => put(globalThis, "console", value),
  configurable: true,
});

/** Closes off the real clock and ambient randomness. */
function makeDurable() {
  const unsafe = (name, what, replacement) =>
    refusal(name, `${what} would differ on replay; use ${replacement}`);
  const refuseNow = unsafe("Date", "the current date", "new Date(ctx.now() * 1000)");
  // A proxy, so that all else about `Date` stays as it is.
  const DurableDate = new Proxy(Date, {
    __proto__: null,
    apply: refuseNow,
    construct: (_, args, target) => (args.length > 0 ? construct(Date, args, target) : refuseNow()),
  });
  Date.now = unsafe("now", "Date.now()", "ctx.now() * 1000");
  globalThis.Date = Date.prototype.constructor = DurableDate;
  globalThis.performance = { now: unsafe("now", "performance.now()", "ctx.now() * 1000") };
  Math.random = unsafe("random", "Math.random()", "ctx.random()");
}

provide({ makeDurable });

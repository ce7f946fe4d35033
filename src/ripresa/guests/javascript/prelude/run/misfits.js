// The rare paths of values.js: values that are not plain JSON.

const { BigInt, TypeError, host, isSafeInteger, limits, objectPrototype, slice } = shared;
const { Date, apply, arrayPrototype, load, stringify, toISOString, toWellFormed } = shared;
const { builtInOf } = load("kinds");

const BUILT_IN = { __proto__: null, Array: arrayPrototype, Date: Date.prototype };

const HINTS = {
  __proto__: null,
  Map: "; use Object.fromEntries(...)",
  Set: "; use [...set]",
  Promise: "; is an await missing?",
  Error: "; use its message",
};

/** Becomes an error once the stack has unwound, or it would hold none of the author's frames. */
class Misfit {
  complaint;

  constructor(complaint) {
    this.complaint = complaint;
  }
}

function named(error, name) {
  return error instanceof Misfit ? new TypeError(name + error.complaint) : error;
}

function refuse(path, depth, reason) {
  let parts = "";
  for (let i = 0; i < depth && i < 12; i++) {
    const key = typeof path[i] === "number" ? path[i] : toWellFormed(slice(path[i], 0, 100));
    parts += (i ? "," : "") + stringify(key);
  }
  const where = host("path", `[${parts}]`) + (depth > 12 ? "..." : "");
  throw new Misfit(`${where} cannot be carried: ${reason}`);
}

/** An instance of the program's own class travels as its `toJSON()`, or else as its fields. */
function simplified(path, depth, value) {
  const type = builtInOf(value);
  const { toJSON } = value;
  const isInherited = toJSON === objectPrototype.toJSON || toJSON === BUILT_IN[type]?.toJSON;
  if (typeof toJSON === "function" && !isInherited) {
    const simple = apply(toJSON, value, [depth === 0 ? "" : `${path[depth - 1]}`]);
    if (simple !== value) return simple;
  }
  if (type === "Date") {
    try {
      return toISOString(value);
    } catch {
      refuse(path, depth, "the date is invalid");
    }
  }
  if (type === "Object" || type === "Array") return value;
  return refuse(path, depth, `JSON has no ${type}${HINTS[type] ?? ""}`);
}

function refuseSize() {
  throw new Misfit(` is over the limit value_bytes (${limits.value_bytes} bytes)`);
}

function keepInteger(_key, value, { source }) {
  if (typeof value !== "number" || isSafeInteger(value)) return value;
  for (let i = 0; i < source.length; i++) {
    if (source[i] === "." || source[i] === "e" || source[i] === "E") return value;
  }
  return BigInt(source);
}

provide({ keepInteger, named, refuse, refuseSize, simplified });

// The rare paths of `values.js`, for values that are not plain JSON. They are in a file of their
// own so that most runs never load them.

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

/**
 * Thrown while encoding, and turned into an error by `named` once the stack has unwound. An error
 * made deep inside a value would have no room in its trace for the program's frames.
 */
class BadValue {
  complaint;

  constructor(complaint) {
    this.complaint = complaint;
  }
}

function named(error, name) {
  return error instanceof BadValue ? new TypeError(name + error.complaint) : error;
}

function refuse(path, depth, reason) {
  let parts = "";
  for (let i = 0; i < depth && i < 12; i++) {
    const key = typeof path[i] === "number" ? path[i] : toWellFormed(slice(path[i], 0, 100));
    parts += (i ? "," : "") + stringify(key);
  }
  const where = host("path", `[${parts}]`) + (depth > 12 ? "..." : "");
  throw new BadValue(`${where} cannot be carried: ${reason}`);
}

/**
 * Converts an instance of a class to what `toJSON()` returns, or else leaves it to be encoded by
 * its fields. A Date becomes ISO text, and any other built-in is refused.
 */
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
  if (value[shared.toStringTag] === "URLSearchParams") {
    refuse(path, depth, "JSON has no URLSearchParams; use its toString() or Object.fromEntries");
  }
  if (type === "Object" || type === "Array") return value;
  return refuse(path, depth, `JSON has no ${type}${HINTS[type] ?? ""}`);
}

function refuseSize() {
  throw new BadValue(` is over the limit value_bytes (${limits.value_bytes} bytes)`);
}

function keepInteger(_key, value, { source }) {
  if (typeof value !== "number" || isSafeInteger(value)) return value;
  for (let i = 0; i < source.length; i++) {
    if (source[i] === "." || source[i] === "e" || source[i] === "E") return value;
  }
  return BigInt(source);
}

provide({ keepInteger, named, refuse, refuseSize, simplified });

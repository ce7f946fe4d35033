// Values to and from JSON text. What JSON would change or lose is refused, with its path.

const { host, isArray, isPlain, isSafeInteger, isWellFormed, keys, limits, load } = shared;
const { Table, arrayPrototype, getPrototypeOf, isFinite, isInteger, parse, stringify } = shared;

const MOST_NAMES = 512;
const LONGEST_NAME = 100;

const path = { __proto__: null }; // the key at each depth of the value being encoded
let room; // how many more characters it may take
const names = new Table(); // texts that come again and again, with their JSON
let nameCount = 0;

/** `exact` says that the text may hold an integer past 2^53. */
function decode(text, exact) {
  return exact ? parse(text, load("misfits").keepInteger) : parse(text);
}

function encode(value, name) {
  const outerRoom = room; // a getter may perform an operation, which encodes too
  room = limits.value_bytes;
  try {
    const text = value === undefined ? "null" : encodeAt(0, value);
    const mayBeOver = text.length * 3 > limits.value_bytes;
    if (mayBeOver && host("utf8_size", text) > limits.value_bytes) refuseSize();
    return text;
  } catch (error) {
    throw load("misfits").named(error, name);
  } finally {
    room = outerRoom;
  }
}

/** As `encode`, for the name of an option or a place, which no limit on size applies to. */
function encodeName(text, name) {
  const known = names.get(text);
  return known ?? remember(text, isWellFormed(text) ? stringify(text) : encode(text, name));
}

function remember(text, json) {
  if (text.length <= LONGEST_NAME && nameCount++ < MOST_NAMES) names.set(text, json);
  return json;
}

function encodeAt(depth, value) {
  if (typeof value === "object" && value !== null) return encodeObject(depth, value);
  const text = encodePrimitive(depth, value);
  if ((room -= text.length) < 0) refuseSize();
  return text;
}

function encodePrimitive(depth, value) {
  switch (typeof value) {
    case "string":
      if (!isWellFormed(value)) refuse(depth, "the text holds half a surrogate pair");
      return stringify(value);
    case "number":
      if (isSafeInteger(value)) return `${value}`;
      if (!isFinite(value)) refuse(depth, `JSON has no ${value}`);
      // Such a number is only near its digits, so it must not arrive as an exact integer.
      return isInteger(value) && value > -1e21 && value < 1e21 ? `${value}.0` : `${value}`;
    case "bigint": {
      const text = `${value}`;
      const digits = text.length - (value < 0n ? 1 : 0);
      return digits > 4000 ? refuse(depth, "the integer has more than 4,000 digits") : text;
    }
    case "boolean":
    case "object":
      return `${value}`;
    default:
      return refuse(depth, `JSON has no ${typeof value}`);
  }
}

function encodeObject(depth, value) {
  const isList = isArray(value);
  if (isList ? getPrototypeOf(value) !== arrayPrototype : !isPlain(value)) {
    const simple = load("misfits").simplified(path, depth, value);
    if (simple !== value) return encodeAt(depth, simple);
  }
  if (depth === limits.value_depth) {
    refuse(depth, "it holds itself, or nests deeper than the limit value_depth");
  }
  if ((room -= 2) < 0) refuseSize();
  let text = "";
  if (isList) {
    for (let i = 0; i < value.length; i++) {
      path[depth] = i;
      if (i > 0) text += ",";
      text += encodeAt(depth + 1, value[i]);
    }
    return `[${text}]`;
  }
  const own = keys(value);
  for (let i = 0; i < own.length; i++) {
    const key = own[i];
    const member = value[key];
    if (member === undefined) continue;
    path[depth] = key;
    const label = names.get(key) ?? remember(key, encodePrimitive(depth + 1, key));
    if ((room -= label.length) < 0) refuseSize();
    text += `${text === "" ? "" : ","}${label}:${encodeAt(depth + 1, member)}`;
  }
  return `{${text}}`;
}

function refuse(depth, reason) {
  load("misfits").refuse(path, depth, reason);
}

function refuseSize() {
  load("misfits").refuseSize();
}

provide({ decode, encode, encodeName });

// Implements `structuredClone`, which QuickJS lacks. It reads a built-in object through the methods
// of the built-in class, because a subclass may override them.

const { Array, Date, Error, Map, RegExp, Set, Table, TypeError, apply, arrayFrom } = shared;
const { defineProperty, getOwnPropertyDescriptor, getPrototypeOf, isObject, keys, load } = shared;
const { put, toStringTag } = shared;
const { builtInOf } = load("kinds");

const ERRORS = {
  __proto__: null, EvalError, RangeError, ReferenceError, SyntaxError, TypeError, URIError,
};
const typedArrays = getPrototypeOf(Uint8Array.prototype);

const read = (prototype, key, object) => Reflect.get(prototype, key, object);

function copy(value, copies) {
  if (typeof value === "function" || typeof value === "symbol") refuse(typeof value);
  if (!isObject(value)) return value;
  if (copies.has(value)) return copies.get(value);
  const type = builtInOf(value);
  const twin = shell(value, type, copies);
  copies.set(value, twin);
  if (type === "Error") copyCause(value, twin, copies);
  if (type === "Map" || type === "Set") copyEntries(value, twin, copies);
  if (type === "Object" || type === "Array") copyFields(value, twin, copies);
  return twin;
}

function copyCause(error, twin, copies) {
  const cause = getOwnPropertyDescriptor(error, "cause");
  if (cause !== undefined && "value" in cause) hide(twin, "cause", copy(cause.value, copies));
}

/** The entries are listed first, as a getter in one of them may change the collection. */
function copyEntries(collection, twin, copies) {
  const entries = arrayFrom(apply(twin.entries, collection, []));
  for (let i = 0; i < entries.length; i++) {
    const key = copy(entries[i][0], copies);
    if (twin instanceof Set) twin.add(key);
    else twin.set(key, copy(entries[i][1], copies));
  }
}

function copyFields(object, twin, copies) {
  const names = keys(object);
  for (let i = 0; i < names.length; i++) {
    if (Object.hasOwn(object, names[i])) put(twin, names[i], copy(object[names[i]], copies));
  }
}

function hide(object, key, value) {
  defineProperty(object, key, { __proto__: null, value, writable: true, configurable: true });
}

/** Copies an object without its members. They may refer back to it, so they are copied later. */
function shell(value, type, copies) {
  if (ArrayBuffer.isView(value)) return copyView(value, copies);
  switch (type) {
    case "Object":
      return {};
    case "Array":
      return new Array(value.length);
    case "Map":
      return new Map();
    case "Set":
      return new Set();
    case "Error":
      return copyError(value);
    case "DOMException":
      return new DOMException(value.message, value.name);
    case "RegExp":
      return new RegExp(value);
    case "ArrayBuffer":
      return copyBuffer(value);
    case "Date":
      return new Date(value);
    case "BigInt":
    case "Boolean":
    case "Number":
    case "String":
      return Object(apply(globalThis[type].prototype.valueOf, value, []));
    default:
      return refuse(type);
  }
}

function copyError(error) {
  const message = getOwnPropertyDescriptor(error, "message");
  const twin = new (ERRORS[error.name] ?? Error)();
  if (message !== undefined && "value" in message) hide(twin, "message", `${message.value}`);
  const { stack } = error;
  hide(twin, "stack", typeof stack === "string" ? stack : undefined);
  return twin;
}

function copyBuffer(buffer) {
  if (buffer.detached) refuse("detached ArrayBuffer");
  const options = buffer.resizable ? { maxByteLength: buffer.maxByteLength } : undefined;
  const twin = new ArrayBuffer(buffer.byteLength, options);
  new Uint8Array(twin).set(new Uint8Array(buffer));
  return twin;
}

function copyView(view, copies) {
  const kind = globalThis[read(typedArrays, toStringTag, view) ?? "DataView"];
  const buffer = copy(read(kind.prototype, "buffer", view), copies);
  const length = read(kind.prototype, kind === DataView ? "byteLength" : "length", view);
  return new kind(buffer, read(kind.prototype, "byteOffset", view), length);
}

function refuse(type) {
  throw new DOMException(`a ${type} cannot be cloned`, "DataCloneError");
}

function clone(value, transfer) {
  const buffers = [...transfer];
  if (buffers.some((buffer) => !(buffer instanceof ArrayBuffer))) {
    throw new TypeError("structuredClone can transfer only an ArrayBuffer");
  }
  const twin = copy(value, new Table());
  for (const buffer of buffers) buffer.transfer(0); // This detaches the buffer.
  return twin;
}

provide({ clone });

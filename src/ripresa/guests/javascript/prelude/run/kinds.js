// Tells which built-in class an object belongs to, even if it overrides `Symbol.toStringTag`.

const { Date, Map, Promise, RegExp, Set, getPrototypeOf } = shared;
const { isArray, isError, slice, tagOf, toStringTag } = shared;

// QuickJS has no direct test for these, so they are recognised by their prototypes.
const KINDS = [
  ArrayBuffer, BigInt, Boolean, DOMException, DataView, Date, Map, Number, Promise, RegExp, Set,
  SharedArrayBuffer, String, Symbol, WeakMap, WeakSet,
];

/** Returns the class's name. It is "Object" for an instance of a class that extends no built-in. */
function builtInOf(object) {
  if (isArray(object)) return "Array";
  const tag = slice(tagOf(object), "[object ".length, -1);
  if (!(toStringTag in object)) return tag;
  for (let i = 0; i < KINDS.length; i++) if (object instanceof KINDS[i]) return KINDS[i].name;
  if (isError(object)) return "Error";
  return ArrayBuffer.isView(object) || object instanceof Iterator || isAsyncGenerator(object)
    ? tag
    : "Object";
}

const asyncGenerators = getPrototypeOf(async function* () {}).prototype;
const isAsyncGenerator = (object) => asyncGenerators.isPrototypeOf(object);

provide({ builtInOf });

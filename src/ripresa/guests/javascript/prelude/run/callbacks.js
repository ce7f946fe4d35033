// Versions of the built-ins that take a callback, such as `map`, in which the callback can block.
//
// A native function cannot be suspended, so the blocking style calls these generators instead. Each
// follows the steps in the language's specification exactly, because a program can observe their
// order through a getter, a proxy, a subclass, or a callback that changes the list.

const { Array, Map, Proxy, Set, Table, TypeError, apply, arrayFrom, call, callPlain } = shared;
const { getOwnPropertyDescriptor, getPrototypeOf, inspectCaught, isArray, isObject } = shared;
const { iterator, joined, mayBlock, push, put, toStringTag, unbound } = shared;
const { species } = Symbol;
const { ownKeys } = Reflect;
const { MAX_SAFE_INTEGER } = Number;

const TypedArray = getPrototypeOf(Uint8Array);
const typedGetter = (key) => unbound(getOwnPropertyDescriptor(TypedArray.prototype, key).get);
const typedLength = typedGetter("length");
const typedName = typedGetter(toStringTag);
const typedKeys = unbound(TypedArray.prototype.keys);

function toObject(value) {
  if (value === undefined || value === null) throw new TypeError("cannot convert to object");
  return isObject(value) ? value : Object(value);
}

function lengthOf(object) {
  const length = +object.length;
  if (length >= MAX_SAFE_INTEGER) return MAX_SAFE_INTEGER;
  return length >= 1 ? length - (length % 1) : 0;
}

function isConstructor(value) {
  if (typeof value !== "function") return false;
  try {
    const probe = new Proxy(value, { __proto__: null, construct: () => ({}) });
    return isObject(new probe());
  } catch (error) {
    inspectCaught(error);
    return false;
  }
}

/** Describes the list that a method walks. Its length is read once, before the first callback. */
function arrayLike(self) {
  const object = toObject(self);
  return { object, length: lengthOf(object), skipsHoles: true };
}

function typedArray(object) {
  typedKeys(object); // This throws unless it is a typed array whose buffer is still attached.
  return { object, length: typedLength(object), skipsHoles: false };
}

/** Makes the result array of a method such as `map`, of the class that `Symbol.species` names. */
function arrayFor({ object }, length) {
  let kind = isArray(object) ? object.constructor : undefined;
  if (isObject(kind)) kind = kind[species] ?? undefined;
  return kind === undefined ? new Array(length) : new kind(length);
}

function typedArrayFor({ object }, length) {
  const { constructor } = object;
  if (constructor !== undefined && !isObject(constructor)) throw new TypeError("not an object");
  return newTypedArray(constructor?.[species] ?? globalThis[typedName(object)], length);
}

function newTypedArray(kind, length) {
  const made = new kind(length);
  if (typedArray(made).length < length) throw new TypeError("the typed array is too short");
  return made;
}

/** Calls `fn` for each element, until `use(result, item, index)` returns true. */
function* visit({ object, length, skipsHoles }, fn, self, use, backward = false) {
  for (let step = 0; step < length; step++) {
    const index = backward ? length - 1 - step : step;
    if (skipsHoles && !(index in object)) continue;
    const item = object[index];
    if (use(yield* call(self, fn, [item, index, object]), item, index)) return { item, index };
  }
  return null;
}

function search(list, fn, self, backward) {
  return visit({ ...list, skipsHoles: false }, fn, self, (result) => result, backward);
}

function* fold({ object, length, skipsHoles }, fn, initial, backward) {
  let seeded = initial.length > 0;
  let total = initial[0];
  for (let step = 0; step < length; step++) {
    const index = backward ? length - 1 - step : step;
    if (skipsHoles && !(index in object)) continue;
    const item = object[index];
    total = seeded ? yield* call(undefined, fn, [total, item, index, object]) : item;
    seeded = true;
  }
  if (!seeded) throw new TypeError("reduce of an empty array with no initial value");
  return total;
}

const commonMethods = {
  *forEach(list, fn, self) {
    yield* visit(list, fn, self, () => false);
  },
  *some(list, fn, self) {
    return (yield* visit(list, fn, self, (result) => result)) !== null;
  },
  *every(list, fn, self) {
    return (yield* visit(list, fn, self, (result) => !result)) === null;
  },
  *find(list, fn, self) {
    return (yield* search(list, fn, self, false))?.item;
  },
  *findLast(list, fn, self) {
    return (yield* search(list, fn, self, true))?.item;
  },
  *findIndex(list, fn, self) {
    return (yield* search(list, fn, self, false))?.index ?? -1;
  },
  *findLastIndex(list, fn, self) {
    return (yield* search(list, fn, self, true))?.index ?? -1;
  },
  reduce: (list, fn, ...initial) => fold(list, fn, initial, false),
  reduceRight: (list, fn, ...initial) => fold(list, fn, initial, true),
};

const arrayMethods = {
  __proto__: null,
  ...commonMethods,

  *map(list, fn, self) {
    const results = arrayFor(list, list.length);
    yield* visit(list, fn, self, (result, _, index) => put(results, index, result));
    return results;
  },
  *filter(list, fn, self) {
    const kept = arrayFor(list, 0);
    let count = 0;
    yield* visit(list, fn, self, (keep, item) => keep && put(kept, count++, item));
    return kept;
  },
  *flatMap(list, fn, self) {
    const results = arrayFor(list, 0);
    let count = 0;
    yield* visit(list, fn, self, (result) => {
      const items = isArray(result) ? result : [result];
      const length = lengthOf(items);
      for (let i = 0; i < length; i++) if (i in items) put(results, count++, items[i]);
    });
    return results;
  },
};

const typedArrayMethods = {
  __proto__: null,
  ...commonMethods,

  *map(list, fn, self) {
    const results = typedArrayFor(list, list.length);
    yield* visit(list, fn, self, (result, _, index) => void (results[index] = result));
    return results;
  },
  *filter(list, fn, self) {
    const kept = [];
    yield* visit(list, fn, self, (keep, item) => void (keep && push(kept, item)));
    const results = typedArrayFor(list, kept.length);
    for (let i = 0; i < kept.length; i++) results[i] = kept[i];
    return results;
  },
};

/** Wraps an iterable so that its iterator method is read only once. Returns null if it has none. */
function iterableOf(items) {
  const open = items[iterator];
  if (open === undefined || open === null) return null;
  if (typeof open !== "function") throw new TypeError("value is not iterable");
  return { [iterator]: () => apply(open, items, []) };
}

function* intoArray(maker, items, fn, self) {
  const kind = isConstructor(maker) ? maker : Array;
  const iterable = iterableOf(items);
  const source = iterable === null ? arrayLike(items) : null;
  const results = source === null ? new kind() : new kind(source.length);
  let count = 0;
  for (const item of iterable ?? elementsOf(source)) {
    put(results, count, yield* call(self, fn, [item, count]));
    count++;
  }
  results.length = count;
  return results;
}

function* elementsOf({ object, length }) {
  for (let i = 0; i < length; i++) yield object[i];
}

function* intoTypedArray(kind, items, fn, self) {
  if (!isConstructor(kind)) throw new TypeError("not a constructor");
  const iterable = iterableOf(items);
  const { object, length } = arrayLike(iterable === null ? items : arrayFrom(iterable));
  const results = newTypedArray(kind, length);
  for (let i = 0; i < length; i++) results[i] = yield* call(self, fn, [object[i], i]);
  return results;
}

const addEntry = unbound(Map.prototype.set);
const entryOf = unbound(Map.prototype.get);

function* groupIntoMap(_, items, fn) {
  const groups = new Map();
  let index = 0;
  for (const item of items) {
    const key = yield* call(undefined, fn, [item, index++]);
    if (entryOf(groups, key) === undefined) addEntry(groups, key, []);
    push(entryOf(groups, key), item);
  }
  return groups;
}

function* groupIntoObject(_, items, fn) {
  const groups = { __proto__: null };
  let index = 0;
  for (const item of items) {
    const result = yield* call(undefined, fn, [item, index++]);
    // This converts the result to a property key exactly once.
    const key = ownKeys({ [result]: true })[0];
    push((groups[key] ??= []), item);
  }
  return groups;
}

function forEachEntry({ entries }) {
  return function* (collection, fn, self) {
    for (const { 0: key, 1: value } of apply(entries, collection, [])) {
      yield* call(self, fn, [value, key, collection]);
    }
  };
}

const standIns = new Table();

function replace(native, standIn) {
  standIns.set(native, function (...args) {
    return standIn(this, args);
  });
}

/**
 * Registers `generator` as the stand-in for `native`, for use when the argument at `callbackAt` may
 * block. It is called with `prepare(this)`, followed by the original arguments.
 */
function standIn(native, generator, callbackAt, prepare = (self) => self) {
  replace(native, (self, args) =>
    mayBlock(args[callbackAt])
      ? apply(generator, undefined, joined([prepare(self)], args, 0))
      : callPlain(self, native, args),
  );
}

/** Converts a list of arguments to an array, throwing as `apply` does if it is not one. */
const argumentsFrom = (list) => apply((...items) => items, undefined, list);

for (const name in arrayMethods) standIn(Array.prototype[name], arrayMethods[name], 0, arrayLike);
for (const name in typedArrayMethods) {
  standIn(TypedArray.prototype[name], typedArrayMethods[name], 0, typedArray);
}
standIn(arrayFrom, intoArray, 1);
standIn(TypedArray.from, intoTypedArray, 1);
standIn(Object.groupBy, groupIntoObject, 1);
standIn(Map.groupBy, groupIntoMap, 1);
standIn(Map.prototype.forEach, forEachEntry(Map.prototype), 0);
standIn(Set.prototype.forEach, forEachEntry(Set.prototype), 0);
replace(Function.prototype.call, (fn, args) => call(args[0], fn, joined(args, [], 1)));
replace(Function.prototype.apply, (fn, args) => call(args[0], fn, argumentsFrom(args[1] ?? [])));
replace(apply, (_, args) => call(args[1], args[0], argumentsFrom(args[2])));

provide({ standInFor: (native) => standIns.get(native) });

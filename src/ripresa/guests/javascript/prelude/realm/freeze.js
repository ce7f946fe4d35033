// Lets many runs share a realm, by freezing every object that two of them could both get to.
//
// A program must behave exactly as it would in a realm of its own. So anything that could show it
// that the built-ins are frozen invalidates the realm instead. Its runs are then evicted, and each
// replays in a realm of its own.

const { Proxy, TypeError, getOwnPropertyDescriptor, getPrototypeOf } = realm;

realm.makeDurable();

realm.invalidate = () => {
  realm.invalidated = true;
  realm.host("invalidate");
};

// A write to a frozen object throws a TypeError, which the program might catch. QuickJS calls this
// stack writer for every error that it makes, so any TypeError invalidates the realm.
realm.apply(realm.setStackWriter, Error, [
  (error, sites) => {
    if (getPrototypeOf(error) === TypeError.prototype) realm.invalidate();
    const stack = sites.map(frameOf).join("");
    realm.host("stack_written");
    return stack;
  },
]);
// When the stack is nearly full, QuickJS has no room to call the stack writer. It does read the
// stack limit just before, and calling a Python function needs no room. So Python counts each error
// here, counts it off when its stack is written, and knows if one was missed.
realm.apply(realm.setStackLimit, Error, [{ __proto__: null, valueOf: onError }]);

/** Formats a frame exactly as QuickJS does. */
function frameOf(site) {
  const place = site.isNative()
    ? "native"
    : `${site.getFileName()}:${site.getLineNumber()}:${site.getColumnNumber()}`;
  return `    at ${site.getFunctionName() || "<anonymous>"} (${place})\n`;
}

function invalidate() {
  realm.invalidate();
  throw null;
}

// These functions would reveal the freezing without throwing an error. So would a proxy, because
// the results of its traps are checked against its target.
const traps = { apply: invalidate, construct: invalidate };
function forbid(holder, names) {
  for (const name of names) holder[name] = new Proxy(holder[name], traps);
}
forbid(Object, ["getOwnPropertyDescriptor", "getOwnPropertyDescriptors"]);
forbid(Object, ["isExtensible", "isFrozen", "isSealed"]);
forbid(Reflect, ["defineProperty", "deleteProperty", "set", "setPrototypeOf"]);
forbid(Reflect, ["getOwnPropertyDescriptor", "isExtensible"]);
forbid(Object.prototype, ["__lookupGetter__", "__lookupSetter__"]);
forbid(Proxy, ["revocable"]);
forbid(globalThis, ["Proxy"]);

// A frozen prototype also refuses a write that would only shadow one of its properties. Error
// classes commonly set `this.name`, so these two become accessors that allow it.
for (const key of ["name", "message"]) {
  const value = Error.prototype[key];
  Object.defineProperty(Error.prototype, key, {
    get: () => value,
    set(own) {
      if (Object.hasOwn(this, key)) invalidate();
      realm.put(this, key, own);
    },
  });
}
// A program that freezes `Error.prototype` itself would expect those writes to fail.
const { freeze } = Object;
Object.freeze = new Proxy(freeze, {
  apply: (_, __, { 0: object }) => (object === Error.prototype ? invalidate() : freeze(object)),
});

// The prototypes of these objects cannot be found from the global object, yet runs share them.
const samples = [
  async () => {},
  function* () {},
  async function* () {},
  [].values(),
  new Map().values(),
  new Set().values(),
  ""[Symbol.iterator](),
  "".matchAll(/./g),
  [].values().drop(0),
  Iterator.from({ next() {} }),
  Iterator.concat(),
  Iterator.zip([]),
  Iterator.zipKeyed({}),
];

const reachable = new Set([globalThis, ...samples]);
const include = (value) => Object(value) === value && reachable.add(value);
for (const object of reachable) {
  freeze(object);
  include(getPrototypeOf(object));
  for (const key of Reflect.ownKeys(object)) {
    const { value, get, set } = getOwnPropertyDescriptor(object, key);
    include(value);
    include(get);
    include(set);
  }
}

// Puts the parts of the prelude together. `__init__.py` replaces the names in capitals before it
// compiles this file.

const { host, onError } = globalThis;
delete globalThis.host;
delete globalThis.onError;

const { assign } = Object;
const realm = { __proto__: null, rows: OPERATION_ROWS, host, frozen: false, invalidated: false };
const lazyParts = { __proto__: null };
// This is the `shared` of the run that is being fed. The patched built-ins belong to the realm,
// which may have many runs, and find the right one here.
let current = null;

{
  const provide = (members) => assign(realm, members);
  REALM_PARTS;
}

/** Evaluates the files of `run/` anew, so that no two runs have any state in common. */
function openRun() {
  const loaded = { __proto__: null };
  const load = (name) => {
    if (name in loaded) return loaded[name];
    (lazyParts[name] ??= host("part", name))(shared, (members) => (loaded[name] = members));
    return loaded[name];
  };
  const shared = { __proto__: realm, load };
  const provide = (members) => assign(shared, members);
  RUN_PARTS;
  return shared.entry;
}

(limits, frozen, optional) => {
  realm.limits = realm.parse(limits);
  realm.frozen = frozen;
  if (optional) host("part", "optional")(realm, () => current, realm.parse(optional));
  if (frozen) host("part", "freeze")(realm, onError);
  return openRun;
};

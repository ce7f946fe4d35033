// What the other parts start from. The engine has set `settings`.

// QuickJS collects when its heap first passes 256 KB, and then at each growth by half. To pass that
// mark now, with few objects to visit, spares a short run a slower collection later.
void [new ArrayBuffer(300_000), {}];

const { host } = globalThis;
delete globalThis.host;

const { assign } = Object;
const loaded = { __proto__: null };

function load(name) {
  if (!(name in loaded)) host("part", name)(shared, (members) => (loaded[name] = members));
  return loaded[name];
}

const shared = { __proto__: null, ...settings, host, load };
const provide = (members) => assign(shared, members);

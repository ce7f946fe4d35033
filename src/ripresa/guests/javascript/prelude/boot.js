// What the other parts start from. The engine has set `settings`.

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

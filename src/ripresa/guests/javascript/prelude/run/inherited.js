// Lets a forked run be the run that it copies, until it has asked for every step that it copied.

const { decode, identify } = shared;

let identities; // Each has a run's id, its seed, and the keys that are yet to be asked for.
let own;
let current = 0;

/** `text` is the JSON of `Begin.inherited`. */
function inherit(text, runId, seed) {
  identities = decode(text, false);
  own = { runId, seed };
  for (let i = 0; i < identities.length; i++) {
    const { 0: runId, 1: seed, 2: keys } = identities[i];
    const awaited = { __proto__: null };
    for (let k = 0; k < keys.length; k++) awaited[keys[k]] = true;
    identities[i] = { runId, seed, awaited, left: keys.length };
  }
  identify(identities[0].runId, identities[0].seed);
  return asked;
}

function asked(key) {
  const before = current;
  for (let i = current; i < identities.length; i++) {
    if (identities[i].awaited[key] !== true) continue;
    identities[i].awaited[key] = false;
    identities[i].left--;
  }
  while (current < identities.length && identities[current].left === 0) current++;
  if (current === before) return;
  const { runId, seed } = current < identities.length ? identities[current] : own;
  identify(runId, seed);
}

provide({ inherit });

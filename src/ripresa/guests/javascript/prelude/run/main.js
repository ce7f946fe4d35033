// Links the program's files, runs it, and gives the engine its entry points.

const { TypeError, apply, at, cancelRun, complete, decode, defineProperty, encode, end } = shared;
const { exhaust, fail, guarded, host, inspectCaught, isExhausted, makeContext } = shared;
const { makeDurable, push, resume, run, startBranch, stringify, style, takeCommands } = shared;
const { Promise, load, preventExtensions, thrown, toStringTag } = shared;

// For each file, this has a getter for each exported name, so that imports see later assignments.
const exported = { __proto__: null };
const namespaces = { __proto__: null };

/**
 * Returns a function that reads each link. A link is [local name, file, exported name], where a
 * null exported name stands for the file's whole namespace.
 */
function readers(links) {
  const byName = { __proto__: null };
  for (let i = 0; i < links.length; i++) {
    const { 0: name, 1: file, 2: remote } = links[i];
    byName[name] = () => (remote === null ? namespaces[file] : exported[file][remote]());
  }
  return byName;
}

function namespaceOf(links) {
  const namespace = { __proto__: null };
  const byName = readers(links);
  for (const name in byName) {
    defineProperty(namespace, name, { __proto__: null, get: byName[name], enumerable: true });
  }
  defineProperty(namespace, toStringTag, { __proto__: null, value: "Module" });
  return preventExtensions(namespace);
}

// This counts the promise executors that never finished. That only happens after an error that
// cannot be caught, which `new Promise` would otherwise hide in a rejection.
let unfinishedExecutors = 0;

function executor(constructor, fn) {
  if (constructor !== Promise || typeof fn !== "function") return fn;
  return (resolve, reject) => {
    unfinishedExecutors++;
    try {
      fn(resolve, reject);
    } catch (error) {
      reject(inspectCaught(error));
    }
    unfinishedExecutors--;
  };
}

// These hooks are all that lowered code can use of the prelude. It knows them as `$ripresa`.
const hooks = {
  ...style.hooks,
  at,
  thrown,
  passing: inspectCaught,
  executor,
  readers,
  exports(file, getters, links) {
    exported[file] = getters;
    namespaces[file] = namespaceOf(links);
  },
  commonJs: (file, paths, body) => load("commonjs").define(file, paths, body),
  refuse(message) {
    throw new TypeError(message);
  },
};

let result = null; // This is the result as JSON text, once `run` has returned.

/**
 * Evaluates the program's files, and returns `run`. Each file is a generator that declares its
 * exports, yields, and then runs its statements, so files may import each other. A CommonJS file
 * that is imported yields its path in place of running them.
 */
function evaluate(fileCount) {
  const files = [];
  for (let i = 0; i < fileCount; i++) {
    push(files, host("file", i)(hooks)());
    resume(files[i]);
  }
  let main;
  for (let i = 0; i < fileCount; i++) {
    const { done, value } = resume(files[i]);
    main = done ? value : importCommonJs(value);
  }
  if (typeof main !== "function") throw new TypeError("run is not a function");
  return main;
}

function importCommonJs(file) {
  const { namespace, result } = load("commonjs").imported(file);
  namespaces[file] = namespace;
  return result;
}

function begin(runId, params, exact, seed, inherited, now, transient, hasOldKeys, passes, files) {
  run.hasOldKeys = hasOldKeys;
  run.now = now;
  if (!transient) makeDurable();
  const ctx = makeContext(runId, decode(params, exact), seed, style.method);
  if (inherited !== "") run.onRequest = load("inherited").inherit(inherited, runId, seed);
  const args = passes ? [ctx, decode(params, exact)] : [ctx];
  style.launch(evaluate(files), args, guarded(returned), fail);
}

function returned(value) {
  result = encode(value, "result");
}

/** Called when no job is left. Returns the commands, or nothing if it has started more work. */
function poll() {
  if (isExhausted() || unfinishedExecutors > 0) exhaust();
  if (run.ended) return takeCommands();
  if (startBranch()) return undefined;
  // A rejection counts as unhandled only now, since the program may await a failed step late.
  if (result === null ? run.waiting === 0 : run.holds === 0) {
    style.unhandled.forEach((_, error) => fail(error));
    if (result !== null) end(`["return",${stringify(result)}]`);
  }
  return takeCommands();
}

const entries = { __proto__: null, begin, complete, cancel: cancelRun, poll };

/** Returns a function for the engine to call. As with `guarded`, an error in it ends the run. */
function entry(name) {
  const action = entries[name] ?? load("queries")[name];
  return (...args) => {
    current = shared;
    try {
      return apply(action, undefined, args);
    } catch (error) {
      return fail(inspectCaught(error));
    }
  };
}

provide({ entry });

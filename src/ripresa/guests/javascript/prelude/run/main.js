// Links the program's files, runs it, and gives the engine its entry points.

const { TypeError, apply, at, cancelRun, complete, decode, defineProperty, encode, end } = shared;
const { exhaust, fail, guarded, host, inspectCaught, isExhausted, makeContext } = shared;
const { makeDurable, push, resume, run, startBranch, stringify, style, takeCommands } = shared;
const { Promise, preventExtensions, thrown, toStringTag } = shared;

const exported = { __proto__: null }; // by file: a getter for each name, so that bindings are live
const namespaces = { __proto__: null };

/** For each link, a function that reads the export. A link is [name, file, name there or null]. */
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

let cutOff = 0; // executors that did not come back, as after an error that nothing can catch

function executor(constructor, fn) {
  if (constructor !== Promise || typeof fn !== "function") return fn;
  return (resolve, reject) => {
    cutOff++;
    try {
      fn(resolve, reject);
    } catch (error) {
      reject(inspectCaught(error));
    }
    cutOff--;
  };
}

// All that lowered code can reach, as `$ripresa`.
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
};

let result = null; // JSON text, once `run` has returned

/** Each file is a generator: it declares its exports, yields, and then runs its statements. */
function evaluate(fileCount) {
  const files = [];
  for (let i = 0; i < fileCount; i++) {
    push(files, host("file", i)(hooks)());
    resume(files[i]);
  }
  let main;
  for (let i = 0; i < fileCount; i++) main = resume(files[i]).value;
  if (typeof main !== "function") throw new TypeError("run is not a function");
  return main;
}

function begin(runId, params, exact, seed, now, transient, hasOldKeys, fileCount) {
  run.hasOldKeys = hasOldKeys;
  run.now = now;
  if (!transient) makeDurable();
  const ctx = makeContext(runId, decode(params, exact), seed, style.method);
  style.launch(evaluate(fileCount), [ctx], guarded(returned), fail);
}

function returned(value) {
  result = encode(value, "result");
}

/** Called when no job is left. Gives the turn's commands, or nothing if there are jobs again. */
function poll() {
  if (isExhausted() || cutOff > 0) exhaust();
  if (run.ended) return takeCommands();
  if (startBranch()) return undefined;
  // A rejection is judged only now, because the program may await a failed step late.
  if (result === null ? run.waiting === 0 : run.holds === 0) {
    style.unhandled.forEach((_, error) => fail(error));
    if (result !== null) end(`["return",${stringify(result)}]`);
  }
  return takeCommands();
}

const entries = { begin, complete, cancel: cancelRun, poll };

/** A function for the engine to call. As with `guarded`, its error ends the run. */
function entry(name) {
  const action = entries[name];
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

// Runs CommonJS files, each when it is first required or imported.

const { Error, apply, defineProperty, isObject, keys, preventExtensions, put, toStringTag } = shared;

const files = { __proto__: null };

/** `paths` has the file that each of its `require` calls names. Returns its `module`. */
function define(path, paths, body) {
  const module = { exports: {}, id: path };
  const require = (name) => {
    const found = paths[name];
    if (found !== undefined) return start(files[found]).module.exports;
    const fix = "require a file of the program by a literal name, or use a capability";
    const error = new Error(`Cannot find module '${name}'; ${fix}`);
    put(error, "code", "MODULE_NOT_FOUND");
    throw error;
  };
  files[path] = { module, require, body, started: false, result: undefined };
  return module;
}

function start(file) {
  if (file.started) return file;
  const { module, require, body } = file;
  // In a cycle, the second `require` gets what the file has exported so far. A file that throws
  // starts again at the next one.
  let finished = false;
  file.started = true;
  try {
    file.result = apply(body, module.exports, [module.exports, require, module]);
    finished = true;
  } finally {
    file.started = finished;
    if (!finished) module.exports = {};
  }
  return file;
}

/** Runs a file for an `import`. Returns its namespace, and `run` if it is the entry. */
function imported(path) {
  const { module, result } = start(files[path]);
  const namespace = { __proto__: null };
  defineProperty(namespace, toStringTag, { __proto__: null, value: "Module" });
  const names = isObject(module.exports) ? keys(module.exports) : [];
  for (let i = 0; i < names.length; i++) {
    defineProperty(namespace, names[i], {
      __proto__: null,
      get: () => module.exports[names[i]],
      enumerable: true,
      configurable: true,
    });
  }
  put(namespace, "default", module.exports);
  return { namespace: preventExtensions(namespace), result };
}

provide({ define, imported });

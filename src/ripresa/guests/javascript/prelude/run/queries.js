// Keeps the functions that `ctx.query` is given. A copy of the run calls one, and is thrown away.

const { Region, Scope, TypeError, decode, encode, end, fail, guarded, keys, run } = shared;
const { stringify, style, takeCommands, toWellFormed } = shared;

const LONGEST_NAME = 200;

const functions = { __proto__: null };

function define(name, fn) {
  if (typeof name !== "string" || name === "" || name.length > LONGEST_NAME) {
    throw new TypeError(`ctx.query takes a name, as text of 1 to ${LONGEST_NAME} characters`);
  }
  if (typeof fn !== "function") {
    throw new TypeError("the second argument of ctx.query must be a function");
  }
  functions[toWellFormed(name)] = fn;
}

function query(name, args, exact) {
  run.ended = false;
  run.inQuery = true;
  // In a scope of the run, its random numbers would give away those that the run draws next.
  run.scope = new Scope("?", new Region(null), "");
  if (!(name in functions)) return end(`["unknown_query",${stringify(keys(functions))}]`);
  const returned = (value) => end(`["return",${stringify(encode(value, "result"))}]`);
  style.launch(functions[name], [decode(args, exact)], guarded(returned), fail);
}

/** Called when no job is left. Returns the commands, of which the last is the answer. */
function answer() {
  if (!run.ended) fail(new TypeError("a query cannot wait"));
  return takeCommands();
}

function refuse(name) {
  throw new TypeError(`a query only reads, so it cannot use ctx.${name}`);
}

provide({ answer, define, query, refuse });

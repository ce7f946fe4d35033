// Runs each program named on the command line under Node, and prints what each did, as JSON.

import { pathToFileURL } from "node:url";
import { formatWithOptions } from "node:util";

const ONE_LINE = { breakLength: Infinity, depth: 4, compact: 9 };

// Node 20 lacks these.
Map.groupBy ??= (items, keyOf) =>
  [...items].reduce((groups, item, index) => {
    const key = keyOf(item, index);
    return groups.set(key, [...(groups.get(key) ?? []), item]);
  }, new Map());
Object.groupBy ??= (items, keyOf) => Object.fromEntries(Map.groupBy(items, keyOf));
Promise.withResolvers ??= () => {
  const made = {};
  made.promise = new Promise((resolve, reject) => Object.assign(made, { resolve, reject }));
  return made;
};

function answer(name, args) {
  if (name !== "fail") return JSON.parse(JSON.stringify(args.v ?? null));
  const fields = { name: "StepError", type: "Boom", data: { code: 7 } };
  throw Object.assign(new Error("it broke"), fields);
}

function contextFor(isAsync, calls, answers) {
  const gather = (names, values) =>
    names ? Object.fromEntries(names.map((name, i) => [name, values[i]])) : values;
  const all = (names, values) =>
    isAsync ? Promise.all(values).then((each) => gather(names, each)) : gather(names, values);
  return {
    call(name, args) {
      calls.push([name, JSON.parse(JSON.stringify(args?.v ?? null))]);
      if (!isAsync) return answer(name, args);
      return new Promise((resolve, reject) =>
        answers.push(() => {
          try {
            resolve(answer(name, args));
          } catch (error) {
            reject(error);
          }
        }),
      );
    },
    sleep() {},
    map: (items, fn) => all(null, items.map((item, index) => fn(item, index))),
    parallel: (fns) =>
      all(Array.isArray(fns) ? null : Object.keys(fns), Object.values(fns).map((fn) => fn())),
  };
}

async function observe(path) {
  const seen = { calls: [], logs: [] };
  const failed = (error) => (seen.outcome = { error: error.type ?? error.name });
  const print = (...values) => void seen.logs.push(formatWithOptions(ONE_LINE, ...values));
  for (const level of ["log", "info", "debug", "warn", "error"]) console[level] = print;
  process.removeAllListeners("unhandledRejection").on("unhandledRejection", failed);
  const answers = [];
  try {
    const module = await import(pathToFileURL(path));
    const run = module.run ?? module.default;
    const ctx = contextFor(run.constructor.name === "AsyncFunction", seen.calls, answers);
    Promise.resolve(run(ctx)).then((value) => (seen.outcome ??= { result: value ?? null }), failed);
  } catch (error) {
    failed(error);
  }
  // As the host does: one answer at a time, each once the program can go no further.
  for (await new Promise(setImmediate); answers.length > 0; await new Promise(setImmediate)) {
    answers.shift()();
  }
  return seen;
}

const report = {};
for (const path of process.argv.slice(2)) report[path] = await observe(path);
process.stdout.write(JSON.stringify(report));

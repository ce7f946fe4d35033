// The async style: operations give promises, and a scope follows its code from job to job.
//
// QuickJS has no async context, and does not say which rejections go unhandled. Lowered code and
// the patched promise methods below supply both.

const { Promise, Table, WeakTable, apply, arrayFrom, inspectCaught, isCancelled } = shared;
const { TypeError, deferred, iterator, rejected, run, start, then } = shared;
const { asyncIterator } = Symbol;
const promiseOf = Promise.resolve.bind(Promise);
const nativeThen = Promise.prototype.then;

const steps = new WeakTable(); // by the promise that an operation gave
const adopted = new WeakTable(); // promises that an async function returned
const unhandled = new Table(); // errors that some promise holds and no handler has seen since

function escaped(error) {
  if (!isCancelled(error)) unhandled.set(error, true);
  return error;
}

/** Call it before anything else can subscribe, so that a handler's reaction comes after this. */
function watched(promise) {
  then(promise, undefined, escaped);
  return promise;
}

function method(operation) {
  return (...args) => {
    const { promise, resolve, reject } = deferred();
    try {
      steps.set(promise, start(operation, args, resolve, reject));
    } catch (error) {
      reject(inspectCaught(error));
    }
    return watched(promise);
  };
}

/** Runs a branch, or `run` itself. Its caller handles its error. */
function launch(fn, args) {
  let promise;
  try {
    promise = promiseOf(apply(fn, undefined, args));
  } catch (error) {
    inspectCaught(error);
    return new Promise((_, reject) => reject(error));
  }
  then(promise, undefined, (error) => unhandled.delete(error));
  return promise;
}

/** `await x` becomes `await wait(x)`: these reactions run just before the await's own. */
function wait(value) {
  const promise = promiseOf(value);
  const { scope } = run;
  then(
    promise,
    () => void (run.scope = scope),
    (error) => {
      run.scope = scope;
      unhandled.delete(rejected(error));
    },
  );
  return promise;
}

/** The same for the hidden awaits of `for await` and of `yield*` in an async generator. */
function each(iterable) {
  const open = iterable[asyncIterator] ?? iterable[iterator];
  if (typeof open !== "function") throw new TypeError("value is not async iterable");
  const source = apply(open, iterable, []);
  const isSync = open !== iterable[asyncIterator];
  const forward = (name) =>
    source[name] &&
    ((...args) => {
      const result = apply(source[name], source, args);
      return wait(isSync ? awaitValue(result, name === "return" ? null : source) : result);
    });
  const cursor = { next: forward("next"), return: forward("return"), throw: forward("throw") };
  return { [asyncIterator]: () => cursor };
}

function awaitValue({ value, done }, source) {
  return then(
    promiseOf(value),
    (settled) => ({ value: settled, done }),
    (error) => {
      if (!done) source?.return?.();
      throw error;
    },
  );
}

function inScope(callback) {
  if (typeof callback !== "function") return undefined;
  const { scope } = run;
  return (...args) => {
    run.scope = scope;
    try {
      return apply(callback, undefined, args);
    } catch (error) {
      throw inspectCaught(error);
    }
  };
}

Promise.prototype.then = {
  then(onValue, onError) {
    // The engine adopts a returned promise through here: that passes an error on, unhandled.
    if (adopted.delete(this)) return apply(nativeThen, this, [onValue, onError]);
    const handle = inScope(onError);
    const next = then(this, inScope(onValue), (error) => {
      unhandled.delete(rejected(error));
      if (handle === undefined) throw error;
      return handle(error);
    });
    return watched(next);
  },
}.then;

const { all, any, race } = Promise;

/** A step that lost directly no longer holds the run. */
function contest(combinator, self, iterable) {
  const entrants = arrayFrom(iterable);
  const promise = watched(apply(combinator, self, [entrants]));
  const release = () => {
    for (let i = 0; i < entrants.length; i++) steps.get(entrants[i])?.release();
  };
  then(promise, release, release);
  return promise;
}

Object.assign(Promise, {
  all(iterable) {
    return watched(apply(all, this, [iterable]));
  },
  any(iterable) {
    return contest(any, this, iterable);
  },
  race(iterable) {
    return contest(race, this, iterable);
  },
});

const hooks = {
  wait,
  each,
  escaped: (error) => escaped(inspectCaught(error)),
  caught: (error) => void unhandled.delete(inspectCaught(error)),
  returned(value) {
    if (value instanceof Promise) adopted.set(value, true);
    return value;
  },
};

provide({ style: { hooks, method, launch, unhandled } });

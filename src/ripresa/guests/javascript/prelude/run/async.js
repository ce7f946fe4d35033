// The async style: operations give promises, and a scope follows its code from job to job.
//
// QuickJS has no async context, and does not say which rejections go unhandled. Lowered code and
// the patched promise methods supply both.

const { Promise, Table, WeakTable, apply, inspectCaught, isCancelled } = shared;
const { TypeError, deferred, iterator, load, operationNamed, rejected, run, start, then } = shared;
const { isNative, isObject, promiseOf, push } = shared;
const { asyncIterator } = Symbol;

const steps = new WeakTable(); // by the promise that an operation gave
const adopted = new WeakTable(); // promises that an async function returned
const unhandled = new Table(); // errors that some promise holds and no handler has seen since
let waits = null; // that part, once the program has begun a wait that consumes
let combining = false; // a native combinator is subscribing to its inputs

function escaped(error) {
  if (!isCancelled(error)) unhandled.set(error, true);
  return error;
}

/** Call it before anything else can subscribe, so that a handler's reaction comes after this. */
function watched(promise) {
  then(promise, undefined, escaped);
  return promise;
}

function method(name) {
  return (...args) => {
    const operation = operationNamed(name);
    const { promise, resolve, reject } = deferred();
    const fail = (error) => reject(escaped(error));
    try {
      const step = start(operation, args, resolve, fail);
      steps.set(promise, step);
      if (step && operation.consumes) (waits = load("waits")).track(promise, step);
    } catch (error) {
      fail(inspectCaught(error));
    }
    return promise;
  };
}

/** Runs a branch, a critical section, or `run` itself. */
function launch(fn, args, resolve, reject) {
  let promise;
  try {
    promise = promiseOf(apply(fn, undefined, args));
  } catch (error) {
    reject(inspectCaught(error));
    return;
  }
  waits?.follow(promise);
  then(promise, resolve, (error) => {
    unhandled.delete(error);
    reject(error);
  });
}

/** `await x` becomes `await wait(x)`: these reactions run just before the await's own. */
function wait(value) {
  const promise = promiseOf(value);
  waits?.follow(promise);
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
  const openAsync = iterable[asyncIterator];
  const isSync = openAsync === undefined || openAsync === null;
  const open = isSync ? iterable[iterator] : openAsync;
  if (typeof open !== "function") throw new TypeError("value is not async iterable");
  const source = apply(open, iterable, []);
  if (!isObject(source)) throw new TypeError("an iterator must be an object");
  const forward = (method, closesOnError) => {
    if (typeof method !== "function") return method;
    return (...args) => {
      const result = apply(method, source, args);
      return wait(isSync ? awaitValue(result, closesOnError ? source : null) : result);
    };
  };
  const cursor = {
    next: forward(source.next, true),
    get return() {
      return forward(source.return, false);
    },
    get throw() {
      return forward(source.throw, true);
    },
  };
  return { [asyncIterator]: () => cursor };
}

function awaitValue(result, source) {
  if (!isObject(result)) throw new TypeError("an iterator's result must be an object");
  const { done, value } = result;
  waits?.follow(value);
  return then(
    promiseOf(value),
    (settled) => ({ value: settled, done }),
    (error) => {
      try {
        if (!done) source?.return?.();
      } catch (later) {
        inspectCaught(later); // the first error is the one to report
      }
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

/** Does the work of `promise.then`. */
function subscribe(promise, onValue, onError) {
  // The engine adopts a returned promise through here: that passes an error on, unhandled.
  if (adopted.delete(promise) && !combining) {
    waits?.follow(promise);
    if (typeof onError !== "function" || isNative(onError)) return then(promise, onValue, onError);
    // The program has subscribed first, or a `finally` has replaced the returned value.
    return then(promise, onValue, (error) => (unhandled.delete(rejected(error)), onError(error)));
  }
  const handle = inScope(onError);
  const next = then(promise, inScope(onValue), (error) => {
    unhandled.delete(rejected(error));
    if (handle === undefined) throw error;
    return handle(error);
  });
  if (!combining) waits?.derive(next, [promise]);
  return watched(next);
}

/** Passes a combinator its inputs one by one, so that it meets the iterable's errors itself. */
function* recorded(iterable, inputs) {
  try {
    for (const input of iterable) {
      push(inputs, input);
      combining = true;
      try {
        yield input;
      } finally {
        combining = false; // the iterator's own code is the program's
      }
    }
  } catch (error) {
    throw inspectCaught(error);
  }
}

/** Calls a native combinator. In a contest, a step that lost directly no longer holds the run. */
function combine(native, self, iterable, isContest) {
  const inputs = [];
  const promise = apply(native, self, [recorded(iterable, inputs)]);
  if (!(promise instanceof Promise)) return promise; // `self` is some other kind of promise
  waits?.derive(promise, inputs);
  const settled = () => {
    waits?.settled(promise);
    for (let i = 0; isContest && i < inputs.length; i++) steps.get(inputs[i])?.release();
  };
  then(promise, settled, settled);
  return watched(promise);
}

const hooks = {
  wait,
  each,
  made: (value) => (value instanceof Promise ? watched(value) : value),
  escaped: (error) => escaped(inspectCaught(error)),
  caught: (error) => void unhandled.delete(inspectCaught(error)),
  returned(value) {
    if (value instanceof Promise) adopted.set(value, true);
    return value;
  },
};

provide({ style: { combine, hooks, launch, method, subscribe, unhandled, watched } });

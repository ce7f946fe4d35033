// Scopes, step keys, pending steps and their cancellation: the run's side of the host API.

const { Table, TypeError, cancelled, clipped, decode, failureOf, limits, push } = shared;
const { apply, encodeName, host, inspectCaught, stepError, stringify } = shared;

/** What is cancelled as one: the run, or a branch of a race. Regions nest. */
class Region {
  members = new Table(); // the steps and groups under way in it, at any depth
  lost = false;
  dropped = false;
  cleanupLeft = limits.cleanup_steps;
  untold = false; // it lost while it had no step to throw from
  abandoned = ""; // the keys of the steps that it had under way when it lost, as items of JSON
  locks = null; // for each critical section under way in it, the function that ends it
  race = null; // hears when a lost branch is dropped, or has nothing under way
  index = 0; // among the branches of that race
  parent;

  constructor(parent) {
    this.parent = parent;
  }

  enter(member) {
    for (let region = this; region; region = region.parent) region.members.set(member, member);
  }

  leave(member) {
    for (let region = this; region; region = region.parent) {
      region.members.delete(member);
      if (region.lost && region.members.size === 0) region.race.suspect(region);
    }
  }

  /** A cancelled member only settles a promise, so none is added while this goes on. */
  cancel(reason) {
    this.members.forEach((member) => member.cancel(reason));
  }

  /** Notes a cancelled step in each lost branch around, whose clean-up then waits for it to stop. */
  note(key) {
    for (let region = this; region; region = region.parent) {
      if (region.lost) region.abandoned = joined(region.abandoned, stringify(key));
    }
  }

  /** The keys of the steps that an operation here cleans up after, as items of JSON. */
  after() {
    let keys = "";
    for (let region = this; region; region = region.parent) {
      keys = joined(keys, region.abandoned);
    }
    return keys;
  }

  /** Whether an operation must throw `Cancelled` at once. One that `waits` is no clean-up. */
  refuses(waits) {
    for (let region = this; region; region = region.parent) {
      if (region.lost && (waits || region.untold)) {
        region.untold = false;
        return true;
      }
    }
    return false;
  }

  /** Counts an operation as clean-up in each lost branch around. False: it must never return. */
  admits() {
    for (let region = this; region; region = region.parent) {
      if (region.lost && region.cleanupLeft-- === 0) {
        region.dropped = true;
        region.members.forEach((member) => member.drop());
        region.race.dismiss(region);
      }
      if (region.dropped) return false;
    }
    return true;
  }
}

function joined(items, more) {
  return items === "" || more === "" ? items + more : `${items},${more}`;
}

class Scope {
  occurrences = { __proto__: null }; // by the stem of the key
  draws = 0;
  path;
  region;
  lock; // the key of the step whose critical section this is in, or ""

  constructor(path, region, lock) {
    this.path = path;
    this.region = region;
    this.lock = lock;
  }

  /** `stem` is the function, the operation and its target. See `protocol/step_keys.py`. */
  nextKey(stem) {
    const occurrence = this.occurrences[stem] ?? 0;
    this.occurrences[stem] = occurrence + 1;
    return `${this.path}${stem}#${occurrence}`;
  }
}

const whole = new Region(null);
const run = {
  scope: new Scope("", whole, ""), // of the code that is running now
  now: 0,
  waiting: 0, // how many steps are pending
  holds: 0, // how many of those the run must see out before it returns
  ended: false,
  hasOldKeys: false, // see `guests/old_keys.py`
};
const pending = new Table();
const chosenKeys = new Table();
let outbox = "";
let logRoom = limits.log_bytes;

class GuestStep {
  scope = run.scope;
  holds = false;
  key = "";
  operation;
  input;
  site;
  resolve;
  reject;

  constructor(operation, input, site, resolve, reject) {
    this.operation = operation;
    this.input = input;
    this.site = site;
    this.resolve = resolve;
    this.reject = reject;
  }

  request(chosenKey) {
    const { operation, scope, site } = this;
    this.key = chosenKey === undefined ? scope.nextKey(site.stem) : claim(chosenKey);
    if (run.hasOldKeys) this.key = host("old_step_key", this.key, operation.name, this.input);
    pending.set(this.key, this);
    run.waiting++;
    scope.region.enter(this);
    this.holds = !operation.idle;
    if (this.holds) run.holds++;
    const fields = `${stringify(this.key)},"${operation.name}",${stringify(this.input)}`;
    const after = scope.region.after();
    let rest = scope.lock === "" && after === "" ? "" : `,${stringify(scope.lock)}`;
    if (after !== "") rest += `,[${after}]`;
    emit(`["request",${fields},${encodeName(site.place, "a place")}${rest}]`);
    return this;
  }

  isPending() {
    return pending.has(this.key);
  }

  release() {
    if (this.holds) run.holds--;
    this.holds = false;
  }

  close() {
    this.release();
    this.scope.region.leave(this);
    pending.delete(this.key);
    run.waiting--;
  }

  drop() {
    this.close();
    abandon(this.key);
  }

  cancel(reason) {
    this.scope.region.note(this.key);
    this.drop();
    this.reject(cancelled(reason, this.key, this.site));
  }
}

function abandon(key) {
  emit(`["abandon",${stringify(key)}]`);
}

function claim(key) {
  if (chosenKeys.has(key)) {
    throw new TypeError(`the key ${stringify(key)} was already used in this run`);
  }
  chosenKeys.set(key, true);
  return `@${key}`; // No key that `nextKey` makes starts with "@".
}

function complete(key, at, text, exact, kind, type, message) {
  const step = pending.get(key);
  if (step === undefined) return emit(`["unexpected",${stringify(key)}]`);
  if (at > run.now) run.now = at;
  step.close();
  if (kind === undefined) step.resolve(decode(text, exact));
  else step.reject(stepError({ kind, type, message, data: text, exact }, key, step.site));
}

function cancelRun(at) {
  if (at > run.now) run.now = at;
  whole.cancel("the run was cancelled");
}

function emit(command) {
  if (!run.ended) outbox += (outbox === "" ? "" : ",") + command;
}

function note(name, text) {
  emit(`["note","${name}",${stringify(text)}]`);
}

/** The host keeps no more than `log_bytes`, so a turn need not pile up more than that. */
function log(text) {
  if (logRoom < 0) return;
  const line = clipped(text);
  logRoom -= line.length + 1;
  note("log", line);
}

function end(command) {
  emit(command);
  run.ended = true;
}

function fail(error) {
  end(`["raise",${failureOf(error)}]`);
}

/** For a function that runs as a job: its error ends the run. */
function guarded(action) {
  return (...args) => {
    try {
      return apply(action, undefined, args);
    } catch (error) {
      return fail(inspectCaught(error));
    }
  };
}

function takeCommands() {
  const commands = `[${outbox}]`;
  outbox = "";
  logRoom = limits.log_bytes;
  return commands;
}

// Groups of branches that can start another. The newest goes first, so that nested groups start
// their branches in the order of the source; those that came together keep their own order.
const ready = [];
const arrivals = [];

function schedule(group) {
  push(arrivals, group);
}

/** Called when nothing else can run, so a branch that ends at once is seen before the next. */
function startBranch() {
  for (; arrivals.length > 0; arrivals.length--) push(ready, arrivals[arrivals.length - 1]);
  for (; ready.length > 0; ready.length--) {
    if (ready[ready.length - 1].startNext()) return true;
  }
  return false;
}

provide({
  Region, Scope, GuestStep, abandon, cancelRun, complete, end, fail, guarded, log, note, run,
  schedule, startBranch, takeCommands,
});

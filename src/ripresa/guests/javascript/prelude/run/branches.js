// Implements `ctx.parallel`, `ctx.map` and `ctx.race`, for both styles.

const { LOST, Region, Scope, TypeError, arrayFrom, cancelled, isArray, isPlain } = shared;
const { exec, host, iterator, keys, push, put, run, schedule, stringify, style } = shared;

// A branch's name appears in step keys if it matches this. Otherwise its index does.
const LABEL = /^[A-Za-z_]\w{0,39}$/;

/**
 * The branches of one call. A subclass supplies `open`, which gives a branch its region, `ended`,
 * which records how a branch ended, and `outcome`.
 */
class Group {
  region = run.scope.region;
  lock = run.scope.lock;
  started = 0;
  running = 0;
  limit = Infinity;
  stopped = false; // Once this is set, no further branch starts.
  cancellation = null;
  plan;
  key;
  site;
  resolve;
  reject;

  /**
   * `plan` has the `count` of branches, their `names` or null, and `branch(index)`, which returns
   * [fn, args].
   */
  constructor(plan, site, resolve, reject) {
    this.plan = plan;
    this.key = run.scope.nextKey(site.stem);
    if (run.hasOldKeys) this.key = host("old_fork_key", this.key, site.op, site.oldForkSite);
    this.site = site;
    this.resolve = resolve;
    this.reject = reject;
    this.region.enter(this);
    schedule(this);
  }

  startNext() {
    const { count, names, branch } = this.plan;
    if (this.stopped || this.started === count || this.running >= this.limit) return false;
    const index = this.started++;
    const label = names !== null && exec(LABEL, names[index]) ? names[index] : index;
    this.running++;
    run.scope = new Scope(`${this.key}[${label}]/`, this.open(index), this.lock);
    const { 0: fn, 1: args } = branch(index);
    style.launch(
      fn,
      args,
      (value) => this.ended(index, true, value),
      (error) => this.ended(index, false, error),
    );
    return true;
  }

  cancel(reason) {
    this.stopped = true;
    this.cancellation ??= cancelled(reason, "", this.site);
    this.settleIfDone();
  }

  drop() {
    this.stopped = true;
    this.resolve = this.reject = () => {};
    this.region.leave(this);
  }

  settleIfDone() {
    if (this.running > 0 || !(this.stopped || this.started === this.plan.count)) return;
    this.region.leave(this);
    const { ok, value } = this.outcome();
    // A cancelled call throws even if its branches swallowed their own errors.
    if (ok && this.cancellation !== null) this.reject(this.cancellation);
    else if (ok) this.resolve(value);
    else this.reject(value);
  }
}

class All extends Group {
  results = [];
  failure = null;
  settle = false;

  open() {
    // This keeps the array dense, in whatever order the branches end.
    push(this.results, undefined);
    return this.region;
  }

  ended(index, ok, value) {
    this.running--;
    this.results[index] = value;
    if (!ok && !this.settle) {
      this.stopped = true;
      this.failure ??= { ok, value };
    }
    if (this.started < this.plan.count) schedule(this);
    this.settleIfDone();
  }

  outcome() {
    const { names } = this.plan;
    if (this.failure !== null) return this.failure;
    if (names === null) return { ok: true, value: this.results };
    const value = {};
    for (let i = 0; i < names.length; i++) put(value, names[i], this.results[i]);
    return { ok: true, value };
  }
}

class Race extends Group {
  regions = []; // This has the region of each branch, or null once the branch has ended.
  first = null;

  open(index) {
    const region = new Region(this.region);
    region.race = this;
    region.index = index;
    push(this.regions, region);
    return region;
  }

  ended(index, ok, value) {
    if (this.regions[index] === null) return;
    this.regions[index] = null;
    this.running--;
    if (this.first === null) {
      this.first = { ok, value };
      this.stopped = true;
      // After a cancellation from outside, the others are cleaning up already.
      if (this.cancellation === null) this.cancelLosers();
    }
    this.settleIfDone();
  }

  cancelLosers() {
    for (let i = 0; i < this.regions.length; i++) {
      const region = this.regions[i];
      if (region === null) continue;
      region.lost = true;
      region.owesCancelled = region.members.size === 0;
      if (region.owesCancelled) this.checkIfStuck(region);
      region.cancel(LOST);
    }
  }

  /**
   * Checks later whether a loser with nothing under way is stuck. It may be waiting for another
   * branch's promise, which we cannot cancel, and then the race ends without it.
   */
  checkIfStuck(region) {
    const startNext = () => {
      const stuck = this.regions[region.index] !== null && region.members.size === 0;
      if (stuck) this.dismiss(region);
      return stuck;
    };
    schedule({ startNext });
  }

  dismiss(region) {
    region.locks?.forEach((release) => release());
    this.ended(region.index, true, undefined);
  }

  outcome() {
    return this.first ?? { ok: true, value: undefined };
  }
}

function functionPlan(op, fns) {
  const names = isPlain(fns) ? keys(fns) : null;
  const complaint = `ctx.${op} takes an array or an object of functions`;
  const list = names === null ? listOf(fns, complaint) : [];
  for (let i = 0; i < (names ?? list).length; i++) {
    if (names !== null) push(list, fns[names[i]]);
    if (typeof list[i] !== "function") {
      const branch = names === null ? i : stringify(names[i]);
      throw new TypeError(`branch ${branch} of ctx.${op} is not a function; write () => ...`);
    }
  }
  return { count: list.length, names, branch: (index) => [list[index], []] };
}

function listOf(items, complaint) {
  if (!isArray(items)) {
    if (typeof items?.[iterator] !== "function") throw new TypeError(complaint);
    return arrayFrom(items);
  }
  const copy = [];
  for (let i = 0; i < items.length; i++) push(copy, items[i]);
  return copy;
}

function refuseOthers(op, fields, known) {
  for (const name in fields) {
    if (known[name] !== true) {
      throw new TypeError(`ctx.${op} has no option ${name}; call it as ${host("usage", op)}`);
    }
  }
}

function all(plan, { limit = null, settle = false }, site, resolve, reject) {
  if (limit !== null && !(typeof limit === "number" && limit >= 1 && limit % 1 === 0)) {
    throw new TypeError("limit must be a whole number, 1 or more");
  }
  if (typeof settle !== "boolean") throw new TypeError("settle must be true or false");
  const group = new All(plan, site, resolve, reject);
  group.limit = limit ?? Infinity;
  group.settle = settle;
  group.settleIfDone();
}

provide({
  parallel(fields, site, resolve, reject) {
    refuseOthers("parallel", fields, { fns: true, limit: true, settle: true });
    all(functionPlan("parallel", fields.fns), fields, site, resolve, reject);
  },

  map(fields, site, resolve, reject) {
    refuseOthers("map", fields, { items: true, fn: true, limit: true, settle: true });
    const { fn } = fields;
    const items = listOf(fields.items, "ctx.map takes an array of items first");
    if (typeof fn !== "function") throw new TypeError("ctx.map takes a function after the items");
    const branch = (index) => [fn, [items[index], index]];
    all({ count: items.length, names: null, branch }, fields, site, resolve, reject);
  },

  race(fields, site, resolve, reject) {
    refuseOthers("race", fields, { fns: true });
    const plan = functionPlan("race", fields.fns);
    if (plan.count === 0) throw new TypeError("ctx.race needs at least one branch");
    new Race(plan, site, resolve, reject);
  },
});

// Withdraws a wait that has lost in a promise combinator such as `Promise.race`. Otherwise it would
// go on to consume a signal that is meant for a later wait.
//
// Each promise that derives from such a wait has a `Demand`, which counts its followers. When the
// last follower leaves, the promise stops following its own sources, and when the wait itself has
// none left its step is withdrawn. A new follower reverses all this. An `await` never leaves, nor
// does a `then` whose own result nobody follows.

const { WeakTable, host, push, run } = shared;

const demands = new WeakTable(); // This maps a promise to its demand.

class Demand {
  followers = 0;
  live = true;

  follow() {
    this.followers++;
    if (!this.live) this.wake();
    this.live = true;
  }

  unfollow() {
    if (--this.followers > 0) return;
    this.live = false;
    this.rest();
  }
}

/** The demand for the wait's own promise. */
class Wait extends Demand {
  since = run.now;
  withdrawn = false;
  step;

  constructor(step) {
    super();
    this.step = step;
  }

  rest() {
    this.withdrawn = this.step.isPending();
    if (this.withdrawn) this.step.drop();
  }

  wake() {
    if (!this.withdrawn) return;
    this.step.input = host("with_deadline", this.step.input, this.since);
    this.step.request();
  }
}

/** The demand for a promise that `then` or a combinator made from others. */
class Derived extends Demand {
  sources;

  constructor(sources) {
    super();
    this.sources = sources;
    this.wake();
  }

  rest() {
    for (let i = 0; i < this.sources.length; i++) this.sources[i].unfollow();
  }

  wake() {
    for (let i = 0; i < this.sources.length; i++) this.sources[i].follow();
  }

  settle() {
    if (this.live) this.rest();
    this.sources = [];
  }
}

provide({
  track: (promise, step) => demands.set(promise, new Wait(step)),
  follow: (promise) => demands.get(promise)?.follow(),
  settled: (promise) => demands.get(promise)?.settle(),

  derive(promise, inputs) {
    const sources = [];
    for (let i = 0; i < inputs.length; i++) {
      const source = demands.get(inputs[i]);
      if (source !== undefined) push(sources, source);
    }
    if (sources.length > 0) demands.set(promise, new Derived(sources));
  },
});

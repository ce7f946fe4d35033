// Keeping a page up to date, and saying so when it is not.

import * as api from "./api.js";
import { fill } from "./dom.js";
import { clock } from "./format.js";

// A slow answer lengthens the pause, so that a page takes a small share of the server's time.
const REST_PER_WORK = 4;
const LONGEST_PAUSE_MS = 5000;
// A page is called out of date once an update has taken this long.
const SLOW_MS = 4000;
// After a hidden tab or a sleeping computer the page is already stale, so the warning comes sooner.
const OLD_MS = 15_000;
const SLOW_WHEN_OLD_MS = 500;
const OUTAGE = `${api.STORE_IS_OUT} Runs wait for it, and this page keeps trying.`;

/** The life of one page: it ends when the person goes elsewhere. */
export class Live {
  #life = new AbortController();
  #problems = new Map();
  #updatedAt = new Map();
  #banner;
  #onFirstUpdate;

  constructor(banner, onFirstUpdate) {
    this.#banner = fill(banner);
    this.#onFirstUpdate = onFirstUpdate;
  }

  get hasEnded() {
    return this.#life.signal.aborted;
  }

  end() {
    this.#life.abort();
  }

  /**
   * Calls `update` now, and again `pauseMs` after each call ends, unless the tab is hidden. No two
   * calls overlap, so an old answer never replaces a new one. Gives a function that skips the pause.
   */
  every(pauseMs, update) {
    let isHurried, wake;
    const loop = async () => {
      for (let isFirst = true; !this.hasEnded; isFirst = false) {
        isHurried = false;
        const began = performance.now();
        if (isFirst || !document.hidden) await this.#try(update);
        if (isHurried) continue;
        const restMs = Math.min((performance.now() - began) * REST_PER_WORK, LONGEST_PAUSE_MS);
        await new Promise((resolve) => setTimeout((wake = resolve), Math.max(pauseMs, restMs)));
      }
    };
    const hurry = () => {
      isHurried = true;
      wake?.();
    };
    queueMicrotask(loop);
    document.addEventListener("visibilitychange", hurry, { signal: this.#life.signal });
    return hurry;
  }

  async #try(update) {
    const began = Date.now();
    const isOld = began - (this.#updatedAt.get(update) ?? began) > OLD_MS;
    let isOver, isStoreOut;
    const warn = async () => {
      if (!this.#problems.has(update)) this.#report(update, "The server is slow to answer.");
      isStoreOut = await api.isStoreOut();
      if (isStoreOut && !isOver) this.#report(update, OUTAGE);
    };
    const slow = setTimeout(warn, isOld ? SLOW_WHEN_OLD_MS : SLOW_MS);
    try {
      await update();
      if (!this.#updatedAt.has(update)) this.#onFirstUpdate?.();
      this.#updatedAt.set(update, began);
      this.#report(update, undefined);
    } catch (error) {
      this.#report(
        update,
        error.isStoreOut || (isStoreOut && !error.status) ? OUTAGE : error.message,
      );
    } finally {
      isOver = true;
      clearTimeout(slow);
    }
  }

  #report(update, problem) {
    const at = this.#updatedAt.get(update);
    const age = at ? ` This page is out of date: it was last updated at ${clock(at / 1000)}.` : "";
    if (problem === undefined) this.#problems.delete(update);
    else this.#problems.set(update, problem + age);
    const [first = ""] = this.#problems.values();
    if (!this.hasEnded && this.#banner.textContent !== first) fill(this.#banner, first);
  }
}

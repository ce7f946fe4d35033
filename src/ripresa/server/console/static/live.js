// Keeping a page up to date.

import { fill } from "./dom.js";

// A slow answer lengthens the pause, so that a page takes a small share of the server's time.
const REST_PER_WORK = 4;
const LONGEST_PAUSE_MS = 5000;

/** The life of one page: it ends when the person goes elsewhere. */
export class Live {
  #ended = false;
  #problems = new Map();
  #banner;

  constructor(banner) {
    this.#banner = fill(banner);
  }

  end() {
    this.#ended = true;
  }

  /**
   * Calls `update` now, and again `pauseMs` after each call ends, unless the tab is hidden. No two
   * calls overlap, so an old answer never replaces a new one. Gives a function that skips the pause.
   */
  every(pauseMs, update) {
    let isHurried, wake;
    const loop = async () => {
      for (let isFirst = true; !this.#ended; isFirst = false) {
        isHurried = false;
        const began = performance.now();
        if (isFirst || !document.hidden) await this.#try(update);
        if (isHurried) continue;
        const restMs = Math.min((performance.now() - began) * REST_PER_WORK, LONGEST_PAUSE_MS);
        await new Promise((resolve) => setTimeout((wake = resolve), Math.max(pauseMs, restMs)));
      }
    };
    queueMicrotask(loop);
    return () => {
      isHurried = true;
      wake?.();
    };
  }

  async #try(update) {
    try {
      await update();
      this.#problems.delete(update);
    } catch (error) {
      this.#problems.set(update, error.message);
    }
    const [first = ""] = this.#problems.values();
    if (!this.#ended && this.#banner.textContent !== first) fill(this.#banner, first);
  }
}

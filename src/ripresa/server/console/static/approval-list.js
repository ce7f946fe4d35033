// A list of approval cards. A new card goes last and a decided one stays, so that none takes the
// place of another.

import { ApprovalCard } from "./approval.js";
import { h } from "./dom.js";
import { button } from "./parts.js";

const BATCH = 25;

export class ApprovalList {
  /** How many open cards it shows. Each one costs a request, and may have a diff. */
  room = BATCH;
  #cards = new Map();
  #list = h(".stack");
  #more = button("Show more", () => this.#widen());
  #clear = button("Clear decided", () => this.#clearDecided(), "quiet");
  element = h(".stack.approvals", this.#list, h(".actions", this.#more, this.#clear));
  #update;
  #options;

  /** It calls `update` when it needs to be shown the approvals again. */
  constructor(update) {
    this.#update = update;
    this.#more.hidden = this.#clear.hidden = true;
    this.#options = { onAnswer: update, onClose: () => (this.#clear.hidden = false) };
  }

  /** Each of `listed` is `{run, workflow, wait}`. `hasMore` says that they are not all there are. */
  async show(listed, hasMore = false) {
    const open = new Map(listed.map((each) => [`${each.run} ${each.wait.id}`, each]));
    const unseen = [...open].filter(([key]) => !this.#cards.has(key));
    const free = Math.max(this.room - (open.size - unseen.length), 0);
    for (const [key, approval] of unseen.slice(0, free)) {
      this.#cards.set(key, new ApprovalCard(approval, this.#options));
      this.#list.append(this.#cards.get(key).element);
    }
    this.#more.hidden = !hasMore && unseen.length <= free;
    // An approval that is no longer listed may still be open, if older runs have pushed it out.
    const missing = [...this.#cards].filter(([key, card]) => card.isOpen && !open.has(key));
    await Promise.all(missing.map(([, card]) => card.lookForOutcome()));
  }

  #widen() {
    this.room += BATCH;
    this.#update();
  }

  /** It remembers their keys, since a late answer may still list them as open. */
  #clearDecided() {
    for (const card of this.#cards.values()) if (!card.isOpen) card.element.remove();
    this.#clear.hidden = true;
  }
}

// Moves a window over a list of any length. It follows the end until the person leaves it.

import { h, show } from "../dom.js";
import { number } from "../format.js";

export class Pager {
  element = h(".pager");
  start = undefined;
  #size;
  #onMove;

  constructor(size, onMove) {
    this.#size = size;
    this.#onMove = onMove;
  }

  get query() {
    return { offset: this.start ?? -this.#size, limit: this.#size };
  }

  show({ offset: start, total }) {
    const size = this.#size;
    const end = Math.min(start + size, total);
    // A button that is off keeps the focus, which `disabled` would drop.
    const move = (label, to, isOff) => {
      const onclick = () => {
        this.start = to < total - size ? Math.max(to, 0) : undefined;
        this.#onMove();
      };
      return h(
        "button.quiet",
        { type: "button", onclick, "data-key": label, "aria-disabled": String(isOff) },
        label,
      );
    };
    show(
      this.element,
      [start, total],
      () =>
        (total > size || start > 0) && [
          move("First", 0, start === 0),
          move("Earlier", Math.min(start, total) - size, start === 0),
          h(
            "span.muted",
            `${number(Math.min(start + 1, total))}–${number(end)} of ${number(total)}`,
          ),
          move("Later", end, end === total),
          move("Latest", total, end === total),
        ],
    );
  }
}

// Brings back the scroll position and the focus when the person returns to a page in the history.

import { refocus } from "./dom.js";

const left = new Map();
let current;

history.scrollRestoration = "manual";

/** Call it while the page that is being left is still drawn. */
export function leave() {
  if (current) left.set(current, { top: scrollY, key: document.activeElement?.dataset.key });
}

/** Gives a function that goes back to where the person was. Call that once the page is drawn. */
export function arrive(main) {
  const visit = (current = history.state ?? crypto.getRandomValues(new Uint32Array(2)).join());
  history.replaceState(visit, "");
  scrollTo(0, 0);
  const { top, key } = left.get(visit) ?? {};
  return () => {
    if (top === undefined || visit !== current || scrollY > 0) return;
    scrollTo(0, top);
    if (document.activeElement === main) refocus(main, key);
  };
}

// Elements are built only here, and a string always becomes a text node.

// Control characters, and the marks that reorder text, could disguise a diff or a reason.
const INVISIBLE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;
const spelt = (mark) => `\\u${mark.charCodeAt(0).toString(16).padStart(4, "0")}`;

/** `h("a.big", {href}, "text")`. Children may be nested lists; null, false and "" are skipped. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null && value !== false)
      element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/** Replaces the children. Focus returns to the new element that has the same `data-key`. */
export function fill(parent, ...children) {
  const fragment = document.createDocumentFragment();
  const focused = focusedKey(parent);
  for (const child of children.flat(Infinity)) {
    if (child == null || child === false || child === "") continue;
    fragment.append(child instanceof Node ? child : String(child).replace(INVISIBLE, spelt));
  }
  parent.replaceChildren(fragment);
  restoreFocus(parent, focused);
  return parent;
}

/**
 * Notes how far the text blocks in `parent` are scrolled, and which has the focus. Gives a function
 * that does the same to the blocks that have taken their places.
 */
function notePanes(parent) {
  const panes = () => {
    const counts = new Map();
    return [...parent.querySelectorAll(".text, .logs")].map((pane) => {
      const item = pane.closest("[data-item]")?.dataset.item;
      counts.set(item, (counts.get(item) ?? 0) + 1);
      return [`${item} ${counts.get(item)}`, pane];
    });
  };
  const noted = new Map(
    panes().map(([key, pane]) => [key, [pane.scrollTop, pane === document.activeElement]]),
  );
  return () => {
    for (const [key, pane] of panes()) {
      const [top, hadFocus] = noted.get(key) ?? [];
      if (top && !pane.scrollTop) pane.scrollTop = top;
      if (hadFocus) pane.focus({ preventScroll: true });
    }
  };
}

const drawnFrom = new WeakMap();

/** Draws again only if the data changed, so that a selection stays. */
export function show(parent, data, draw) {
  const text = JSON.stringify(data);
  if (drawnFrom.get(parent) === text) return;
  const restorePanes = notePanes(parent);
  fill(parent, draw(data));
  restorePanes();
  drawnFrom.set(parent, text);
}

/**
 * Draws an element for each item. An unchanged item keeps its element, and what was typed in it.
 */
export function showEach(parent, items, draw) {
  const focused = focusedKey(parent);
  const restorePanes = notePanes(parent);
  const old = new Map([...parent.children].map((child) => [drawnFrom.get(child), child]));
  const wanted = items.map((item) => {
    const text = JSON.stringify(item);
    const element = old.get(text) ?? draw(item);
    old.delete(text);
    drawnFrom.set(element, text);
    return element;
  });
  for (const element of old.values()) element.remove();
  wanted.forEach((element, index) => {
    const there = parent.children[index] ?? null;
    if (there !== element) parent.insertBefore(element, there);
  });
  restorePanes();
  restoreFocus(parent, focused);
}

function focusedKey(parent) {
  return parent.contains(document.activeElement) ? document.activeElement.dataset.key : undefined;
}

/** Restores the focus, but only if it was lost, since an earlier element may have the same key. */
function restoreFocus(parent, key) {
  if (!parent.contains(document.activeElement)) refocus(parent, key);
}

export function refocus(parent, key) {
  if (!key) return;
  parent.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

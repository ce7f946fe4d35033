// Keeps a button that has just appeared or moved from taking a click that was meant for something
// else.

// Long enough for a person to notice that what is under the pointer has changed.
const SETTLE_MS = 1000;
const CHECK_MS = 100;

// For each guarded button: where it was last seen, and when it may be pressed.
const guarded = new Map();

/**
 * Keeps a button off for a moment after it appears, moves, or comes out from behind a dialog. It
 * is marked with `aria-disabled`, because `disabled` would drop the keyboard's focus.
 */
export function guard(button) {
  guarded.set(button, { place: undefined, readyAt: Infinity });
  button.ariaDisabled = "true";
  const refuseStrayPress = (click) => {
    const isDoubleClick = click.detail > 1;
    if (check(button) && !isDoubleClick) return;
    click.preventDefault();
    click.stopImmediatePropagation();
  };
  button.addEventListener("click", refuseStrayPress, { capture: true });
  return button;
}

/** Whether the button may be pressed now. */
function check(button) {
  const state = guarded.get(button);
  const place = placeOf(button);
  if (!place || !state.place || hasMoved(state.place, place))
    state.readyAt = performance.now() + SETTLE_MS;
  state.place = place;
  const isReady = performance.now() >= state.readyAt;
  button.ariaDisabled = isReady ? null : "true";
  return isReady;
}

/** A button that nobody can see, or that is behind a dialog, has no place. */
function placeOf(button) {
  const dialog = document.querySelector("dialog[open]");
  if (document.hidden || (dialog && !dialog.contains(button))) return undefined;
  const { x, y } = button.getBoundingClientRect();
  const pageHeight = document.documentElement.scrollHeight;
  return { x, y, pageX: x + scrollX, pageY: y + scrollY, pageHeight };
}

/**
 * Scrolling by the person does not count as a move. Scrolling that a shrinking page forces does.
 */
function hasMoved(before, now) {
  const differs = (name) => Math.abs(now[name] - before[name]) > 1;
  return ["x", "y"].some(differs) && ["pageX", "pageY", "pageHeight"].some(differs);
}

function checkAll() {
  for (const button of guarded.keys()) {
    if (button.isConnected) check(button);
    else guarded.delete(button);
  }
}

// A change to the page turns a button off before it is drawn in its new place.
new MutationObserver(checkAll).observe(document, { childList: true, subtree: true });
setInterval(checkAll, CHECK_MS);

// Whoever types in a form has seen it, and need not wait for its buttons.
addEventListener("input", ({ target }) => {
  if (target.type === "checkbox") return; // a stray click can tick one
  for (const [button, state] of guarded) {
    if (!button.closest("fieldset")?.contains(target)) continue;
    Object.assign(state, { place: placeOf(button), readyAt: 0 });
    check(button);
  }
});

// If Enter is held down, it would open a dialog and then confirm it.
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter" && event.target.localName !== "textarea")
    event.preventDefault();
});

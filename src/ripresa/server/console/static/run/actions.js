// What the token may do to a run, other than decide an approval.

import * as api from "../api.js";
import { ask, askOnce } from "../dialog.js";
import { h, show } from "../dom.js";
import { guard } from "../guard.js";
import { parseTyped } from "../json.js";
import { button, field } from "../parts.js";

/** The buttons are drawn again only when the choice of them changes, and not at every step. */
export function actions(onDone) {
  const element = h(".actions");
  let shownRun;
  const offer = (label, open, kind) => guard(button(label, () => open(shownRun, onDone), kind));
  const draw = ({ maySignal, mayRetry, mayCancel }) => [
    maySignal && offer("Send a signal", signal),
    mayRetry && offer("Retry", retry),
    mayCancel && offer("Cancel run", cancel, "danger"),
  ];
  return {
    element,
    update(run) {
      shownRun = run;
      show(element, choices(run), draw);
    },
  };
}

function choices({ status, tier }) {
  const isOver = ["completed", "failed", "cancelled"].includes(status);
  const isDurable = tier !== "none";
  return {
    maySignal: !isOver && isDurable && api.may("signal"),
    mayRetry: ["failed", "halted"].includes(status) && isDurable && api.may("run"),
    mayCancel: !isOver && api.may("run"),
  };
}

function signal({ id: run, waiting_for }, onDone) {
  const awaited = waiting_for.find((wait) => wait.kind === "signal")?.name;
  askOnce({
    name: `signal ${run}`,
    title: "Send a signal",
    verb: "Send",
    body: [
      field("Name", h("input", { name: "name", value: awaited, required: true })),
      field("Payload, as JSON", h("textarea", { name: "payload", rows: 5, spellcheck: "false" })),
    ],
    read: ({ name, payload }) => ({ run, name, payload: parseTyped(payload, "The payload") }),
    send: ({ name, payload }, id) => api.signal(run, { name, payload, id }),
    onDone,
  });
}

/** It names the failure that the person saw, so that a repeat cannot retry a later one. */
function retry({ id, updated_at }, onDone) {
  ask({
    title: "Retry this run?",
    verb: "Retry",
    body: h("p", "It goes on from the step that failed. Steps that finished do not run again."),
    submit: () => api.retry(id, updated_at),
    onDone,
  });
}

function cancel({ id }, onDone) {
  ask({
    title: "Cancel this run?",
    verb: "Cancel run",
    kind: "danger",
    body: [
      h("p", "Its pending operations raise, and it gets to clean up. This cannot be undone."),
      h(
        "label",
        h("input", { type: "checkbox", name: "force" }),
        " End it at once, with no clean-up",
      ),
    ],
    submit: ({ force }) => api.cancel(id, Boolean(force)),
    onDone,
  });
}

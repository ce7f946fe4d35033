// What the token may do to a run, other than decide an approval.

import * as api from "../api.js";
import { h } from "../dom.js";
import { parseTyped } from "../json.js";
import { ask, button, field } from "../parts.js";

export function actions({ id, status, tier, waiting_for }, onDone) {
  const isOver = ["completed", "failed", "cancelled"].includes(status);
  const isDurable = tier !== "none";
  const awaited = waiting_for.find((wait) => wait.kind === "signal")?.name;
  return [
    !isOver &&
      isDurable &&
      api.may("signal") &&
      button("Send a signal", () => signal(id, awaited, onDone)),
    ["failed", "halted"].includes(status) &&
      isDurable &&
      api.may("run") &&
      button("Retry", () => retry(id, onDone)),
    !isOver && api.may("run") && button("Cancel run", () => cancel(id, onDone), "danger"),
  ];
}

function signal(id, awaited, onDone) {
  ask({
    title: "Send a signal",
    verb: "Send",
    body: [
      field("Name", h("input", { name: "name", value: awaited, required: true })),
      field("Payload, as JSON", h("textarea", { name: "payload", rows: 5, spellcheck: "false" })),
    ],
    submit: ({ name, payload }) =>
      api.signal(id, name, parseTyped(payload, "The payload")).then(onDone),
  });
}

function retry(id, onDone) {
  ask({
    title: "Retry this run?",
    verb: "Retry",
    body: h("p", "It goes on from the step that failed. Steps that finished do not run again."),
    submit: () => api.retry(id).then(onDone),
  });
}

function cancel(id, onDone) {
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
    submit: ({ force }) => api.cancel(id, Boolean(force)).then(onDone),
  });
}

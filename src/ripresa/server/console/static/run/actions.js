// What the token may do to a run, other than decide an approval.

import * as api from "../api.js";
import { ask, askOnce } from "../dialog.js";
import { h, show } from "../dom.js";
import { guard } from "../guard.js";
import { parseTyped } from "../json.js";
import { button, field, nameField } from "../parts.js";
import { askToQuery } from "./query.js";

/**
 * Offers only what the server would accept. The buttons are drawn again only when the choice of
 * them changes, and not at every step. `note` says why a failed run cannot be retried.
 */
export function actions(onDone) {
  const [element, note] = [h(".actions"), h("div")];
  let shownRun, refusals, askedAbout;
  const offer = (label, open, kind) => guard(button(label, () => open(shownRun, onDone), kind));
  const draw = ({ mayQuery, maySignal, mayRetry, mayCancel }) => [
    mayQuery && button("Query", () => askToQuery(shownRun)),
    maySignal && offer("Send a signal", signal),
    mayRetry && offer("Retry", retry),
    mayCancel && offer("Cancel run", cancel, "danger"),
  ];
  return {
    element,
    note,
    mayFork: () => !refusals.fork,
    /** `sites` are those of the run's program. A machine has none. */
    async update(run, sites) {
      const isBroken = ["failed", "halted"].includes(run.status);
      const isUnderWay = ["pending", "running", "waiting"].includes(run.status);
      // Asking about a retry costs a replay, so this asks only when the answer may have changed.
      const state = `${run.created_at} ${isUnderWay || `${run.status} ${run.updated_at}`}`;
      if (state !== askedAbout) refusals = await api.refusals(run.id);
      askedAbout = state;
      const names = signalNames(run, sites);
      const queries = [...new Set(targetsOf("query", sites ?? []))];
      shownRun = { ...run, names, queries };
      const mayQuery = !refusals.query && queries.length > 0;
      const maySignal = !refusals.signal && names.length > 0;
      show(
        element,
        { mayQuery, maySignal, mayRetry: !refusals.retry, mayCancel: !refusals.cancel },
        draw,
      );
      const why = isBroken && api.may("run") && refusals.retry;
      show(note, why, () => why && h("p.notice", "No retry: ", why));
    },
  };
}

const targetsOf = (op, sites) => sites.filter((site) => site.op === op).map((site) => site.target);

/** The signals that the run may wait for. A null stands for a name that it computes. */
function signalNames({ waiting_for }, sites) {
  const now = waiting_for.filter((wait) => wait.kind === "signal").map((wait) => wait.name);
  const ever = sites && targetsOf("wait_signal", sites);
  return [...new Set([...now, ...(ever ?? [null])])];
}

function signal({ id: run, names }, onDone) {
  const known = names.filter((name) => name !== null);

  function read({ name, payload }) {
    if (!names.includes(null) && !known.includes(name))
      throw new Error(`Nothing would read it. The program waits only for: ${known.join(", ")}.`);
    return { run, name, payload: parseTyped(payload, "The payload") };
  }

  askOnce({
    name: `signal ${run}`,
    title: "Send a signal",
    verb: "Send",
    body: [
      nameField(names),
      field("Payload, as JSON", h("textarea", { name: "payload", rows: 5, spellcheck: "false" })),
    ],
    read,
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

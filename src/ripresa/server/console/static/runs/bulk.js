// Retrying or cancelling all the runs that a filter finds, after a dry run of the newest of them.

import * as api from "../api.js";
import { ask, tell } from "../dialog.js";
import { fill, h } from "../dom.js";
import { count, number } from "../format.js";
import { labelled, muted, runLink } from "../parts.js";

// Each run costs a replay, and a request has to end before it times out.
const PAGE = 50;
const SHOWN_REFUSALS = 5;

export const RETRY = {
  verb: "Retry",
  past: "Retried",
  could: "could go on",
  effect: (which) => `This retries ${which}. Each goes on from the step that failed.`,
  send: api.retryRuns,
};
export const CANCEL = {
  verb: "Cancel",
  past: "Cancelled",
  could: "could be cancelled",
  effect: (which) => `This cancels ${which}. Each gets to clean up. This cannot be undone.`,
  send: api.cancelRuns,
  kind: "danger",
};

/** `action` is `RETRY` or `CANCEL`, and `which` describes the runs that `query` finds. */
export function bulkButton(action, which, query, onDone) {
  const onclick = () => askToAct(action, which, query, onDone);
  const attributes = { type: "button", onclick, "data-key": `${action.verb} ${which}` };
  return api.may("run") && h("button.plain", attributes, `${action.verb} all`);
}

function askToAct({ verb, past, could, effect, send, kind }, which, query, onDone) {
  const progress = h(".stack", { role: "log" }, muted("Trying a dry run…"));
  const report = { done: [], refused: [] };
  let after;

  async function dryRun() {
    const { done, refused, next } = await send({ ...query, limit: PAGE, dry_run: true });
    const tried = done.length + refused.length;
    const scope = next ? `the newest ${number(tried)}` : count(tried, "run");
    return [
      h("p", `In a dry run, ${number(done.length)} of ${scope} ${could}.`),
      refusals(refused),
    ];
  }

  /** After an error it goes on from the page that failed. Closing the dialog stops it. */
  async function submit() {
    await trial;
    while (form.isConnected) {
      const { done, refused, next } = await send({ ...query, limit: PAGE, after });
      report.done.push(...done);
      report.refused.push(...refused);
      after = next;
      fill(
        progress,
        h("p", `${past} ${count(report.done.length, "run")} so far. Escape stops it.`),
      );
      if (!after) return;
    }
  }

  const form = ask({
    title: `${verb} these runs?`,
    verb: `${verb} all`,
    kind,
    body: [h("p", effect(which)), progress],
    submit,
    onDone() {
      tell(`${past} ${count(report.done.length, "run")}`, refusals(report.refused));
      onDone();
    },
  });
  const trial = dryRun().then(
    (outcome) => fill(progress, outcome),
    (error) => fill(progress, h("p.problem", `The dry run failed: ${error.message}`)),
  );
}

function refusals(refused) {
  const item = ({ id, reason }) => h("li", runLink(id), h("span.clipped.muted", reason));
  const others = refused.length - SHOWN_REFUSALS;
  return (
    refused.length > 0 &&
    labelled(
      `${number(refused.length)} refused`,
      h("ul.refusals", refused.slice(0, SHOWN_REFUSALS).map(item)),
      others > 0 && muted(`and ${number(others)} more, whose pages say why`),
    )
  );
}

// Runs as a table.

import { h } from "../dom.js";
import { moment, number, workflowName } from "../format.js";
import { badge, muted, runLink, table, waitText } from "../parts.js";
import { address } from "./filters.js";

const COLUMNS = {
  Run: (run) => [runLink(run.id), h(".labels", labelLinks(run))],
  Workflow: (run) => workflowName(run.workflow),
  Status: (run) => badge(run.status, run.cancelling ? "cancelling" : run.status),
  Now: situation,
  Steps: (run) => number(run.step_count),
  Started: (run) => moment(run.created_at),
};

export const runTable = (runs) => h(".runs", table(COLUMNS, runs));

/** Each label leads to the runs that have it. */
export function labelLinks({ id, options }) {
  const labels = Object.entries(options?.labels ?? {}).map((pair) => pair.join("="));
  return labels.map((label) =>
    h("a.chip", { href: address({ label }), "data-key": `${id} ${label}` }, label),
  );
}

function situation({ error, waiting_for: [wait, ...more] }) {
  if (error) return h("span.clipped", `${error.type}: ${error.message}`);
  if (!wait) return null;
  const reason = wait.kind === "approval" && !wait.name && wait.detail && `: ${wait.detail}`;
  return h(
    "span.clipped",
    muted("waits for "),
    waitText(wait),
    reason,
    more.length > 0 && muted(", and more"),
  );
}

// The runs that need a person: how many there are, and their causes.

import { h } from "../dom.js";
import { count, number, workflowName } from "../format.js";
import { badge, card, link, muted, runLink, table } from "../parts.js";
import { bulkButton, RETRY } from "./bulk.js";
import { address, queryOf } from "./filters.js";

const SHOWN_GROUPS = 8;
const KINDS = {
  failed: { about: "ended with an error", filters: { status: "failed" } },
  halted: { about: "wait for a repair", filters: { status: "halted" } },
  stuck: { about: "no worker can serve", filters: { waiting_for: "worker" } },
};

export function tiles({ counts, capped }, filters) {
  const tile = ([kind, { about, filters: own }]) => {
    const to = address({ ...filters, ...own });
    return h(
      "a.card.tile",
      { href: to, "data-key": to, "data-status": counts[kind] ? kind : "none" },
      h("strong", number(counts[kind]), capped.includes(kind) && "+"),
      h("span", ` ${kind} `),
      muted(about),
    );
  };
  return h(".tiles", Object.entries(KINDS).map(tile));
}

/** `showAll` is given while only the largest groups are shown. */
export function causes({ groups }, filters, { onActed, showAll }) {
  if (!groups.length) return null;
  const filtersOf = ({ kind, workflow, cause }) => ({
    ...filters,
    ...KINDS[kind].filters,
    workflow,
    ...(kind !== "stuck" && { error: cause }),
  });
  const columns = {
    Cause: ({ kind, cause, message }) => [
      h("strong", kind === "stuck" && "No worker for ", cause),
      h("span.clipped.muted", message),
    ],
    Workflow: ({ workflow }) => workflowName(workflow),
    Status: ({ kind }) => badge(kind),
    Runs: (group) => link(address(filtersOf(group)), count(group.count, "run")),
    Newest: ({ example }) => runLink(example),
    Action: (group) =>
      group.kind !== "stuck" &&
      bulkButton(
        RETRY,
        `the ${group.kind} runs of ${group.workflow} with ${group.cause}`,
        queryOf(filtersOf(group)),
        onActed,
      ),
  };
  const shown = showAll ? groups.slice(0, SHOWN_GROUPS) : groups;
  const more = h("button.quiet", { onclick: showAll }, `Show all ${groups.length} causes`);
  return h(
    ".causes",
    card("By cause", table(columns, shown), shown.length < groups.length && h(".pager", more)),
  );
}

import * as api from "../api.js";
import { h, show } from "../dom.js";
import { moment, number, workflowName } from "../format.js";
import {
  badge,
  card,
  empty,
  field,
  heading,
  href,
  link,
  muted,
  runLink,
  select,
  table,
  waitText,
} from "../parts.js";
import { startButton } from "../start.js";

const PAGE = 50;
const STATUSES = ["pending", "running", "waiting", "halted", "completed", "failed", "cancelled"];
const WAITS = [
  "approval",
  "signal",
  "request",
  "timer",
  "retry",
  "child",
  "entity",
  "lock",
  "queue",
  "worker",
];

const COLUMNS = {
  Run: (run) => runLink(run.id),
  Workflow: (run) => workflowName(run.workflow),
  Status: (run) => badge(run.status, run.cancelling ? "cancelling" : run.status),
  Now: situation,
  Steps: (run) => number(run.step_count),
  Started: (run) => moment(run.created_at),
};

export function runs({ live, query }) {
  const { after, ...filters } = query;
  const builtIn = h("input", { type: "checkbox", onchange: () => update() });
  const list = h(".stack");
  let cursor = after;
  const update = live.every(2000, async () => {
    const asked = address({ ...filters, after: cursor });
    const [stuck, page] = await Promise.all([
      cursor ? [] : stuckRuns(filters),
      api.runs({ ...filters, after: cursor, limit: PAGE }),
    ]);
    if (asked !== address({ ...filters, after: cursor })) return; // the filters have changed
    show(list, { stuck, page, filters, cursor, all: builtIn.checked }, draw);
  });
  const filter = (name) => (chosen) => {
    if (chosen) filters[name] = chosen;
    else delete filters[name];
    cursor = undefined;
    history.replaceState(history.state, "", address(filters));
    update();
  };
  const choice = (name, all) =>
    select([["", "any"], ...all.map((each) => [each, each])], filters[name], filter(name));
  const onchange = (event) => filter("workflow")(event.target.value.trim());
  const id = h("input", { required: true });
  const open = (event) => {
    event.preventDefault();
    location.hash = href("runs", id.value.trim());
  };
  return [
    heading("Runs", "Those that need a person come first, then the newest.", startButton()),
    h(
      ".filters",
      field("Status", choice("status", STATUSES)),
      field("Waiting for", choice("waiting_for", WAITS)),
      field("Workflow", h("input", { value: filters.workflow, placeholder: "any", onchange })),
      h("label.check", builtIn, "Include built-in runs"),
      h("form", { onsubmit: open }, field("Run id", id), h("button.plain", "Open")),
    ),
    list,
  ];
}

const address = (query) => `#/runs?${new URLSearchParams(query)}`;

/**
 * Asks for each kind of stuck run separately, since one may be too old for the first page of all
 * runs.
 */
async function stuckRuns(filters) {
  const kinds = [
    { status: "halted" },
    { status: "waiting", waiting_for: "worker" },
    { waiting_for: "approval" },
  ];
  const allowed = kinds.filter((kind) =>
    Object.entries(kind).every(([name, wanted]) => (filters[name] ?? wanted) === wanted),
  );
  const found = await Promise.all(
    allowed.map((kind) => api.runs({ ...filters, ...kind, limit: PAGE })),
  );
  return [...new Map(found.flatMap((page) => page.runs).map((run) => [run.id, run])).values()];
}

function draw({ stuck, page, filters, cursor, all }) {
  const shown = new Set(stuck.map((run) => run.id));
  const isWanted = (run) => all || filters.workflow || !run.workflow.startsWith("#");
  const others = page.runs.filter((run) => isWanted(run) && !shown.has(run.id));
  const none =
    Object.keys(filters).length || cursor || page.runs.length
      ? "No run here matches."
      : "There are no runs yet.";
  return [
    stuck.length > 0 && h(".stuck", card("Need attention", runTable(stuck))),
    others.length > 0 && card(cursor ? "Older" : "Newest", runTable(others)),
    !stuck.length && !others.length && empty(none),
    h(
      ".actions",
      cursor && link(address(filters), "Newest runs"),
      page.next && link(address({ ...filters, after: page.next }), "Older runs"),
    ),
  ];
}

const runTable = (found) => h(".runs", table(COLUMNS, found));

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

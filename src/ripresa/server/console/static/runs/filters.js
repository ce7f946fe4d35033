// The search box and the filters of the list of runs, and the query that they stand for.

import { h, show } from "../dom.js";
import { button, field, select } from "../parts.js";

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
const PERIODS = new Map([
  ["hour", 3600],
  ["day", 86_400],
  ["week", 604_800],
]);
// These are set by links, and have no control of their own.
const LINKED = ["error", "label"];

export const address = (filters) => `#/runs?${new URLSearchParams(filters)}`;

/** The filters in words, for a dialog that hides their controls. */
export const filterText = ({ built_in, ...filters }) =>
  Object.entries(filters)
    .map(([name, chosen]) => `${name.replace("_", " ")} “${chosen}”`)
    .join(" and ");

/** The filters as the API takes them, without the search. */
export function queryOf({ status, waiting_for, workflow, error, label, within }) {
  const since = PERIODS.has(within) ? Date.now() / 1000 - PERIODS.get(within) : undefined;
  return {
    status: status && [status],
    label: label && [label],
    waiting_for,
    workflow,
    error,
    since,
  };
}

/** `onChange` gets all the filters, after any of them has changed or the search is sent again. */
export function filterBar(initial, onChange) {
  const filters = { ...initial };
  const linked = h(".actions");

  const setter = (name) => (chosen) => {
    if (chosen) filters[name] = chosen;
    else delete filters[name];
    showLinked();
    onChange({ ...filters });
  };
  const remover = (name) => button(`${name}: ${filters[name]} ✕`, () => setter(name)(), "chip");
  const showLinked = () =>
    show(
      linked,
      LINKED.filter((name) => filters[name]),
      (names) => names.map(remover),
    );
  const choice = (name, all, inWords = (each) => each) =>
    select([["", "any"], ...all.map((each) => [each, inWords(each)])], filters[name], setter(name));

  const search = h("input", {
    type: "search",
    value: filters.search,
    maxlength: 200,
    "aria-label": "Search",
    placeholder: "Part of an id, label=value, or a param",
    oninput: () => !search.value && filters.search && setter("search")(),
  });
  const onsubmit = (event) => {
    event.preventDefault();
    setter("search")(search.value.trim());
  };
  const workflow = h("input", {
    value: filters.workflow,
    placeholder: "any",
    onchange: () => setter("workflow")(workflow.value.trim()),
  });
  const builtIn = h("input", {
    type: "checkbox",
    checked: Boolean(filters.built_in),
    onchange: () => setter("built_in")(builtIn.checked && "true"),
  });
  showLinked();
  return [
    h("form.search", { role: "search", onsubmit }, search, h("button.plain", "Find")),
    h(
      ".filters",
      field("Status", choice("status", STATUSES)),
      field("Waiting for", choice("waiting_for", WAITS)),
      field(
        "Started",
        choice("within", [...PERIODS.keys()], (each) => `in the last ${each}`),
      ),
      field("Workflow", workflow),
      h("label.check", builtIn, "Include built-in runs"),
      linked,
    ),
  ];
}

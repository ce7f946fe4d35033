// The pieces that several pages are made of.

import { fill, h } from "./dom.js";
import { count, moment } from "./format.js";

const SHOWN_CHARS = 20_000;

export const badge = (status, text = status) => h("span.badge", { "data-status": status }, text);
export const empty = (...words) => h("p.empty", words);
export const muted = (...words) => h("span.muted", words);
export const code = (text) => h("code", text);
export const chips = (names, kind = "chip", sign = "") =>
  names.map((name) => h(`code.${kind}`, sign, name));
export const field = (label, control) => h("label.field", h("span", label), control);

export const href = (...parts) => `#/${parts.map(encodeURIComponent).join("/")}`;
export const link = (to, ...text) => h("a", { href: to, "data-key": to }, text);
export const runLink = (id) => link(href("runs", id), code(id));

export function button(label, onclick, kind = "plain") {
  return h(`button.${kind}`, { type: "button", onclick, "data-key": label }, label);
}

export function heading(title, about, ...actions) {
  document.title = `${title} · Ripresa`;
  return h(
    "header.heading",
    h("div", h("h1", title), about && h("p.muted", about)),
    h(".actions", actions),
  );
}

export function card(title, ...body) {
  return h("section.card", h("header", h("h2", title)), body);
}

/** `columns` maps each title to a function of an item. On a phone each row becomes a block. */
export function table(columns, items) {
  const cells = Object.entries(columns);
  const row = (item) =>
    h(
      "tr",
      cells.map(([title, cell]) => h("td", { "data-title": title }, cell(item))),
    );
  return h(
    "table",
    h(
      "thead",
      h(
        "tr",
        cells.map(([title]) => h("th", { scope: "col" }, title)),
      ),
    ),
    h("tbody", items.map(row)),
  );
}

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}

export function select(options, chosen, onchange) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  return h("select", { onchange: (event) => onchange?.(event.target.value) }, options.map(option));
}

/** A field for a name, which suggests these. A null stands for one that is not known. */
export function nameField(names) {
  const known = names.filter((name) => name !== null);
  const list = h(
    "datalist",
    { id: "names" },
    known.map((value) => h("option", { value })),
  );
  const input = h("input", { name: "name", value: known[0], list: list.id, required: true });
  return [field("Name", input), list];
}

export function longText(text) {
  const block = h("pre.text", { tabindex: 0 }, text.slice(0, SHOWN_CHARS));
  if (text.length > SHOWN_CHARS) {
    block.append(
      "…\n",
      button(`Show all ${count(text.length, "character")}`, () => fill(block, text)),
    );
  }
  return block;
}

export const value = (data) => longText(JSON.stringify(data ?? null, null, 2));
export const labelled = (title, ...body) => h(".labelled", h("h3", title), body);

export function decisionText({ approved, by, at, note }) {
  return [`${approved ? "Approved" : "Rejected"} by ${by}`, note && `: ${note}`, " · ", moment(at)];
}

/** What a run or an entity waits for, in words. */
export function waitText(wait) {
  const name = wait.name && code(wait.name);
  const due = wait.until && moment(wait.until);
  const deadline = due && [", times out ", due];
  const detail = wait.detail && muted(` (${wait.detail})`);
  switch (wait.kind) {
    case "timer":
      return ["a timer", detail, ", due ", due];
    case "worker":
      return name ? ["a worker that can run ", name, detail] : ["a worker", detail];
    case "repair":
      return ["repair, after ", name];
    case "approval":
      return ["approval", name && [" of ", name], deadline];
    case "child":
      return ["run ", runLink(wait.id), deadline];
    case "retry":
      return ["a retry of ", name, ", due ", due, detail];
    default:
      return [`${wait.kind} `, name, deadline, detail];
  }
}

/** Runs `action` with the form's controls off, and shows in `problem` why it failed. */
export async function attempt(controls, problem, action) {
  const focused = document.activeElement;
  controls.disabled = true;
  fill(problem);
  try {
    await action();
  } catch (error) {
    fill(problem, error.message);
    controls.disabled = false;
    focused.focus();
  }
}

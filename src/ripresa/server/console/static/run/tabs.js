// What stands beside the timeline. A tab is `{element, update}`, and only the open one is updated.

import * as api from "../api.js";
import { fill, h, show, showEach } from "../dom.js";
import { exact, moment, number, workflowName } from "../format.js";
import { badge, code, empty, labelled, muted, runLink, table, value } from "../parts.js";
import { Pager } from "./pager.js";

const LOG_LINES = 200;
const CHILDREN = 10;
const TASKS = 3;
const TASK_PHASES = 200;

export function tabs(byTitle, redraw) {
  const titles = Object.keys(byTitle);
  const panel = h("div", { role: "tabpanel" });
  const counts = Object.fromEntries(titles.map((title) => [title, h("span.count")]));
  let current;

  const onkeydown = ({ key }) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (!by) return;
    const index = (titles.indexOf(current) + by + titles.length) % titles.length;
    open(titles[index]);
    buttons[index].focus();
  };
  const buttons = titles.map((title) =>
    h(
      "button",
      { type: "button", role: "tab", onclick: () => open(title), onkeydown },
      title,
      counts[title],
    ),
  );

  function open(title) {
    current = panel.ariaLabel = title;
    buttons.forEach((each, index) => {
      each.ariaSelected = titles[index] === title;
      each.tabIndex = titles[index] === title ? 0 : -1;
    });
    fill(panel, byTitle[title].element);
    redraw();
  }

  open(titles[0]);
  return {
    element: h("section.card", h(".tabs", { role: "tablist" }, buttons), panel),
    open,
    update(summary, totals) {
      for (const [title, total] of Object.entries(totals))
        fill(counts[title], total > 0 && number(total));
      return byTitle[current].update(summary);
    },
  };
}

function pagedTab(size, redraw, read, draw, none) {
  const pager = new Pager(size, redraw);
  const body = h("div");
  return {
    element: h("div", body, pager.element),
    async update(summary) {
      const found = await read(pager.query, summary);
      show(body, found.items, (items) => (items.length ? draw(items) : empty(none)));
      pager.show(found);
    },
  };
}

export function logsTab({ id, redraw }) {
  const line = ({ at, text }) => h("div", muted(exact(at)), h("span", text));
  const draw = (lines) => h(".logs", lines.map(line));
  const read = (query) => api.logs(id, query).then((page) => ({ ...page, items: page.logs }));
  return pagedTab(LOG_LINES, redraw, read, draw, "The run has logged nothing.");
}

export function childrenTab({ redraw }) {
  const columns = {
    Run: (run) => runLink(run.id),
    Workflow: (run) => run.workflow && workflowName(run.workflow),
    Status: (run) => badge(run.status),
    Started: (run) => run.created_at && moment(run.created_at),
  };
  const read = async ({ offset, limit }, { children }) => {
    const start = offset < 0 ? Math.max(children.length + offset, 0) : offset;
    const child = (id) => api.run(id).catch(ifGone({ id, status: "not stored" }));
    const items = await Promise.all(children.slice(start, start + limit).map(child));
    return { items, offset: start, total: children.length };
  };
  return pagedTab(
    CHILDREN,
    redraw,
    read,
    (runs) => table(columns, runs),
    "The run has no children.",
  );
}

/** A child may have been pruned, or be about to start. */
const ifGone = (instead) => (error) => (error.status === 404 ? instead : Promise.reject(error));

/** What the models of the last few agents and reviews have streamed. Each is a run of its own. */
export function outputTab({ id }) {
  const body = h(".body");
  const none = h("div");

  async function tasksOf(op) {
    const { steps, numbers } = await api.steps(id, { op, offset: -TASKS });
    const task = async ({ run, input, status }, at) => {
      const text = run ? await said(run).catch(ifGone("")) : "";
      return { index: numbers[at], op, role: input?.role, status, text };
    };
    return (await Promise.all(steps.map(task))).filter((each) => each.text);
  }

  const draw = ({ index, op, role, status, text }) =>
    labelled([`Step ${number(index)}: ${op} `, code(role), " ", badge(status)], h("p.said", text));
  return {
    element: h("div", body, none),
    async update() {
      const tasks = (await Promise.all(["agent", "review"].map(tasksOf))).flat();
      showEach(
        body,
        tasks.sort((a, b) => a.index - b.index),
        draw,
      );
      show(none, tasks.length, (total) => !total && empty("No model has spoken in this run."));
    },
  };
}

async function said(run) {
  const { steps } = await api.steps(run, { offset: -TASK_PHASES, limit: TASK_PHASES });
  const reply = ({ attempts }) =>
    attempts
      .at(-1)
      ?.progress.map((chunk) => chunk?.text ?? "")
      .join("");
  return steps.map(reply).filter(Boolean).join("\n\n");
}

export function inputTab() {
  const body = h(".body");
  const signal = ({ name, payload, at }) =>
    labelled(["Unread signal ", code(name), ", sent ", moment(at)], value(payload));
  const draw = ([params, signals]) => [labelled("Params", value(params)), signals.map(signal)];
  return {
    element: body,
    update: ({ params, unread_signals }) => show(body, [params, unread_signals], draw),
  };
}

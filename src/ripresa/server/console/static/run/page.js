// A run's page: its state, what it waits for, its program, and the tabs.

import * as api from "../api.js";
import { ApprovalList, approvalsOf } from "../approval.js";
import { fill, h, show } from "../dom.js";
import { duration, moment, workflowName } from "../format.js";
import { badge, card, code, facts, failure, runLink, value, waitText } from "../parts.js";
import { actions } from "./actions.js";
import { programView } from "./program.js";
import { stepsTab, TIERS } from "./steps.js";
import { childrenTab, inputTab, logsTab, outputTab, tabs } from "./tabs.js";

const PAUSE_MS = 500;

export function run({ live, path: [id] }) {
  const [title, about, state] = [h("div"), h("div"), h(".stack")];
  const [left, source] = [h(".graph"), h("div")];
  let program, drawnSource;

  const redraw = live.every(PAUSE_MS, async () => {
    const found = await api.summary(id);
    if (live.hasEnded) return;
    const { info, source: hash, places } = found;
    const { workflow, status, cancelling, error, result } = info;
    document.title = `${id} · ${status} · Ripresa`;
    split.hidden = false;
    show(title, { id, workflow, status, cancelling }, titleOf);
    buttons.update(info);
    show(about, summaryOf(info), summary);
    show(state, { status, error, result }, outcome);
    await approvals.show(approvalsOf(info));
    if (hash !== drawnSource) await drawProgram(hash);
    program?.showProgress(places);
    await panel.update(found, {
      Steps: found.steps,
      Logs: found.logs,
      Children: found.children.length,
    });
  });

  async function drawProgram(hash) {
    program = hash ? programView(await api.runProgram(id), showStepsOf) : undefined;
    fill(left, program?.topology);
    fill(source, program?.source);
    drawnSource = hash;
  }

  function showStepsOf({ query }) {
    steps.only(query);
    if (query) panel.open("Steps");
  }

  const buttons = actions(redraw);
  const approvals = new ApprovalList(redraw);
  const shared = { id, redraw, reveal: (file, line) => program?.reveal(file, line) };
  const steps = stepsTab(shared);
  const panel = tabs(
    {
      Steps: steps,
      Logs: logsTab(shared),
      "Model output": outputTab(shared),
      Children: childrenTab(shared),
      Input: inputTab(),
    },
    redraw,
  );
  const split = h(".split", { hidden: true }, left, h(".stack", source, panel.element));
  return [h("header.heading", title, buttons.element), about, state, approvals.element, split];
}

function titleOf({ id, workflow, status, cancelling }) {
  const state = h("span", { role: "status" }, badge(status, cancelling ? "cancelling" : status));
  return [h("h1", workflowName(workflow), " ", state), h("p.muted", code(id))];
}

/** A run's info without the fields that change at every step, so that it is redrawn less often. */
function summaryOf({ updated_at, step_count, ...info }) {
  const isOver = ["completed", "failed", "cancelled"].includes(info.status);
  return { ...info, took: isOver && duration(updated_at - info.created_at) };
}

function summary({
  created_at,
  took,
  tier,
  phase,
  custom_status,
  parent,
  generation,
  waiting_for,
}) {
  const [first, ...others] = waiting_for.map(waitText);
  const more =
    others.length > 0 &&
    h(
      "details",
      h("summary", "and more"),
      others.map((wait) => h("p", wait)),
    );
  return facts({
    Started: moment(created_at),
    Took: took,
    Tier: h("span", { title: TIERS[tier] }, TIERS[tier].split(" ")[0]),
    Phase: phase,
    Status: custom_status !== null && h("code.clipped", JSON.stringify(custom_status)),
    Parent: parent && runLink(parent),
    Generation: generation,
    "Waits for": first && [first, more],
  });
}

function outcome({ status, error, result }) {
  if (status === "completed") return card("Result", h(".body.result", value(result)));
  return (
    error &&
    card(status === "halted" ? "Halted until it is repaired" : "Error", h(".body", failure(error)))
  );
}

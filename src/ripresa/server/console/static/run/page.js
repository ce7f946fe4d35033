// A run's page: its state, what it waits for, its program, and the tabs.

import * as api from "../api.js";
import { ApprovalList } from "../approval-list.js";
import { fill, h, show } from "../dom.js";
import { failure, placeOf } from "../failure.js";
import { count, duration, moment, number, workflowName } from "../format.js";
import { badge, button, card, chips, code, facts, runLink, value, waitText } from "../parts.js";
import { labelLinks } from "../runs/table.js";
import { actions } from "./actions.js";
import { askToFork } from "./fork.js";
import { programView } from "./program.js";
import { stepsTab, TIERS } from "./steps.js";
import { childrenTab, inputTab, logsTab, outputTab, tabs } from "./tabs.js";
import { usageTab } from "./usage.js";
import { versionOf, versionText } from "./version.js";

const PAUSE_MS = 500;

export function run({ live, path: [id] }) {
  const [title, about, state] = [h("div"), h("div"), h(".stack")];
  const [unread, left, source] = [h("div"), h(".graph"), h("div")];
  let shownRun, program, sites, version, drawnSource;

  const redraw = live.every(PAUSE_MS, async () => {
    const found = await api.summary(id);
    if (live.hasEnded) return;
    const { info, source: hash, places } = found;
    const { workflow, status, cancelling, error, result } = info;
    shownRun = info;
    document.title = `${id} · ${status} · Ripresa`;
    show(title, { id, workflow, status, cancelling }, titleOf);
    if (hash !== drawnSource) await drawProgram(info, hash);
    split.hidden = false;
    show(about, { ...summaryOf(info), version, origin: found.forked_from }, summary);
    show(state, { status, error, result }, (ended) => outcome(ended, shared.reveal));
    const signals = found.unread_signals.map(({ name }) => name);
    show(unread, { signals, isOver: isOver(info) }, (all) => unreadNotice(all, showInput));
    program?.showProgress(places);
    program?.markError((error && placeOf(error.place)) || undefined);
    await buttons.update(info, sites);
    await approvals.show(found.approvals.map((wait) => ({ run: id, workflow, wait })));
    await panel.update(found, {
      Steps: found.steps,
      Logs: found.logs,
      Children: found.children.length,
    });
  });

  async function drawProgram(info, hash) {
    const loading = hash ? [api.runProgram(id), versionOf(info, hash)] : [];
    const [stored, published] = await Promise.all(loading);
    program = stored && programView(stored, showStepsOf);
    sites = stored?.sites;
    version = published;
    fill(left, program?.topology);
    fill(source, program?.source);
    drawnSource = hash;
  }

  function showStepsOf({ query }) {
    steps.only(query);
    if (query) panel.open("Steps");
  }

  function showInput() {
    panel.open("Input");
    panel.element.scrollIntoView({ block: "nearest" });
  }

  const buttons = actions(redraw);
  const approvals = new ApprovalList(redraw);
  const shared = { id, redraw, reveal: (file, line) => program?.reveal(file, line) };
  const steps = stepsTab({
    ...shared,
    mayFork: buttons.mayFork,
    fork: (step) => askToFork(shownRun, step, version),
  });
  const panel = tabs(
    {
      Steps: steps,
      Logs: logsTab(shared),
      "Model output": outputTab(shared),
      Children: childrenTab(shared),
      Input: inputTab(),
      Usage: usageTab(shared),
    },
    redraw,
  );
  const split = h(".split", { hidden: true }, left, h(".stack", source, panel.element));
  const head = h("header.heading", title, buttons.element);
  return [head, about, unread, state, buttons.note, approvals.element, split];
}

const isOver = ({ status }) => ["completed", "failed", "cancelled"].includes(status);

function unreadNotice({ signals, isOver }, showThem) {
  const several = count(signals.length, "signal");
  const words = isOver
    ? `The run ended with ${several} unread: `
    : `The run has not read ${several}: `;
  const names = chips([...new Set(signals)].slice(0, 10));
  return signals.length > 0 && h("p.notice", words, names, " ", button("Show", showThem, "link"));
}

function titleOf({ id, workflow, status, cancelling }) {
  const state = h("span", { role: "status" }, badge(status, cancelling ? "cancelling" : status));
  return [h("h1", workflowName(workflow), " ", state), h("p.muted", code(id))];
}

/** A run's info without the fields that change at every step, so that it is redrawn less often. */
function summaryOf({ updated_at, step_count, ...info }) {
  return { ...info, took: isOver(info) && duration(updated_at - info.created_at) };
}

function summary({
  id,
  created_at,
  took,
  tier,
  phase,
  custom_status,
  parent,
  generation,
  waiting_for,
  version,
  options,
  origin,
}) {
  const labels = labelLinks({ id, options });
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
    Version: version && versionText(version),
    "Started by": options?.owner,
    Labels: labels.length && labels,
    Tier: h("span", { title: TIERS[tier] }, TIERS[tier].split(" ")[0]),
    Phase: phase,
    Status: custom_status !== null && h("code.clipped", JSON.stringify(custom_status)),
    Parent: parent && runLink(parent),
    "Forked from": origin && [runLink(origin.run), `, step ${number(origin.step)}`],
    Generation: generation,
    "Waits for": first && [first, more],
  });
}

function outcome({ status, error, result }, reveal) {
  if (status === "completed") return card("Result", h(".body.result", value(result)));
  return (
    error &&
    card(
      status === "halted" ? "Halted until it is repaired" : "Error",
      h(".body", failure(error, reveal)),
    )
  );
}

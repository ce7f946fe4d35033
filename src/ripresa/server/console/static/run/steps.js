// The timeline: a window of steps, each of which opens to its arguments, result and attempts.

import * as api from "../api.js";
import { fill, h, show, showEach } from "../dom.js";
import { failure, placeLink, traceback } from "../failure.js";
import { count, duration, exact, number } from "../format.js";
import {
  badge,
  button,
  code,
  decisionText,
  empty,
  facts,
  labelled,
  muted,
  runLink,
  select,
  value,
} from "../parts.js";
import { Pager } from "./pager.js";

const PAGE = 50;
const PREVIEW_CHARS = 160;
const SHOWN_ATTEMPTS = 20;
const STATUSES = ["queued", "running", "waiting", "completed", "failed", "abandoned"];

export const TIERS = {
  replay: "replay (goes on from its journal)",
  checkpoint: "checkpoint (goes on from its saved state)",
  none: "transient (fails after a crash)",
};

export function stepsTab({ id, redraw, reveal, mayFork, fork }) {
  const pager = new Pager(PAGE, redraw);
  const rows = h(".steps");
  const none = h("div");
  const chosen = h("span");
  const opened = new Set();
  let site, shownStart;

  function refilter() {
    pager.start = undefined;
    redraw();
  }

  /** Narrows the timeline to the steps of one node; with no query, shows all again. */
  function only(query) {
    site = query;
    fill(chosen, site && button(`Only ${site.op} at ${site.place} ✕`, () => only(), "chip"));
    refilter();
  }

  const status = select(
    [["", "any status"], ...STATUSES.map((each) => [each, each])],
    "",
    refilter,
  );
  status.ariaLabel = "Status of steps";
  const onchange = ({ target }) => {
    if (!target.value || !target.validity.valid) return;
    status.value = "";
    only();
    pager.start = target.valueAsNumber;
  };
  const jump = h("input", {
    type: "number",
    min: 0,
    placeholder: "Go to step",
    "aria-label": "Go to step",
    onchange,
  });

  function row({ index, step, tier }) {
    const detail = h(".detail");
    const offer = () =>
      mayFork() &&
      !step.retried &&
      h(
        ".actions",
        button("Fork from here", () => fork({ index, key: step.key })),
      );
    const draw = () => detail.hasChildNodes() || fill(detail, details(step, tier, reveal), offer());
    const ontoggle = () => (element.open ? opened.add(index) && draw() : opened.delete(index));
    const element = h(
      "details.step",
      { open: opened.has(index), ontoggle, "data-item": index },
      summary(index, step),
      detail,
    );
    if (element.open) draw();
    return element;
  }

  return {
    element: h("div", h(".tools", status, jump, chosen), rows, none, pager.element),
    only,
    async update({ info: { tier } }) {
      const found = await api.steps(id, { ...site, status: status.value, ...pager.query });
      const wasAtEnd = rows.scrollTop + rows.clientHeight >= rows.scrollHeight - 2;
      showEach(
        rows,
        found.steps.map((step, at) => ({ index: found.numbers[at], step, tier })),
        row,
      );
      if (pager.start === undefined && wasAtEnd && !opened.size) rows.scrollTop = rows.scrollHeight;
      else if (pager.start !== undefined && pager.start !== shownStart) rows.scrollTop = 0;
      shownStart = pager.start;
      const nothing = site || status.value ? "No step matches." : "No steps yet.";
      show(none, !found.total && nothing, (words) => words && empty(words));
      pager.show(found);
    },
  };
}

const preview = (data) => (data == null ? "" : JSON.stringify(data).slice(0, PREVIEW_CHARS));

/**
 * A step in one line: its arguments without the target, which its name has, and then its outcome.
 */
function gist({ op, target, input, result, error, attempts }) {
  const rest = Object.entries(input ?? {}).filter(([, each]) => each !== target);
  const given = op === "call" ? input?.args : rest.length ? Object.fromEntries(rest) : null;
  const failed = error ?? attempts.at(-1)?.error;
  const outcome = failed
    ? `${failed.type}: ${failed.message}`.slice(0, PREVIEW_CHARS)
    : preview(result);
  return [preview(given), outcome && ` → ${outcome}`];
}

function summary(index, step) {
  const notes = [
    step.attempts.length > 1 && count(step.attempts.length, "attempt"),
    step.copied && "copied",
    step.decision && `decided ${exact(step.decision.at)}`,
  ];
  const name =
    step.op === "call" || !step.target
      ? h("strong", step.target || step.op)
      : [step.op, " ", h("strong", step.target)];
  return h(
    "summary",
    { "data-key": `step ${index}` },
    h("span.number", number(index)),
    h("span.name", name, " ", muted(notes.filter(Boolean).join(", "))),
    badge(step.retried ? "retried" : step.status),
    h("span.took", step.ended_at ? duration(step.ended_at - step.requested_at) : ""),
    h("code.gist", gist(step)),
  );
}

function details(step, tier, reveal) {
  const { decision, attempts } = step;
  return [
    facts({
      Line: step.place && placeLink(step.place, reveal),
      Requested: exact(step.requested_at),
      Ended: step.ended_at && exact(step.ended_at),
      Tier: TIERS[tier],
      Run: step.run && runLink(step.run),
      Key: code(step.key),
      Decision: decision && decisionText(decision),
    }),
    labelled("Arguments", value(step.input)),
    step.status === "completed" && labelled("Result", value(step.result)),
    step.error && labelled("Error", failure(step.error, reveal)),
    attempts.length > 0 &&
      labelled(
        count(attempts.length, "attempt"),
        h(
          "ul",
          attempts.slice(-SHOWN_ATTEMPTS).map((each) => attemptLine(each, step.error)),
        ),
      ),
  ];
}

function attemptLine(attempt, shownAbove) {
  const { number, outcome, started_at, ended_at, error, progress, last_progress } = attempt;
  return h(
    "li",
    `${number}. `,
    badge(outcome, outcome === "cut" ? "cut off" : outcome),
    muted(` ${exact(started_at)}`, ended_at && `, ${duration(ended_at - started_at)}`),
    error && ` ${error.type}: ${error.message}`,
    error && error.traceback !== shownAbove?.traceback && traceback(error),
    progress.length > 0 ? value(progress) : last_progress !== null && value(last_progress),
  );
}

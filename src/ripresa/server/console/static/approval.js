// One open approval: what is asked, the commit that it is about, and the two answers.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { moment, workflowName } from "./format.js";
import { attempt, badge, button, code, labelled, muted, runLink, value } from "./parts.js";

/** The open approvals of a run, as `approvalCard` takes them. */
export function approvalsOf(run) {
  const waits = run.waiting_for.filter((wait) => wait.kind === "approval");
  return waits.map(({ id, until }) => ({ id, until, run: run.id, workflow: run.workflow }));
}

/** The answers appear only once all that they are about has loaded. */
export function approvalCard({ id, until, run, workflow }, onAnswer) {
  const body = h(".body", muted("Loading…"));
  const load = async () => {
    try {
      const { approval, step, change, change_error } = await api.approval(run, id);
      const when = [step.place && [code(step.place), " · "], "asked ", moment(step.requested_at)];
      fill(
        body,
        subject(step),
        h("p.muted", when, until && [" · times out ", moment(until)]),
        change && changeView(change, approval.commit),
        change_error && h("p.problem", `The commit cannot be shown: ${change_error}`),
        api.may("approve")
          ? answers(run, id, onAnswer)
          : muted("Deciding needs a token with the approve scope."),
      );
    } catch (error) {
      fill(body, h("p.problem", error.message), h(".actions", button("Try again", load)));
    }
  };
  load();
  const title = h("h2", badge("waiting", "approval"), " ", workflowName(workflow));
  return h("section.card.approval", h("header", title, runLink(run)), body);
}

function subject({ op, target, input }) {
  if (op === "wait_approval")
    return h("p.reason", input.reason || muted("The program gave no reason."));
  return [h("p.reason", "Policy asks before this call of ", code(target)), value(input.args)];
}

function answers(run, id, onAnswer) {
  const note = h("input", { "aria-label": "Note", placeholder: "Note (optional)" });
  const problem = h("p.problem", { role: "alert" });
  const answer = (verb) => (click) => {
    // The second half of a double click may land on the approval that has just moved up.
    if (click.detail > 1) return;
    attempt(controls, problem, async () => {
      await api.answer(run, verb, { approval: id, note: note.value });
      onAnswer();
    });
  };
  const controls = h(
    "fieldset.answers",
    note,
    button("Reject", answer("reject"), "danger"),
    button("Approve", answer("approve"), "primary"),
  );
  return [controls, problem];
}

/** `landing` is given only where the host itself asks, and not the program. */
function changeView({ repo, sha, diff, truncated, reviews }, landing) {
  const lead = landing ? "Approving lands " : "The program's reason names the commit ";
  return [
    h("p", lead, code(sha.slice(0, 12)), " of ", code(repo), "."),
    labelled(
      "Findings",
      reviews.length ? reviews.map(review) : muted("This commit has no review."),
    ),
    labelled(
      "Diff",
      truncated && h("p.problem", "This is only the start of the diff. Read the rest in git."),
      diff
        ? h("pre.text.diff", { tabindex: 0 }, diffLines(diff))
        : muted("The base has all of it already."),
    ),
  ];
}

function review({ approved, role, findings }) {
  const finding = ({ severity, file, line, message }) =>
    h("li", badge(severity), " ", file && code(line ? `${file}:${line}` : file), " ", message);
  const verdict = approved ? badge("completed", "approved") : badge("failed", "not approved");
  return h(
    ".review",
    h("p", verdict, ` by ${role ?? "the built-in rules"}`),
    h("ul", findings.map(finding)),
  );
}

function diffLines(diff) {
  let isInHunk = false;
  return diff
    .replace(/\n$/, "")
    .split("\n")
    .map((line) => {
      if (line.startsWith("diff ")) isInHunk = false;
      if (line.startsWith("@@")) isInHunk = true;
      const kind = isInHunk
        ? ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same")
        : "file";
      return h(`span.${kind}`, line);
    });
}

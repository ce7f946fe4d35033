// An approval as a card: what is asked, the two answers, and then how it ended.

import * as api from "./api.js";
import { changeView } from "./change.js";
import { fill, h } from "./dom.js";
import { moment, workflowName } from "./format.js";
import { guard } from "./guard.js";
import {
  attempt,
  badge,
  button,
  code,
  decisionText,
  labelled,
  muted,
  runLink,
  value,
} from "./parts.js";

export class ApprovalCard {
  isOpen = true;
  #state = h("span", badge("waiting", "approval"));
  #subject = h(".stack", muted("Loading…"));
  #deadline = h("span");
  #foot = h(".stack");
  #approval;
  #detail;
  #onAnswer;
  #onClose;

  constructor({ run, workflow, wait: { id, until } }, { onAnswer, onClose }) {
    this.#approval = { run, id, until };
    this.#onAnswer = onAnswer;
    this.#onClose = onClose;
    const title = h("h2", this.#state, " ", workflowName(workflow));
    this.element = h(
      "section.card.approval",
      h("header", title, runLink(run)),
      h(".body", this.#subject, this.#foot),
    );
    this.#load();
  }

  /**
   * Loads the details. The buttons appear only then, so nobody approves what they have not seen.
   */
  async #load() {
    const { run, id, until } = this.#approval;
    fill(this.#foot);
    try {
      this.#detail = await api.approval(run, id);
    } catch (error) {
      fill(this.#subject);
      if (error.status === 404) return this.#close();
      const again = button("Try again", () => this.#load());
      return fill(this.#foot, h("p.problem", error.message), h(".actions", again));
    }
    const { approval, step, change, change_error, params, rejections } = this.#detail;
    const when = [step.place && [code(step.place), " · "], "asked ", moment(step.requested_at)];
    fill(
      this.#subject,
      subject(step),
      h("p.muted", when, fill(this.#deadline, until && [" · times out ", moment(until)])),
      rejections.map(rejection),
      hasAny(params) && labelled("The run's params", value(params)),
      change && changeView(change, approval.commit),
      change_error && h("p.problem", `The commit cannot be shown: ${change_error}`),
    );
    fill(
      this.#foot,
      api.may("approve")
        ? this.#answers()
        : muted("Deciding needs a token with the approve scope."),
    );
  }

  #answers() {
    const { run, id } = this.#approval;
    const note = h("input", { "aria-label": "Note", placeholder: "Note (optional)" });
    const problem = h("p.problem", { role: "alert" });
    const answer = (verb) => () =>
      attempt(controls, problem, async () => {
        const given = { approval: id, note: note.value };
        const { by } = await api.answer(run, verb, given).finally(this.#onAnswer);
        const at = Date.now() / 1000;
        this.#close({ decision: { approved: verb === "approve", by, note: given.note, at } });
        // Turning the controls off dropped the focus. The keyboard goes on from this card.
        if (document.activeElement === document.body) this.#focusOutcome();
      });
    const controls = h(
      "fieldset.answers",
      note,
      guard(button("Reject", answer("reject"), "danger")),
      guard(button("Approve", answer("approve"), "primary")),
    );
    return [controls, problem];
  }

  async lookForOutcome() {
    if (!this.#detail) return;
    const { step: asked, step_number: offset } = this.#detail;
    const { steps } = await api
      .steps(this.#approval.run, { offset, limit: 1 })
      .catch((error) => (error.status === 404 ? { steps: [] } : Promise.reject(error)));
    const [step] = steps;
    // A later generation of the run, or a new run with its id, numbers its steps from 0 again.
    if (Number(step?.requested_at) !== Number(asked.requested_at)) this.#close();
    else if (step.decision || step.ended_at) this.#close(step);
  }

  /** Shows how the approval ended. Without `step`, it can say only that it is over. */
  #close(step) {
    // The reply to the person's own decision may arrive after the card has closed. It is still
    // shown, since it says who decided.
    if (!this.isOpen && !step?.decision) return;
    this.isOpen = false;
    const hadFocus = this.#foot.contains(document.activeElement);
    const [status, word, sentence] = outcomeOf(step);
    this.element.classList.add("decided");
    fill(this.#state, badge(status, word));
    fill(this.#deadline);
    fill(this.#foot, h("p.outcome", { tabindex: -1, "data-status": status }, sentence));
    if (hadFocus) this.#focusOutcome();
    this.#onClose();
  }

  #focusOutcome() {
    this.#foot.firstChild.focus({ preventScroll: true });
  }
}

const hasAny = (params) => !["null", "{}"].includes(JSON.stringify(params));

function rejection({ op, target, input, decision }) {
  const asked = op === "wait_approval" ? input.reason : `the call of ${target}`;
  const earlier = h("span.clipped", "Earlier in this run", asked && `: ${asked}`);
  return h("p.notice", earlier, decisionText(decision));
}

function subject({ op, target, input }) {
  if (op === "wait_approval")
    return h("p.reason", input.reason || muted("The program gave no reason."));
  return [h("p.reason", "Policy asks before this call of ", code(target)), value(input.args)];
}

/** The status that gives its colour, a word for the badge, and a sentence. */
function outcomeOf(step) {
  if (!step) return ["abandoned", "closed", "This approval is no longer open."];
  const { decision, error } = step;
  if (decision) {
    return decision.approved
      ? ["completed", "approved", decisionText(decision)]
      : ["failed", "rejected", decisionText(decision)];
  }
  return error?.type === "TimeoutError"
    ? ["abandoned", "timed out", "It timed out with no decision."]
    : ["abandoned", "withdrawn", "The run stopped waiting for a decision."];
}

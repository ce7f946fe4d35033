import * as api from "../api.js";
import { ApprovalList, approvalsOf } from "../approval.js";
import { h, show } from "../dom.js";
import { empty, heading, href, link } from "../parts.js";

const PAGE = 20;

export function approvals({ live, query: { after } }) {
  const foot = h("div");
  const update = live.every(2000, async () => {
    const { runs: found, next } = await api.runs({ waiting_for: "approval", after, limit: PAGE });
    await cards.show(found.flatMap(approvalsOf).reverse());
    const older = next && new URLSearchParams({ after: next }).toString();
    show(foot, [found.length, older], () => [
      !found.length &&
        empty(after ? "There are no older approvals." : "Nothing waits for a decision."),
      older && link(`${href("approvals")}?${older}`, "Older approvals"),
    ]);
  });
  const cards = new ApprovalList(update);
  return [
    heading("Approvals", "A decision is recorded under the name of your token."),
    cards.element,
    foot,
  ];
}

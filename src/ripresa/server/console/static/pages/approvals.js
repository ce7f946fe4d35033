import * as api from "../api.js";
import { ApprovalList } from "../approval-list.js";
import { h, show } from "../dom.js";
import { empty, heading } from "../parts.js";

export function approvals({ live }) {
  const none = h("div");
  const update = live.every(2000, async () => {
    const limit = Math.min(cards.room, api.LARGEST_PAGE);
    const { approvals, next } = await api.approvals({ order: "oldest", limit });
    await cards.show(approvals, Boolean(next));
    show(none, approvals.length, (total) => !total && empty("Nothing waits for a decision."));
  });
  const cards = new ApprovalList(update);
  return [
    heading(
      "Approvals",
      "The oldest run comes first. A decision is recorded under your token's name.",
    ),
    cards.element,
    none,
  ];
}

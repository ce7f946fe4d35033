import * as api from "../api.js";
import { approvalCard, approvalsOf } from "../approval.js";
import { h, show, showEach } from "../dom.js";
import { empty, heading, href, link } from "../parts.js";

const PAGE = 20;

/** A new approval goes last, so that it never slides under a pointer that aims at another. */
function orderOfArrival() {
  const ranks = new Map();
  const keyOf = ({ run, id }) => `${run} ${id}`;
  return (open) => {
    for (const key of open.map(keyOf)) ranks.set(key, ranks.get(key) ?? ranks.size);
    return open.sort((a, b) => ranks.get(keyOf(a)) - ranks.get(keyOf(b)));
  };
}

export function approvals({ live, query: { after } }) {
  const inOrder = orderOfArrival();
  const cards = h(".stack");
  const foot = h("div");
  const update = live.every(2000, async () => {
    const { runs: found, next } = await api.runs({ waiting_for: "approval", after, limit: PAGE });
    showEach(cards, inOrder(found.flatMap(approvalsOf).reverse()), (each) =>
      approvalCard(each, update),
    );
    const older = next && new URLSearchParams({ after: next }).toString();
    show(foot, [found.length, older], () => [
      !found.length &&
        empty(after ? "There are no older approvals." : "Nothing waits for a decision."),
      older && link(`${href("approvals")}?${older}`, "Older approvals"),
    ]);
  });
  return [
    heading("Approvals", "A decision is recorded under the name of your token."),
    cards,
    foot,
  ];
}

import * as api from "../api.js";
import { h, show } from "../dom.js";
import { moment } from "../format.js";
import { badge, card, code, empty, heading, href, link, muted, runLink, table } from "../parts.js";

const PHASES = { build: "merging", check: "checking", publish: "pushing" };

const COLUMNS = {
  Branch: ({ info, commit }) => link(href("runs", info.id), commit.branch),
  Commit: ({ commit }) => code(commit.sha.slice(0, 12)),
  Status: ({ info }) => badge(info.status, stage(info)),
  Outcome: ({ info }) => outcome(info),
  Run: ({ run }) => runLink(run),
  Joined: ({ info }) => moment(info.created_at),
};

function stage({ status, phase }) {
  if (status === "pending") return "in line";
  return (status === "running" && PHASES[phase]) || status;
}

function outcome({ error, result }) {
  if (error) return h("span.clipped", `${error.type}: ${error.message}`);
  if (!result) return null;
  return result.sha
    ? ["landed as ", code(result.sha.slice(0, 12))]
    : "sent back, as the rules now ask for more";
}

export function lanes({ live }) {
  const list = h(".stack");
  live.every(2000, async () => show(list, await api.lanes(), draw));
  return [
    heading(
      "Lanes",
      "Commits land on a base one at a time, in the order that they joined its lane.",
    ),
    list,
  ];
}

function draw(all) {
  if (!all.length) return empty("The app has no repo.");
  return all.map(({ repo, base, queue, recent }) => {
    const title = [
      `${repo} → ${base} `,
      muted(queue.length ? `${queue.length} in the lane` : "clear"),
    ];
    const landings = [...queue, ...recent];
    return card(
      title,
      landings.length ? table(COLUMNS, landings) : empty("No commit has joined this lane."),
    );
  });
}

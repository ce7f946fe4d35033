import * as api from "../api.js";
import { h, show } from "../dom.js";
import { count, moment } from "../format.js";
import { code, empty, heading, href, link, muted, runLink, table } from "../parts.js";

const COLUMNS = {
  Schedule: ({ name }) => h("strong", name),
  Workflow: ({ workflow }) => link(href("workflows", workflow.split("@")[0]), workflow),
  When: ({ cron, timezone }) => [code(cron), " ", muted(timezone)],
  Params: ({ params }) => h("code.clipped", JSON.stringify(params)),
  Next: ({ next_at }) => (next_at ? moment(next_at) : "never"),
  "Last run": ({ last_run, skipped, error }) => [
    last_run ? runLink(last_run) : muted("none yet"),
    skipped > 0 && muted(` · ${count(skipped, "tick")} skipped`),
    error && h("span.clipped.error", error),
  ],
};

export function schedules({ live }) {
  const list = h("div");
  const draw = (all) =>
    all.length
      ? h(".card", table(COLUMNS, all))
      : empty("There are no schedules. Use ", code("ripresa schedule"), ".");
  live.every(3000, async () => show(list, await api.schedules(), draw));
  return [heading("Schedules", "Workflows that start at each tick of a cron line."), list];
}

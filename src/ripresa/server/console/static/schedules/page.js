import * as api from "../api.js";
import { h, show } from "../dom.js";
import { count, moment } from "../format.js";
import { badge, code, empty, heading, href, link, muted, runLink, table } from "../parts.js";
import { actions } from "./actions.js";

const COLUMNS = {
  Schedule: ({ name, declared }) => [h("strong", name), declared && muted(" (in the app)")],
  Workflow: ({ workflow }) => link(href("workflows", workflow.split("@")[0]), workflow),
  When: ({ cron, timezone }) => [code(cron), " ", muted(timezone)],
  Params: ({ params }) => h("code.clipped", JSON.stringify(params)),
  Next: ({ paused, next_at, backfill }) => [
    paused ? badge("waiting", "paused") : next_at ? moment(next_at) : "never",
    backfill > 0 && h("p.muted", `${count(backfill, "tick")} to catch up on`),
  ],
  "Last run": ({ last_run, skipped, error }) => [
    last_run ? runLink(last_run) : muted("none yet"),
    skipped > 0 && muted(` · ${count(skipped, "tick")} skipped`),
    error && h("span.clipped.error", error),
  ],
};

export function schedules({ live }) {
  const list = h("div");
  const offered = (schedule) => actions(schedule, update);
  const columns = api.may("admin") ? { ...COLUMNS, Actions: offered } : COLUMNS;
  const draw = (all) =>
    all.length
      ? h(".card.schedules", table(columns, all))
      : empty("There are no schedules. Use ", code("ripresa schedule"), ".");
  const update = live.every(3000, async () => show(list, await api.schedules(), draw));
  return [heading("Schedules", "Workflows that start at each tick of a cron line."), list];
}

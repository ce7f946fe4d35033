import * as api from "../api.js";
import { h, show, showEach } from "../dom.js";
import { count, moment, number } from "../format.js";
import { card, chips, code, empty, facts, heading, muted } from "../parts.js";

export function workers({ live }) {
  const [notice, list] = [h("div"), h(".stack")];
  live.every(3000, async () => {
    const all = await api.workers();
    const apps = new Set(all.map((each) => each.app_version)).size;
    show(notice, apps, () => [
      apps === 0 && empty("No worker is live, so no run can go on."),
      apps > 1 && h("p.notice", `These workers have ${apps} different versions of the app.`),
    ]);
    showEach(list, all, worker);
  });
  return [
    heading("Workers", "The live processes that serve the store, oldest first."),
    notice,
    list,
  ];
}

function worker({ id, host, pid, started_at, version, app_version, only, offers, load }) {
  const offered = Object.entries(offers).map(([kind, names]) => [
    kind,
    names.length && chips(names),
  ]);
  return card(
    [host, muted(`pid ${pid} · `, code(id))],
    h(
      ".body",
      facts({
        Running: count(load.steps, "step"),
        Holding: count(load.instances, "instance"),
        "At most": `${number(load.max_tasks)} async steps, ${count(load.max_threads, "thread")}`,
        Started: moment(started_at),
        Ripresa: version,
        App: app_version && code(app_version),
        Only: only.length && chips(only),
      }),
      facts(Object.fromEntries(offered)),
    ),
  );
}

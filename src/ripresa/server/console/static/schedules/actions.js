// What the token may do to a schedule. Each action is confirmed in a dialog that names it.

import * as api from "../api.js";
import { ask } from "../dialog.js";
import { h } from "../dom.js";
import { timeZone } from "../format.js";
import { field, href } from "../parts.js";

/** A token with a policy may only pause, since the runs that it caused would not obey it. */
export function actions(schedule, onDone) {
  const offer = (label, open) => {
    const onclick = () => open(schedule, onDone);
    const key = `${schedule.name} ${open.name}`;
    return h("button.quiet", { type: "button", onclick, "data-key": key }, label);
  };
  const mayStart = !api.hasPolicy();
  return h(
    ".actions",
    (mayStart || !schedule.paused) && offer(schedule.paused ? "Resume" : "Pause", toggle),
    mayStart && [offer("Run now", trigger), offer("Catch up", catchUp)],
  );
}

function toggle({ name, paused }, onDone) {
  const [verb, effect] = paused
    ? ["Resume", "It goes on from its next tick."]
    : ["Pause", "Its ticks start nothing until it is resumed. Runs that it started go on."];
  ask({
    title: `${verb} ${name}?`,
    verb,
    body: h("p", effect),
    submit: () => api.changeSchedule(name, verb.toLowerCase()),
    onDone,
  });
}

function trigger({ name, workflow, last_run }) {
  // The request has no id. So that a repeat starts no second run, this looks for the first.
  async function submit() {
    const now = (await api.schedules()).find((each) => each.name === name);
    if (now && now.last_run !== last_run)
      throw new Error(`It has started the run ${now.last_run} since you opened this.`);
    return api.changeSchedule(name, "trigger");
  }

  ask({
    title: `Run ${name} now?`,
    verb: "Run now",
    body: h("p", `This starts ${workflow} with the schedule's params.`),
    submit,
    onDone: (schedule) => (location.hash = href("runs", schedule.last_run)),
  });
}

function catchUp({ name }, onDone) {
  const time = (name, required) => h("input", { type: "datetime-local", name, required });
  const seconds = (text) => (text ? new Date(text) / 1000 : null);
  ask({
    title: `Catch up on ${name}`,
    verb: "Catch up",
    body: [
      h("p", "Each past tick in this range that has no run gets one, and a failed one is retried."),
      field(`From (${timeZone})`, time("since", true)),
      field("Until (optional)", time("until")),
    ],
    submit: ({ since, until }) =>
      api.changeSchedule(name, "backfill", { since: seconds(since), until: seconds(until) }),
    onDone,
  });
}

// The dialog that starts a new run with the history before one step.

import * as api from "../api.js";
import { askOnce } from "../dialog.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import { code, field, href, select } from "../parts.js";

/** `version` is the run's, as `versionOf` gives it. */
export function askToFork({ id: run, options }, { index, key }, { workflow, version, latest }) {
  const choice = (label, name, options) =>
    field(label, Object.assign(select(options, ""), { name }));
  const mayChoose = api.may("admin") || options?.owner === api.identity();
  const newer = mayChoose && version < latest && `${workflow}@${latest}`;
  askOnce({
    name: `fork ${run} ${key}`,
    title: `Fork from step ${number(index)}?`,
    verb: "Fork",
    body: [
      h(
        "p",
        "A new run gets the history before ",
        code(key),
        ", and takes that step and the later ones again, with their effects. This run stays as it is.",
      ),
      newer &&
        choice("Program", "program", [
          ["", "the same"],
          [newer, `the latest, ${newer}`],
        ]),
      api.may("approve") &&
        choice("If an earlier step was approved", "keep", [
          ["", "refuse to fork"],
          ["yes", "count that approval for the fork too"],
        ]),
      field("Run id (optional)", h("input", { name: "id" })),
    ],
    read: ({ program, keep, id }) => ({
      run,
      chosenId: id.trim(),
      fork: { step: index, program: program || null, keep_approvals: Boolean(keep) },
    }),
    send: ({ chosenId, fork }, id) => api.fork(run, { ...fork, id: chosenId || id }),
    onDone: (fork) => (location.hash = href("runs", fork.id)),
  });
}

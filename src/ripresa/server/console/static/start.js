// The dialog that starts a run of a published workflow.

import * as api from "./api.js";
import { h } from "./dom.js";
import { parseTyped } from "./json.js";
import { ask, button, field, href } from "./parts.js";

export function startButton(workflow = "") {
  return api.may("run") && button("Start a run", () => askToStart(workflow), "primary");
}

function askToStart(workflow) {
  const names = h("datalist", { id: "workflow-names" });
  api
    .workflows()
    .then((all) => names.append(...all.map(({ name }) => h("option", { value: name }))));
  ask({
    title: "Start a run",
    verb: "Start",
    body: [
      field(
        "Workflow",
        h("input", { name: "workflow", value: workflow, list: names.id, required: true }),
      ),
      names,
      field(
        "Params, as JSON",
        h("textarea", { name: "params", rows: 5, spellcheck: "false" }, "{}"),
      ),
      field("Run id (optional)", h("input", { name: "id" })),
    ],
    async submit({ workflow, params, id }) {
      const run = await api.start(workflow.trim(), parseTyped(params, "Params"), id.trim() || null);
      location.hash = href("runs", run.id);
    },
  });
}

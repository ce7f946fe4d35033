// The dialog that starts a run of a published workflow.

import * as api from "./api.js";
import { askOnce } from "./dialog.js";
import { h } from "./dom.js";
import { parseTyped } from "./json.js";
import { paramsEditor } from "./params.js";
import { button, field, href } from "./parts.js";

export function startButton(workflow = "") {
  return api.may("run") && button("Start a run", () => askToStart(workflow), "primary");
}

function askToStart(workflow) {
  const names = h("datalist", { id: "workflow-names" });
  api
    .workflows()
    .then((all) => names.append(...all.map(({ name }) => h("option", { value: name }))))
    .catch(() => {}); // the names are only suggestions
  const params = paramsEditor();
  const chosen = h("input", { name: "workflow", value: workflow, list: names.id, required: true });
  let askedFor = "";

  async function loadSchema() {
    const name = chosen.value.trim();
    if (name === askedFor) return;
    askedFor = name;
    // Without a schema the params can still be given as JSON, and the server checks them anyway.
    const program = name && (await api.workflowProgram(name).catch(() => undefined));
    if (name === askedFor) params.useSchema(program?.views?.manifest.params);
  }

  const isKnown = () => [...names.options].some(({ value }) => value === chosen.value);
  chosen.addEventListener("input", () => isKnown() && loadSchema());
  chosen.addEventListener("change", loadSchema);
  askOnce({
    name: `start ${workflow}`,
    title: "Start a run",
    verb: "Start",
    body: [
      field("Workflow", chosen),
      names,
      params.element,
      field("Run id (optional)", h("input", { name: "id" })),
    ],
    read: ({ workflow, params, id }) => ({
      workflow: workflow.trim(),
      params: parseTyped(params, "Params"),
      chosenId: id.trim(),
    }),
    send: ({ workflow, params, chosenId }, id) => api.start(workflow, params, chosenId || id),
    onDone: (run) => (location.hash = href("runs", run.id)),
  });
  loadSchema();
}

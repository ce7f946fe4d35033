// The dialog that reads a run's variables through one of its program's queries.

import * as api from "../api.js";
import { tell } from "../dialog.js";
import { fill, h } from "../dom.js";
import { clock } from "../format.js";
import { parseTyped } from "../json.js";
import { attempt, field, labelled, nameField, value } from "../parts.js";

/** It stays open, so that the person can ask again. */
export function askToQuery({ id, queries }) {
  const [problem, answer] = [h("p.problem", { role: "alert" }), h(".answer", { role: "log" })];
  const args = h("textarea", { rows: 3, spellcheck: "false" }, "{}");
  const controls = h(
    "fieldset",
    nameField(queries),
    field("Arguments, as JSON", args),
    h(".actions", h("button.primary", "Ask")),
  );

  function onsubmit(event) {
    event.preventDefault();
    const name = new FormData(form).get("name");
    fill(answer);
    attempt(controls, problem, async () => {
      const found = await api.query(id, name, parseTyped(args.value, "The arguments") ?? {});
      fill(answer, labelled(`The answer at ${clock(Date.now() / 1000)}`, value(found)));
      controls.disabled = false;
    });
  }

  const form = h("form.stack", { onsubmit }, controls, problem, answer);
  tell("Query this run", form);
}

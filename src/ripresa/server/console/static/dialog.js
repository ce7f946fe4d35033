// Modal forms, and the ids that make it safe to send one again.

import { h } from "./dom.js";
import { guard } from "./guard.js";
import { attempt, button } from "./parts.js";
import * as unanswered from "./unanswered.js";

/**
 * `submit` gets the form's fields by name, and the dialog stays open if that fails. `onDone` gets
 * the answer, unless it comes after the person has closed the dialog and gone on to other things.
 */
export function ask({ title, body, verb, kind = "primary", submit, onDone }) {
  const problem = h("p.problem", { role: "alert" });
  const buttons = h(
    ".actions",
    button("Close", () => dialog.close()),
    guard(h(`button.${kind}`, verb)),
  );
  const controls = h("fieldset", body, h(".stack.foot", problem, buttons));
  const onsubmit = (event) => {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(form));
    attempt(controls, problem, async () => {
      const answer = await submit(fields);
      if (!dialog.open) return;
      dialog.close();
      onDone(answer);
    });
  };
  const form = h("form", { onsubmit }, h("h2", title), controls);
  const dialog = open(title, form);
  return form;
}

/** A dialog that only reports something. */
export function tell(title, body) {
  const close = button("Close", () => dialog.close());
  const dialog = open(title, h("h2", title), h(".stack", body, h(".actions", close)));
}

function open(title, ...body) {
  const dialog = h("dialog", { "aria-label": title, onclose: () => dialog.remove() }, body);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * A form for a request that must not act twice. `read` turns its fields into a request, and `send`
 * gets that with an id. The id stays the same until the person has seen the request succeed, even
 * if they close the form or reload the page. `name` tells this form from others.
 */
export function askOnce({ name, body, read, send, onDone, ...rest }) {
  const last = unanswered.lastOf(name);
  const notice =
    last && h("p.notice", "This was sent before, with no answer. If unchanged, it acts only once.");
  let sent;

  async function submit(fields) {
    const request = read(fields);
    const text = JSON.stringify(request);
    const earlierId = unanswered.idOf(text);
    sent = { form: name, fields, text, id: earlierId ?? newId() };
    unanswered.add(sent);
    try {
      return await send(request, sent.id);
    } catch (error) {
      if (error.mayHaveActed) error.message += " It is safe to send it again unchanged.";
      else if (!earlierId) unanswered.remove(({ id }) => id === sent.id);
      throw error;
    }
  }

  function finish(answer) {
    unanswered.remove(({ form, id }) => form === name || id === sent.id);
    onDone(answer);
  }

  const { elements } = ask({ ...rest, body: [notice, body], submit, onDone: finish });
  for (const [field, value] of Object.entries(last?.fields ?? {})) {
    if (elements[field]) elements[field].value = value;
  }
}

/** It sorts by time, as the server's own run ids do. */
function newId() {
  const hex = (number, digits) => number.toString(16).padStart(digits, "0");
  const random = [...crypto.getRandomValues(new Uint8Array(6))];
  return hex(Date.now(), 11) + random.map((byte) => hex(byte, 2)).join("");
}

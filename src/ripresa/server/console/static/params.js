// The params of a new run: a field for each property of their schema, or else one box of JSON.
// That box always has the value, and the fields write to it.

import { fill, h } from "./dom.js";
import { parse } from "./json.js";
import { button, field, muted, select } from "./parts.js";

const NUMBERS = {
  integer: ["-?(0|[1-9]\\d*)", "a whole number"],
  number: ["-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+\\-]?\\d+)?", "a number"],
};

export function paramsEditor() {
  const json = h("textarea", { name: "params", rows: 5, spellcheck: "false" }, "{}");
  const jsonField = field("Params, as JSON", json);
  const fields = h(".stack", { oninput: write });
  const switcher = h(".actions");
  let inputs = [];

  function write() {
    const entries = [];
    for (const { name, control, read } of inputs) {
      control.setCustomValidity("");
      try {
        if (control.value !== "") entries.push([name, read(control.value)]);
      } catch (error) {
        control.setCustomValidity(`This must be JSON: ${error.message}`);
      }
    }
    json.value = JSON.stringify(Object.fromEntries(entries), null, 2);
  }

  function showJson(note) {
    jsonField.hidden = false;
    fill(fields);
    fill(switcher, inputs.length > 0 && [button("Use the form", showForm, "quiet"), muted(note)]);
  }

  function showForm() {
    if (!fillFrom(json.value, inputs)) return showJson("The form cannot show this JSON.");
    jsonField.hidden = true;
    fill(fields, inputs.map(labelledInput));
    fill(
      switcher,
      button("Edit as JSON", () => showJson(), "quiet"),
    );
  }

  return {
    element: h(".stack", fields, jsonField, switcher),
    /** With no schema, or one that is not an object's, there is only the JSON. */
    useSchema(schema) {
      const { properties = {}, required = [] } = resolved(schema ?? {}, schema);
      inputs = Object.entries(properties).map(([name, each]) =>
        inputFor(name, resolved(each, schema), required.includes(name)),
      );
      if (inputs.length && document.activeElement !== json) showForm();
      else showJson();
    },
  };
}

/** Follows a reference, and takes the type of an optional value. */
function resolved(schema, root) {
  const others = schema.anyOf?.filter((each) => each.type !== "null");
  const own = others?.length === 1 ? { ...others[0], ...schema } : schema;
  return { ...root?.$defs?.[own.$ref?.replace("#/$defs/", "")], ...own };
}

/** `read` turns the control's text into a value, and `spell` does the reverse. */
function inputFor(name, schema, isRequired) {
  const { type, format, description } = schema;
  const choices = schema.enum ?? (type === "boolean" ? [true, false] : undefined);
  const inWords = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  const placeholder = schema.default == null ? "" : inWords(schema.default);
  const input = { name, read: parse, spell: JSON.stringify };
  let kind;
  if (choices) {
    const options = choices.map((each) => [JSON.stringify(each), inWords(each)]);
    input.control = select([["", placeholder && `default (${placeholder})`], ...options], "");
  } else if (type === "string") {
    kind = format;
    Object.assign(input, { control: h("input", { placeholder }), read: String, spell: String });
  } else if (Object.hasOwn(NUMBERS, type)) {
    const [pattern, title] = NUMBERS[type];
    kind = title;
    input.control = h("input", { placeholder, pattern, title });
  } else {
    kind = `${{ array: "a list", object: "an object" }[type] ?? "a value"}, as JSON`;
    input.control = h("textarea", { placeholder, rows: 2, spellcheck: "false" });
  }
  input.control.required = isRequired;
  input.hint = [kind, !isRequired && "optional", description].filter(Boolean).join(" · ");
  return input;
}

const labelledInput = ({ name, control, hint }) =>
  h(".param", field(name, control), hint && h("small.muted", hint));

/** Puts the JSON's values in the controls. Gives false if reading them back would lose anything. */
function fillFrom(text, inputs) {
  try {
    const given = parse(text.trim() || "{}");
    if (Object.getPrototypeOf(given) !== Object.prototype) return false;
    const left = new Map(Object.entries(given));
    for (const { name, control, read, spell } of inputs) {
      control.setCustomValidity("");
      control.value = left.has(name) ? spell(left.get(name)) : "";
      if (control.value === "") continue;
      if (JSON.stringify(read(control.value)) === JSON.stringify(left.get(name))) left.delete(name);
    }
    return left.size === 0;
  } catch {
    return false;
  }
}

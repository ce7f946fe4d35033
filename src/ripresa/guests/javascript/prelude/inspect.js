// Values as log text, on one line, much as Node's console shows them.

const { String, isArray, isError, isPlain, keys, slice, stringify, tagOf, toISOString } = shared;

const DEPTH = 4;
const ITEMS = 100;

function format(values) {
  if (values.length === 0) return "";
  let next = 1;
  let text = display(values[0]);
  if (typeof values[0] === "string" && values.length > 1) {
    text = text.replace(/%[sdifoOj%]/g, (mark) => {
      if (mark === "%%") return "%";
      return next < values.length ? display(values[next++]) : mark;
    });
  }
  for (; next < values.length; next++) text += ` ${display(values[next])}`;
  return text;
}

function display(value) {
  return typeof value === "string" ? value : show(value, null, DEPTH);
}

/** `outer` links the objects that hold this one. */
function show(value, outer, depth) {
  if (typeof value === "string") return stringify(value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return `[Function: ${value.name || "(anonymous)"}]`;
  if (typeof value !== "object" || value === null) return String(value);
  const type = slice(tagOf(value), "[object ".length, -1);
  if (isError(value) || type === "RegExp") return String(value);
  if (type === "Date") return isNaN(value) ? "Invalid Date" : toISOString(value);
  for (let link = outer; link; link = link.outer) if (link.value === value) return "[Circular]";
  if (depth === 0) return `[${type}]`;
  const inner = (member) => show(member, { value, outer }, depth - 1);
  if (isArray(value)) return listed("[", value, inner, "]");
  if (type === "Set") return listed("Set {", [...value], inner, "}");
  if (type === "Map") {
    return listed("Map {", [...value], (entry) => `${inner(entry[0])} => ${inner(entry[1])}`, "}");
  }
  const open = isPlain(value) ? "{" : `${value.constructor?.name ?? type} {`;
  return listed(open, keys(value), (key) => `${key}: ${inner(value[key])}`, "}");
}

function listed(open, items, showItem, close) {
  if (items.length === 0) return open + close;
  let text = "";
  for (let i = 0; i < items.length && i < ITEMS; i++) text += (i ? ", " : "") + showItem(items[i]);
  if (items.length > ITEMS) text += `, ... ${items.length - ITEMS} more`;
  return `${open} ${text} ${close}`;
}

provide({ format });

// Formats values for the log, on one line, much as Node's console does.

const { String, exec, getPrototypeOf, isArray, isError, isPlain, keys, slice, stringify } = shared;
const { tagOf, toISOString, unbound } = shared;

const DEPTH = 4;
const ITEMS = 100;
const NAME = /^[A-Za-z_]\w*$/;
const sourceOf = unbound(Function.prototype.toString);

const MARKS = {
  s: display,
  d: (value) => display(typeof value === "bigint" ? value : Number(value)),
  i: (value) => display(typeof value === "bigint" ? value : parseInt(value)),
  f: (value) => display(parseFloat(value)),
  j: (value) => stringify(value),
  o: (value) => show(value, null, DEPTH),
  O: (value) => show(value, null, DEPTH),
  c: () => "",
};

function format(values) {
  if (values.length === 0) return "";
  let next = 1;
  let text = display(values[0]);
  if (typeof values[0] === "string" && values.length > 1) {
    text = text.replace(/%[sdifjoOc%]/g, (mark) => {
      if (mark === "%%") return "%";
      return next < values.length ? MARKS[mark[1]](values[next++]) : mark;
    });
  }
  for (; next < values.length; next++) text += ` ${display(values[next])}`;
  return text;
}

function display(value) {
  return typeof value === "string" ? value : show(value, null, DEPTH);
}

/** `outer` is a linked list of the objects that contain this value, for detecting cycles. */
function show(value, outer, depth) {
  if (typeof value === "string") return quoted(value);
  if (typeof value === "bigint") return `${value}n`;
  if (typeof value === "function") return titleOf(value);
  if (value === 0 && 1 / value < 0) return "-0";
  if (typeof value !== "object" || value === null) return String(value);
  const type = slice(tagOf(value), "[object ".length, -1);
  if (isError(value) || type === "RegExp") return String(value);
  if (type === "URL" || type === "URLSearchParams") return `${type} ${quoted(String(value))}`;
  if (type === "Date") return isNaN(value) ? "Invalid Date" : toISOString(value);
  for (let link = outer; link; link = link.outer) if (link.value === value) return "[Circular]";
  if (depth === 0) return `[${type}]`;
  const inner = (member) => show(member, { value, outer }, depth - 1);
  if (isArray(value)) return listed("[", value, inner, "]");
  if (type === "Set") return listed(`Set(${value.size}) {`, [...value], inner, "}");
  if (type === "Map") {
    const entry = (pair) => `${inner(pair[0])} => ${inner(pair[1])}`;
    return listed(`Map(${value.size}) {`, [...value], entry, "}");
  }
  if (ArrayBuffer.isView(value) && type !== "DataView") {
    return listed(`${type}(${value.length}) [`, value, inner, "]");
  }
  let open = isPlain(value) ? "{" : `${value.constructor?.name ?? type} {`;
  if (getPrototypeOf(value) === null) open = "[Object: null prototype] {";
  const member = (key) => `${exec(NAME, key) ? key : quoted(key)}: ${inner(value[key])}`;
  return listed(open, keys(value), member, "}");
}

/** Puts text in single quotes, or in double quotes if it contains a single one. */
function quoted(text) {
  const json = stringify(text);
  return exec(/'/, text) ? json : `'${slice(json, 1, -1).replaceAll('\\"', '"')}'`;
}

function titleOf(fn) {
  if (exec(/^class\b/, sourceOf(fn))) return `[class ${fn.name || "(anonymous)"}]`;
  return fn.name ? `[Function: ${fn.name}]` : "[Function (anonymous)]";
}

function listed(open, items, showItem, close) {
  if (items.length === 0) return open + close;
  let text = "";
  for (let i = 0; i < items.length && i < ITEMS; i++) text += (i ? ", " : "") + showItem(items[i]);
  if (items.length > ITEMS) text += `, ... ${items.length - ITEMS} more`;
  return `${open} ${text} ${close}`;
}

provide({ format });

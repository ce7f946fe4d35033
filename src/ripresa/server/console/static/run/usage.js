// The tokens and the cost of models, for a run with its generations and descendants.

import * as api from "../api.js";
import { h, show } from "../dom.js";
import { number } from "../format.js";
import { code, empty, muted, table } from "../parts.js";

function dollars(cost) {
  if (cost > 0 && cost < 0.0001) return "<$0.0001";
  const digits = cost > 0 && cost < 1 ? 4 : 2;
  const style = { style: "currency", currency: "USD", minimumFractionDigits: digits };
  return cost.toLocaleString("en-US", style);
}

const withNote = (amount, part, words) => [
  number(amount),
  part > 0 && h("small.muted", `${number(part)} ${words}`),
];

const COLUMNS = {
  Role: (used) => used.name,
  Tasks: (used) => number(used.tasks),
  Requests: (used) => withNote(used.requests, used.estimated_requests, "estimated"),
  "Tokens in": ({ input_tokens, cache_read_tokens: read, cache_write_tokens: written }) =>
    withNote(input_tokens + read + written, read, "cached"),
  "Tokens out": (used) => number(used.output_tokens),
  Cost: ({ cost }) => (cost === null ? muted("price unknown") : dollars(cost)),
};

function draw({ total, roles }) {
  const rows = Object.entries(roles).map(([role, used]) => ({ ...used, name: code(role) }));
  if (rows.length > 1) rows.push({ ...total, name: h("strong", "All roles") });
  return rows.length ? table(COLUMNS, rows) : empty("No use of a model is counted for this run.");
}

export function usageTab({ id }) {
  const body = h(".usage");
  return { element: body, update: async () => show(body, await api.usage(id), draw) };
}

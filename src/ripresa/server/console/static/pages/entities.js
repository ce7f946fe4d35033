import * as api from "../api.js";
import { h, show } from "../dom.js";
import { failure } from "../failure.js";
import { moment } from "../format.js";
import {
  badge,
  card,
  code,
  empty,
  facts,
  heading,
  href,
  link,
  runLink,
  table,
  value,
  waitText,
} from "../parts.js";

const PAGE = 50;

const COLUMNS = {
  Key: ({ name, key }) => link(href("entities", name, key), code(key)),
  Entity: ({ name }) => link(href("entities", name), name),
  Status: status,
  Now: ({ waiting_for: [wait], error }) => [
    wait && situation(wait),
    error && h("span.clipped", `a signal failed: ${error.type}: ${error.message}`),
  ],
  Updated: ({ updated_at }) => moment(updated_at),
};

const situation = (wait) =>
  wait.kind === "lock" ? ["locked by ", runLink(wait.name)] : ["waits for ", waitText(wait)];

function status({ status, waiting_for: [wait] }) {
  if (status !== "waiting") return badge(status);
  return wait ? badge("waiting", wait.kind === "lock" ? "locked" : "waiting") : badge("idle");
}

/** The server gives the defaults for a key that was never used, which may only be mistyped. */
function entity({ state, info }) {
  if (!info) return empty("No entity with this key has been used.");
  const { waiting_for, error } = info;
  return [
    facts({
      Status: status(info),
      Now: waiting_for.length && waiting_for.map((wait) => h("p", situation(wait))),
      Created: moment(info.created_at),
      Updated: moment(info.updated_at),
    }),
    error && card("The last signal that failed", h(".body", failure(error))),
    card("State, as last committed", h(".body", value(state))),
  ];
}

export function entities({ live, path: [name, key], query: { after } }) {
  const body = h(".stack");
  if (key !== undefined) {
    live.every(2000, async () => show(body, await api.entity(name, key), entity));
    return [heading(key, ["An entity of the class ", link(href("entities", name), name)]), body];
  }
  const older = (next) => `${location.hash.split("?")[0]}?${new URLSearchParams({ after: next })}`;
  const draw = ({ entities, next }) => [
    entities.length ? h(".card", table(COLUMNS, entities)) : empty("No entity has been used."),
    next && link(older(next), "Older entities"),
  ];
  live.every(3000, async () => show(body, await api.entities({ name, after, limit: PAGE }), draw));
  return [heading(name ?? "Entities", "Those that have been used, newest first."), body];
}

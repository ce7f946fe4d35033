// The HTTP API, and the token that goes with each request. It is kept for this tab alone.

import { parse } from "./json.js";

const KEPT = "ripresa.token";
let session;

async function send(token, path, { query = {}, body } = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  const response = await fetch(
    `v1/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`,
    {
      method: body ? "POST" : "GET",
      headers: {
        Authorization: `Bearer ${token}`,
        ...(body && { "Content-Type": "application/json" }),
      },
      body: body && JSON.stringify(body),
      cache: "no-store",
    },
  ).catch(() => {
    throw new Error("The server does not answer.");
  });
  const isJson = response.headers.get("Content-Type")?.startsWith("application/json");
  const answer = isJson && response.status !== 204 ? parse(await response.text()) : null;
  if (response.ok) return answer;
  const message = answer?.error?.message ?? `The server answered ${response.status}.`;
  if (response.status === 401 && session?.token === token) session.onRefused(message);
  throw Object.assign(new Error(message), { status: response.status });
}

const get = (path, query) => send(session?.token, path, { query });
const post = (path, body) => send(session?.token, path, { body });
const at = (...parts) => parts.map(encodeURIComponent).join("/");

/** `onRefused` hears if the token stops working later. */
export async function signIn(token, onRefused) {
  if (!/^[!-~]+$/.test(token)) throw new Error("That is not a token.");
  const { name, scopes } = (await send(token, "session")).token;
  if (!scopes.includes("read")) throw new Error("The console needs a token with the read scope.");
  session = { token, scopes, onRefused };
  sessionStorage.setItem(KEPT, token);
  return { name, scopes };
}

export function signOut() {
  session = undefined;
  sessionStorage.removeItem(KEPT);
}

export const keptToken = () => sessionStorage.getItem(KEPT);
export const may = (scope) => session?.scopes.includes(scope) ?? false;

export const runs = (query) => get("runs", query);
export const run = (id) => get(at("runs", id));
export const summary = (id) => get(at("runs", id, "summary"));
export const steps = (id, query) => get(at("runs", id, "steps"), query);
export const logs = (id, query) => get(at("runs", id, "logs"), query);
export const runProgram = (id) => get(at("runs", id, "program"));
export const approval = (id, approval) => get(at("runs", id, "approvals", approval));
export const workflows = () => get("workflows");
export const versions = (name) => get(at("workflows", name));
export const workflowProgram = (name, version) =>
  get(at("workflows", `${name}@${version}`, "program"));
export const entities = (query) => get("entities", query);
// As one part, since a browser would take the key ".." for a step up.
export const entity = (name, key) => get(at("entities", `${name}/${key}`));
export const schedules = () => get("schedules");
export const lanes = () => get("lanes");

export const start = (program, params, id) => post("runs", { program, params, id });
export const signal = (id, name, payload) => post(at("runs", id, "signal"), { name, payload });
export const answer = (id, verb, decision) => post(at("runs", id, verb), decision);
export const cancel = (id, force) => post(at("runs", id, "cancel"), { force });
export const retry = (id) => post(at("runs", id, "retry"), {});

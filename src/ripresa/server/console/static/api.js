// The HTTP API, and the token that goes with each request.

import { parse } from "./json.js";

export const LARGEST_PAGE = 1000;
export const STORE_IS_OUT = "The server cannot reach its store.";
const TIMEOUT_MS = 15_000;
let session;
let signIns = 0;

/** An error has the HTTP `status`, if there was one, and says whether the request `mayHaveActed`. */
async function send(token, path, { query = {}, body, acts = Boolean(body) } = {}) {
  const given = Object.entries(query)
    .flatMap(([name, values]) => [values].flat().map((value) => [name, value]))
    .filter(([, value]) => value != null && value !== "");
  const url = `v1/${path}${given.length ? "?" : ""}${new URLSearchParams(given)}`;
  const failure = (reason, status) => {
    const mayHaveActed = acts && !(status >= 400 && status < 500);
    const doubt = mayHaveActed
      ? `${reason.endsWith(".") ? "" : "."} It may have taken effect.`
      : "";
    return Object.assign(new Error(reason + doubt), { status, mayHaveActed });
  };
  const { status, ok, answer } = await exchange(url, token, body).catch((error) => {
    const isLate = error.name === "TimeoutError";
    throw failure(isLate ? "The server did not answer in time." : "The server does not answer.");
  });
  // Any other success is some proxy's own page, such as its sign-in form.
  if (status === 204 || (ok && answer !== undefined)) return answer;
  if (ok) throw failure("The answer did not come from Ripresa.");
  const message = answer?.error?.message ?? `The server answered ${status}.`;
  if (status === 401 && session?.token === token) session.onRefused(message);
  const isStoreOut = answer?.error?.type === "StoreError";
  throw Object.assign(failure(isStoreOut ? STORE_IS_OUT : message, status), { isStoreOut });
}

/** The timeout covers the body too, and one that is cut off counts as no answer. */
async function exchange(url, token, body) {
  const response = await fetch(url, {
    method: body ? "POST" : "GET",
    headers: {
      Authorization: `Bearer ${token}`,
      ...(body && { "Content-Type": "application/json" }),
    },
    body: body && JSON.stringify(body),
    cache: "no-store",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  });
  const { status, ok, headers } = response;
  const isJson = status !== 204 && headers.get("Content-Type")?.startsWith("application/json");
  return { status, ok, answer: isJson ? parse(await response.text()) : undefined };
}

/** Tells a store that hangs from a server that is only slow. */
export async function isStoreOut() {
  const asking = fetch("readyz", { cache: "no-store", signal: AbortSignal.timeout(TIMEOUT_MS) });
  const answer = await asking.catch(() => undefined);
  // A proxy's own 503 has a page.
  return answer?.status === 503 && !answer.headers.has("Content-Type");
}

/** Whether the server turned a request down, so that sending it again would not help. */
export const isRefusal = ({ status }) => status >= 400 && status < 500 && status !== 429;
export const ifRefused = (instead) => (error) =>
  isRefusal(error) ? instead : Promise.reject(error);

const get = (path, query) => send(session?.token, path, { query });
const post = (path, body) => send(session?.token, path, { body });
const at = (...parts) => parts.map(encodeURIComponent).join("/");

/** Calls `onRefused` if the token stops working. Gives nothing if a later sign-in came first. */
export async function signIn(token, onRefused) {
  const refusal = (reason) => Object.assign(new Error(reason), { status: 401 });
  const number = ++signIns;
  if (!/^[!-~]+$/.test(token)) throw refusal("That is not a token.");
  const [{ value, reason }] = await Promise.allSettled([send(token, "session")]);
  if (number !== signIns) return undefined;
  if (reason) throw reason;
  const { name, scopes } = value.token;
  if (!scopes.includes("read")) throw refusal("The console needs a token with the read scope.");
  session = { token, scopes, onRefused, info: value };
  return { name, scopes };
}

export function signOut() {
  signIns++;
  session = undefined;
}

export const seesTracebacks = () => session?.info.sees_tracebacks;
export const identity = () => `token:${session?.info.token.name}`;
export const hasPolicy = () => session?.info.has_policy;
export const may = (scope) => session?.scopes.includes(scope) ?? false;

export const runs = (query) => get("runs", query);
export const problems = (query) => get("problems", query);
export const run = (id) => get(at("runs", id));
export const summary = (id) => get(at("runs", id, "summary"));
export const usage = (id) => get(at("runs", id, "usage"));
export const steps = (id, query) => get(at("runs", id, "steps"), query);
export const logs = (id, query) => get(at("runs", id, "logs"), query);
export const runProgram = (id) => get(at("runs", id, "program"));
export const refusals = (id) => get(at("runs", id, "refusals"));
export const approvals = (query) => get("approvals", query);
export const approval = (id, approval) => get(at("runs", id, "approvals", approval));
export const workflows = () => get("workflows");
export const versions = (name) => get(at("workflows", name));
export const workflowProgram = (name) => get(at("workflows", name, "program"));
export const entities = (query) => get("entities", query);
// The name and key are sent as one segment, since a browser would resolve a key such as "..".
export const entity = (name, key) => get(at("entities", `${name}/${key}`));
export const schedules = () => get("schedules");
export const workers = () => get("workers");
export const lanes = () => get("lanes");

export const start = (program, params, id) => post("runs", { program, params, id });
export const signal = (id, signal) => post(at("runs", id, "signal"), signal);
export const answer = (id, verb, decision) => post(at("runs", id, verb), decision);
export const cancel = (id, force) => post(at("runs", id, "cancel"), { force });
export const changeSchedule = (name, verb, body = {}) => post(at("schedules", name, verb), body);
export const fork = (id, body) => post(at("runs", id, "fork"), body);
export const query = (id, name, args) =>
  send(session?.token, at("runs", id, "query"), { body: { name, args }, acts: false });
export const cancelRuns = (query) => post("cancel", query);
export const retryRuns = (query) => post("retry", query);
export const retry = (id, updated_at) => post(at("runs", id, "retry"), { updated_at });

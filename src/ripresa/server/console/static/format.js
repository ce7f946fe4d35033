// Numbers, times and names in words.

import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

// Swedish writes dates as ISO 8601 does, which nobody can misread.
const EXACT = new Intl.DateTimeFormat("sv-SE", { dateStyle: "short", timeStyle: "medium" });
export const timeZone = EXACT.resolvedOptions().timeZone;
export const exact = (at) => EXACT.format(at * 1000);
export const clock = (at) => exact(at).split(" ")[1];

/** The host's own machines are named `#agent`, `#integrate` and so on. */
export const workflowName = (name) => name.replace(/^#(.*)/, "$1 (built in)");

export function duration(seconds) {
  if (seconds < 0.9995) return `${Math.round(Math.max(seconds, 0) * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 5400) return `${Math.round(seconds / 60)} min`;
  if (seconds < 172800) return `${Math.round(seconds / 3600)} h`;
  return `${number(Math.round(seconds / 86400))} days`;
}

function relative(at) {
  const ahead = Math.round(at - Date.now() / 1000);
  if (Math.abs(ahead) < 10) return ahead > 0 ? `in ${ahead} s` : "just now";
  return ahead > 0 ? `in ${duration(ahead)}` : `${duration(-ahead)} ago`;
}

export function moment(at) {
  const date = new Date(at * 1000);
  const isDate = !Number.isNaN(date.getTime()); // A program can sleep past the last date there is.
  const parts = [h("span", { "data-at": at }, relative(at)), " ", isDate && h("small", exact(at))];
  return h("time", { datetime: isDate && date.toISOString() }, parts);
}

export function refreshMoments() {
  for (const element of document.querySelectorAll("[data-at]")) {
    const text = relative(Number(element.dataset.at));
    if (element.textContent !== text) element.textContent = text;
  }
}

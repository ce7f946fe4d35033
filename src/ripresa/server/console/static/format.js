// Numbers, times and names in words.

import { h } from "./dom.js";

export const number = (value) => value.toLocaleString("en-US");
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hour12: false });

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
  return h("time", { "data-at": at, title: new Date(at * 1000).toLocaleString() }, relative(at));
}

export function refreshMoments() {
  for (const element of document.querySelectorAll("time[data-at]")) {
    const text = relative(Number(element.dataset.at));
    if (element.textContent !== text) element.textContent = text;
  }
}

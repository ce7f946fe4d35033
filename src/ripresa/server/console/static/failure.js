// An error, with its place in the program and the capability's traceback.

import * as api from "./api.js";
import { h } from "./dom.js";
import { button, labelled, longText, muted, value } from "./parts.js";

const FRAME = /^[\s|]*File ".*", line \d+/;

/** The file and line of a place such as "job.py:3", if it is one. */
export function placeOf(place) {
  const [, file, line] = place.match(/(.*):(\d+)$/) ?? [];
  return file && { file, line: Number(line) };
}

/** A place that leads to its line, if there is a source to `reveal` it in. */
export function placeLink(place, reveal) {
  const found = reveal && placeOf(place);
  return found ? button(place, () => reveal(found.file, found.line), "link") : muted(place);
}

export function failure(error, reveal) {
  const text = [error.message, ...error.trace].join("\n");
  return h(
    ".failure",
    h("p", h("strong", error.type), error.place && [muted(" at "), placeLink(error.place, reveal)]),
    text && longText(text),
    error.data != null && value(error.data),
    traceback(error),
    error.step &&
      !api.seesTracebacks() &&
      muted("Tracebacks need a token with admin, or one with neither run nor publish."),
  );
}

/** The server leaves it empty for a token that may not see it. */
export function traceback(error) {
  if (!error.traceback) return null;
  const lines = error.traceback.trimEnd().split("\n");
  const raised = raisingLines(lines);
  const spans = lines.map((line, index) => h(raised.has(index) ? "span.raised" : "span", line));
  return labelled("Traceback", h("pre.text.traceback", { tabindex: 0 }, spans));
}

/** For each error of a chain, the lines of its last frame: the file, and the code under it. */
function raisingLines(lines) {
  const raised = new Set();
  let frame = [];
  let frameIndent = Infinity;
  lines.forEach((line, index) => {
    const indent = line.search(/[^\s|]/);
    if (FRAME.test(line)) [frame, frameIndent] = [[index], indent];
    else if (frame.length && indent > frameIndent) frame.push(index);
    else for (const each of frame.splice(0)) raised.add(each);
  });
  return raised;
}

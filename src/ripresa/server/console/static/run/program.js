// A program's topology and its source, each a card, with the first leading to the second.

import { fill, h } from "../dom.js";
import { count } from "../format.js";
import { button, card, empty, muted, select } from "../parts.js";
import { Topology } from "./topology.js";

export function programView({ source, views }, onPick) {
  const text = sourceView(source);
  const pick = (node) => {
    text.reveal(node.file, node.line);
    onPick?.(node);
  };
  const graph = views.topology && new Topology(views.topology, pick);
  const { caveats } = views.coverage;
  const caveat = ({ file, line, message }) =>
    h(
      "li",
      button(`${file}:${line}`, () => text.reveal(file, line), "link"),
      " ",
      message,
    );
  return {
    topology: card(
      ["Topology ", muted("choose a node to see its line")],
      graph ? graph.element : empty("The topology of this program could not be derived."),
      caveats.length > 0 &&
        h(".caveats", h("h3", count(caveats.length, "caveat")), h("ul", caveats.map(caveat))),
    ),
    source: text.element,
    reveal: text.reveal,
    markError: text.markError,
    showProgress: (places) => graph?.showProgress(places),
  };
}

function sourceView({ entry, files, function: workflow }) {
  const lines = h("pre.source", { tabindex: 0, "aria-label": "Source" });
  const names = Object.keys(files);
  const chooser = select(
    names.map((name) => [name, name]),
    entry,
    open,
  );
  chooser.ariaLabel = "File";
  let blamed;

  function open(file) {
    chooser.value = file;
    const texts = files[file].replace(/\n$/, "").split("\n");
    // A workflow's source is blank where the rest of its module was, so each gap shows as one line.
    const isFolded = (index) => workflow && !texts[index].trim() && !texts[index - 1]?.trim();
    fill(
      lines,
      texts.map((line, index) => h(isFolded(index) ? "span.folded" : "span", line)),
    );
    if (blamed?.file === file) lines.children[blamed.line - 1]?.classList.add("raised");
  }

  const centre = (line) => (lines.scrollTop = line.offsetTop - lines.clientHeight / 2);

  /** Marks the line at which the run failed, or with no place, none. It does not scroll the page. */
  function markError(place) {
    if (JSON.stringify(place) === JSON.stringify(blamed)) return;
    blamed = place;
    open(place && Object.hasOwn(files, place.file) ? place.file : chooser.value);
    const raised = lines.querySelector(".raised");
    if (raised) centre(raised);
  }

  function reveal(file, line) {
    if (!Object.hasOwn(files, file)) return;
    if (chooser.value !== file) open(file);
    lines.querySelector(".marked")?.classList.remove("marked");
    const marked = lines.children[line - 1];
    if (!marked) return;
    marked.classList.add("marked");
    centre(marked);
    lines.scrollIntoView({ block: "nearest" });
  }

  open(entry);
  const header = h("header", h("h2", "Source"), names.length > 1 ? chooser : muted(entry));
  return { element: h("section.card", header, lines), reveal, markError };
}

// The commit that an approval is about: its findings and its diff.

import { h } from "./dom.js";
import { badge, code, labelled, muted } from "./parts.js";

/** `landing` is given only where the host itself asks, and not the program. */
export function changeView({ repo, sha, diff, truncated, reviews }, landing) {
  const lead = landing ? "Approving lands " : "The program's reason names the commit ";
  return [
    h("p", lead, code(sha.slice(0, 12)), " of ", code(repo), "."),
    labelled(
      "Findings",
      reviews.length ? reviews.map(review) : muted("This commit has no review."),
    ),
    labelled(
      "Diff",
      truncated && h("p.problem", "This is only the start of the diff. Read the rest in git."),
      diff
        ? h("pre.text.diff", { tabindex: 0 }, diffLines(diff))
        : muted("The base has all of it already."),
    ),
  ];
}

function review({ approved, role, findings }) {
  const finding = ({ severity, file, line, message }) =>
    h("li", badge(severity), " ", file && code(line ? `${file}:${line}` : file), " ", message);
  const verdict = approved ? badge("completed", "approved") : badge("failed", "not approved");
  return h(
    ".review",
    h("p", verdict, ` by ${role ?? "the built-in rules"}`),
    h("ul", findings.map(finding)),
  );
}

function diffLines(diff) {
  let isInHunk = false;
  return diff
    .replace(/\n$/, "")
    .split("\n")
    .map((line) => {
      if (line.startsWith("diff ")) isInHunk = false;
      if (line.startsWith("@@")) isInHunk = true;
      const kind = isInHunk
        ? ({ "+": "added", "-": "removed", "@": "hunk" }[line[0]] ?? "same")
        : "file";
      return h(`span.${kind}`, line);
    });
}

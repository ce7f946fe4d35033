// A topology as a flowchart of nested boxes. It only shows: nothing here changes a program.

import { h, show } from "../dom.js";
import { number } from "../format.js";
import { badge, code, muted } from "../parts.js";

// A call site takes the colour of the first of these statuses that any of its steps has.
const STATUSES = ["running", "waiting", "queued", "failed", "completed", "retried", "abandoned"];
const NOTES = ["log", "phase", "set_status", "set_labels", "query", "now", "uuid", "random"];

const lineOf = ({ op, file, line }) => `${op} ${file}:${line}`;
const names = (targets) => targets.map((each) => (each === "*" ? "(computed)" : each)).join(" | ");
// A failure that a retry has replaced no longer counts as one.
const countsOf = ({ counts, retried }) => ({
  ...counts,
  failed: (counts.failed ?? 0) - retried,
  retried,
});

export class Topology {
  #onPick;
  #meters = [];
  #onLine = new Map();
  #forks = new Map();
  #functions = new Map();

  /** `onPick` gets the chosen node's place, and for a step the query that finds its steps. */
  constructor({ functions, elsewhere }, onPick) {
    this.#onPick = onPick;
    const drawn = functions.map((each) => {
      const start = this.#button(each, "start", `${each.name}()`);
      this.#functions.set(each.name, start);
      return this.#flow(each.body, start);
    });
    const anyTime = elsewhere.length > 0 && this.#flow(elsewhere, h(".node.start", "at any time"));
    this.element = h(".topology", drawn, anyTime);
    // A chart that is wider than its card starts with its main wire in view.
    requestAnimationFrame(() => {
      this.element.scrollLeft = (this.element.scrollWidth - this.element.clientWidth) / 2;
    });
  }

  /** `places` has the number of steps in each status, for each line, operation and target. */
  showProgress(places) {
    const byLine = Map.groupBy(places, ({ place, op }) => `${op} ${place}`);
    for (const { node, element, meter } of this.#meters) {
      const { target } = this.#query(node);
      const own = (byLine.get(lineOf(node)) ?? []).filter(
        (each) => !target || each.target === target,
      );
      const total = (status) => own.reduce((sum, each) => sum + (countsOf(each)[status] ?? 0), 0);
      const counts = STATUSES.map((status) => [status, total(status)]).filter(([, found]) => found);
      element.dataset.status = counts[0]?.[0] ?? "unreached";
      show(meter, counts, () => [
        counts.map(([status, found]) => badge(status, `${number(found)} ${status}`)),
        counts.length > 0 && this.#sharesCounts(node) && h("span.line", "on this line"),
      ]);
    }
  }

  /** The target is needed only to tell apart two operations of one kind on one line. */
  #query(node) {
    const [target, ...others] = node.targets;
    const isTold = this.#onLine.get(lineOf(node)).length > 1 && target !== "*" && !others.length;
    return { place: `${node.file}:${node.line}`, op: node.op, target: isTold ? target : undefined };
  }

  #sharesCounts(node) {
    const { target } = this.#query(node);
    const mayBeIt = (other) => !target || [target, undefined].includes(this.#query(other).target);
    return this.#onLine.get(lineOf(node)).filter(mayBeIt).length > 1;
  }

  #button(node, kind, ...label) {
    const { file, line } = node;
    const isCounted = kind === "step";
    const onclick = () => {
      this.element.querySelector("[aria-current]")?.removeAttribute("aria-current");
      element.ariaCurrent = "true";
      this.#onPick({ file, line, query: isCounted ? this.#query(node) : undefined });
    };
    const meter = isCounted && h("span.meter");
    const element = h(
      `button.node.${kind}`,
      { type: "button", onclick, title: `${file}:${line}` },
      h("span.label", label, h("span.line", `:${line}`)),
      meter,
    );
    if (isCounted) {
      this.#meters.push({ node, element, meter });
      this.#onLine.set(lineOf(node), [...(this.#onLine.get(lineOf(node)) ?? []), node]);
    }
    return element;
  }

  #keyword(place, word, text) {
    return this.#button(place, "keyword", h("span.word", word), text && code(text));
  }

  #flow(body, ...first) {
    return h(
      ".flow",
      first,
      body.map((node) => this.#node(node)),
    );
  }

  #part(word, body) {
    return body.length > 0 && this.#flow(body, h(".node.keyword", h("span.word", word)));
  }

  #box(kind, head, ...inside) {
    return h(`.box.flow.${kind}`, head, inside);
  }

  #node(node) {
    switch (node.kind) {
      case "step": {
        const label = node.targets.length
          ? [h("span.word", node.op), h("strong", names(node.targets))]
          : h("strong", node.op);
        return this.#button(node, NOTES.includes(node.op) ? "note" : "step", label);
      }
      case "helper": {
        const element = this.#button(node, "helper", code(`${node.function}()`));
        element.addEventListener("click", () => this.#functions.get(node.function).focus());
        return element;
      }
      case "decision":
        return this.#decision(node);
      case "loop":
        return this.#loop(node);
      case "try": {
        const handlers = node.handlers.map((arm) =>
          this.#flow(arm.body, this.#keyword(arm, "catch", arm.condition)),
        );
        const tried = h(".flow", this.#flow(node.body), this.#part("if no error", node.otherwise));
        return this.#box(
          "try",
          this.#keyword(node, "try"),
          arms([tried, ...handlers]),
          this.#part("finally", node.finalizer),
        );
      }
      case "within":
        return this.#box(
          "within",
          this.#keyword(node, "with", node.manager),
          this.#flow(node.body),
        );
      case "block":
        return this.#box("block", this.#keyword(node, "block"), this.#flow(node.body));
      case "exit":
        return this.#button(node, "exit", h("span.word", node.how));
      case "fork":
        return this.#fork(node);
      case "join":
        return this.#keyword(node, "join", node.forks.map((id) => this.#forkName(id)).join(", "));
      case "section": {
        const lock = { ...node, op: "lock", targets: node.entities };
        const head = this.#button(
          lock,
          "step",
          h("span.word", "lock"),
          h("strong", names(node.entities)),
        );
        return this.#box("section", head, this.#flow(node.body));
      }
      case "opaque": {
        const warning = node.anything
          ? "Any operation of the manifest may happen, at any time."
          : "What is inside may happen at any time, and any number of times.";
        const head = this.#button(node, "flag", h("strong", "⚠ Opaque"), node.reason);
        return this.#box(
          "opaque",
          [head, h("p", warning)],
          node.body.length > 0 && this.#flow(node.body),
        );
      }
    }
  }

  #decision(node) {
    const drawn = node.arms.map((arm, index) => {
      const word =
        arm.condition === null ? "else" : node.subject !== null ? "case" : index ? "else if" : "if";
      const flow = this.#flow(
        arm.body,
        this.#part("to test", arm.test),
        this.#keyword(arm, word, arm.condition),
      );
      if (arm.falls_through) flow.append(h(".node.note", "falls through"));
      return flow;
    });
    if (node.arms.every((arm) => arm.condition !== null))
      drawn.push(h(".flow.bypass", h(".node.note", "else")));
    return h(
      ".flow",
      node.subject !== null && this.#keyword(node, "match", node.subject),
      arms(drawn),
    );
  }

  #loop(node) {
    const word = node.over
      ? "for each"
      : !node.condition
        ? "repeat"
        : node.at_least_once
          ? "do, while"
          : "while";
    const head = this.#keyword(node, `↻ ${word}`, node.over ?? node.condition);
    const passes = [
      this.#part("to test", node.test),
      this.#flow(node.body),
      this.#part("after each pass", node.update),
    ];
    return [this.#box("loop", head, passes), this.#part("if not broken", node.otherwise)];
  }

  #fork(node) {
    const branches = node.branches.map(({ body, name, over }) => {
      const title = over ? ["for each ", code(over)] : name;
      return this.#flow(body, title && h(".node.note", title));
    });
    if (node.join === null) {
      const head = this.#keyword(node, "start beside the rest", this.#forkName(node.id));
      return this.#box("fork", head, arms(branches));
    }
    const first = node.settles ? "the first to succeed" : "the first to end";
    const awaited = node.join === "first" ? first : node.settles ? "all, even if some fail" : "all";
    const head = this.#keyword(node, "⇉ at once", node.via);
    return this.#box("fork", head, arms(branches), h(".node.note", muted(`waits for ${awaited}`)));
  }

  #forkName(id) {
    if (!this.#forks.has(id)) this.#forks.set(id, `#${this.#forks.size + 1}`);
    return this.#forks.get(id);
  }
}

function arms(flows) {
  return flows.length === 1
    ? flows
    : h(
        ".arms",
        flows.map((flow) => h(".arm", flow)),
      );
}

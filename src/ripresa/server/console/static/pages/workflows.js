import * as api from "../api.js";
import { fill, h, show, showEach } from "../dom.js";
import { moment } from "../format.js";
import { card, chips, code, empty, facts, heading, href, link, muted, table } from "../parts.js";
import { programView } from "../run/program.js";
import { startButton } from "../start.js";

export function workflows({ live, path: [name] }) {
  return name ? versions(live, name) : latest(live);
}

function latest(live) {
  const list = h("div");
  const columns = {
    Workflow: ({ name }) => link(href("workflows", name), name),
    Version: ({ version }) => version,
    Capabilities: ({ manifest }) => chips(manifest.capabilities),
    Published: ({ published_at }) => moment(published_at),
  };
  const draw = (all) =>
    all.length
      ? h(".card", table(columns, all))
      : empty("Nothing is published. Use ", code("ripresa publish"), ".");
  live.every(5000, async () => show(list, await api.workflows(), draw));
  return [
    heading("Workflows", "Published programs. A run stays on the version that it started with."),
    list,
  ];
}

function versions(live, name) {
  const list = h(".stack");
  live.every(5000, async () => showEach(list, (await api.versions(name)).reverse(), version));
  const runs = link(`#/runs?${new URLSearchParams({ workflow: name })}`, "Its runs");
  return [
    heading(name, "Each version, and how what it may touch has changed.", runs, startButton(name)),
    list,
  ];
}

function version({ version: { name, version, source, manifest, published_at }, added, removed }) {
  const program = h("div");
  const ontoggle = async () => {
    if (program.hasChildNodes()) return;
    try {
      const stored = await api.workflowProgram(`${name}@${version}`);
      const view = programView(stored);
      const schema = stored.views?.manifest.params;
      const params = schema && [h("h3", "Params"), h("pre", JSON.stringify(schema, null, 2))];
      fill(program, h(".split", view.topology, view.source), params);
    } catch (error) {
      fill(program, h("p.problem", error.message));
    }
  };
  const touched = Object.entries(manifest).map(([section, names]) => [
    section,
    names.length && chips(names),
  ]);
  return card(
    [
      `Version ${version} `,
      muted("published ", moment(published_at), " · ", code(source.slice(0, 12))),
    ],
    h(
      ".body",
      version > 1 && difference(added, removed, version - 1),
      facts(Object.fromEntries(touched)),
      h("details", { ontoggle }, h("summary", "Topology and source"), program),
    ),
  );
}

function difference(added, removed, previous) {
  const changes = Object.keys({ ...added, ...removed }).map((section) => [
    section,
    [
      chips(added[section] ?? [], "chip.added", "+ "),
      chips(removed[section] ?? [], "chip.removed", "− "),
    ],
  ]);
  if (!changes.length) return muted(`The manifest is the same as in version ${previous}.`);
  return h(
    ".changes",
    h("h3", `Changes from version ${previous}`),
    facts(Object.fromEntries(changes)),
  );
}

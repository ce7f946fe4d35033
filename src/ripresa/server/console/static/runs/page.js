// The first page: the search box, the runs that need a person, and the newest runs.

import * as api from "../api.js";
import { h, show } from "../dom.js";
import { empty, heading, link, muted } from "../parts.js";
import { startButton } from "../start.js";
import { bulkButton, CANCEL, RETRY } from "./bulk.js";
import { address, filterBar, filterText, queryOf } from "./filters.js";
import { causes, tiles } from "./problems.js";
import { search } from "./search.js";
import { runTable } from "./table.js";

const PAGE = 50;
// The counts can be narrowed by the other filters, but not by these.
const HIDE_PROBLEMS = ["search", "status", "waiting_for", "error", "after"];

export function runs({ live, query }) {
  const { after, ...initial } = query;
  const [overview, list] = [h(".stack"), h(".stack")];
  let filters = query;
  let searched, showsAllCauses;

  const update = live.every(2000, async () => {
    const asked = filters;
    if (searched === asked) return; // A search reads many journals, so it is not repeated.
    const { workflow, since, label } = queryOf(asked);
    const [problems, page] = await Promise.all([
      !HIDE_PROBLEMS.some((name) => asked[name]) && api.problems({ workflow, since, label }),
      find(asked),
    ]);
    if (asked !== filters) return;
    if (asked.search) searched = asked;
    const showAll = showsAllCauses ? undefined : showAllCauses;
    show(
      overview,
      { problems, asked, showsAllCauses },
      () => problems && [tiles(problems, asked), causes(problems, asked, { onActed, showAll })],
    );
    show(list, { page, asked }, () => listing(page, asked, onActed));
  });

  function showAllCauses() {
    showsAllCauses = true;
    update();
  }

  function onActed() {
    searched = undefined;
    update();
  }

  function onFilter(changed) {
    filters = changed;
    history.replaceState(history.state, "", address(filters));
    if (filters.search) show(list, "searching", () => empty("Searching…"));
    update();
  }

  return [heading("Runs", null, startButton()), filterBar(initial, onFilter), overview, list];
}

function find(filters) {
  const { after, built_in = false } = filters;
  const query = { ...queryOf(filters), built_in, after, limit: PAGE };
  return filters.search ? search(filters.search, query) : api.runs(query);
}

/** An action is offered only if the filters ask for runs that it applies to. */
function bulkActions({ status, error, waiting_for }) {
  const isBroken = status ? ["failed", "halted"].includes(status) : error;
  const isUnfinished = status
    ? ["pending", "running", "waiting", "halted"].includes(status)
    : waiting_for;
  return [isBroken && RETRY, isUnfinished && CANCEL].filter(Boolean);
}

function listing({ runs, next, reach, narrowing }, { after, ...filters }, onActed) {
  const isFiltered = Object.keys(filters).length > 0;
  const which = `every run that matches ${filterText(filters)}`;
  const offer = (action) =>
    bulkButton(action, which, { ...queryOf(filters), ...narrowing }, onActed);
  const offers = h(".actions", bulkActions(filters).map(offer));
  const title = after ? "Older" : isFiltered ? "Matches" : "Newest";
  const none = isFiltered || after ? "No run here matches." : "There are no runs yet.";
  return [
    reach && h("p.reach", muted(reach)),
    runs.length
      ? h("section.card", h("header", h("h2", title), offers), runTable(runs))
      : empty(none),
    h(
      ".actions",
      after && link(address(filters), "Newest runs"),
      next &&
        link(address({ ...filters, after: next }), reach ? "Search older runs" : "Older runs"),
    ),
  ];
}

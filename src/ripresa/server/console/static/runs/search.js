// Finding runs by what a person typed: an id, part of one, a label or a value.

import * as api from "../api.js";
import { clock, count, exact } from "../format.js";

const LABEL = /^\w[\w.-]*=./;

/** Gives a page of runs, the query that found them, and `reach`, which says how far it looked. */
export async function search(text, query) {
  // A whole id is found however old its run is, and whatever the filters say.
  const [named, page] = await Promise.all([
    !query.after && api.run(text).catch(api.ifRefused(undefined)),
    byLabel(text, query).then((found) => found ?? byText(text, query)),
  ]);
  const runs =
    named?.id === text ? [named, ...page.runs.filter(({ id }) => id !== text)] : page.runs;
  return {
    ...page,
    runs,
    reach: `${page.reach} The statuses are as of ${clock(Date.now() / 1000)}.`,
  };
}

async function byLabel(text, query) {
  if (!LABEL.test(text)) return undefined;
  const narrowing = { label: [...(query.label || []), text] };
  const page = await api.runs({ ...query, ...narrowing }).catch(api.ifRefused(undefined));
  if (!page?.runs.length) return undefined;
  return { ...page, narrowing, reach: "These runs have that label." };
}

async function byText(text, query) {
  const narrowing = { search: text };
  const page = await api.runs({ ...query, ...narrowing });
  const scanned = `Searched ${count(page.scanned, "run")}`;
  const reach = page.scanned_to
    ? `${scanned}, back to ${exact(page.scanned_to)}. Older ones have not been searched.`
    : `${scanned}, ${page.next ? "until this page was full" : "back to the oldest"}.`;
  return { ...page, narrowing, reach };
}

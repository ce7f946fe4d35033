// Which published version of its workflow a run is on.

import * as api from "../api.js";
import { code, href, link, muted } from "../parts.js";

/** A run that was started from a file has only the hash of its source. */
export async function versionOf({ workflow, created_at }, hash) {
  const all = await api.versions(workflow).catch(api.ifRefused([]));
  const same = all.map((each) => each.version).filter((each) => each.source === hash);
  // The same source may have been published more than once.
  const own = same.findLast((each) => each.published_at <= created_at) ?? same.at(-1);
  return { workflow, hash, version: own?.version, latest: all.at(-1)?.version.version };
}

export function versionText({ workflow, hash, version, latest }) {
  const source = code(hash.slice(0, 12));
  if (!version) return source;
  return [
    link(href("workflows", workflow), `${workflow}@${version}`),
    muted(version < latest && ` (the latest is ${latest})`, " ", source),
  ];
}

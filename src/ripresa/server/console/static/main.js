// The shell: signing in, the navigation, and which page an address shows.

import * as api from "./api.js";
import { fill, h } from "./dom.js";
import { refreshMoments, timeZone } from "./format.js";
import { Live } from "./live.js";
import { approvals } from "./pages/approvals.js";
import { entities } from "./pages/entities.js";
import { lanes } from "./pages/lanes.js";
import { workers } from "./pages/workers.js";
import { workflows } from "./pages/workflows.js";
import { attempt, button, code, empty, field, heading, href } from "./parts.js";
import { run } from "./run/page.js";
import { runs } from "./runs/page.js";
import { schedules } from "./schedules/page.js";
import * as tokens from "./tokens.js";
import * as unanswered from "./unanswered.js";
import * as visits from "./visits.js";

// A page is a function of `{live, path, query}` that gives its elements.
const PAGES = new Map([
  ["runs", ["Runs", (place) => (place.path.length ? run(place) : runs(place))]],
  ["approvals", ["Approvals", approvals]],
  ["workflows", ["Workflows", workflows]],
  ["entities", ["Entities", entities]],
  ["schedules", ["Schedules", schedules]],
  ["workers", ["Workers", workers]],
  ["lanes", ["Lanes", lanes]],
]);
const COUNTED_APPROVALS = 50;

const banner = h("p.problem.banner", { role: "alert" });
const main = h("main", { tabindex: -1 });
const brand = () => h("span.brand", h("img", { src: "console/icon.svg", alt: "" }), "Ripresa");
let pageLife, shellLife;

function showSignIn(reason) {
  pageLife?.end();
  shellLife?.end();
  api.signOut();
  tokens.forget();
  document.title = "Sign in · Ripresa";
  const token = h("input", { type: "password", required: true, autocomplete: "off" });
  const problem = h("p.problem", { role: "alert" }, reason);
  const controls = h("fieldset", field("Token", token), problem, h("button.primary", "Sign in"));
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(controls, problem, () => enter(token.value.trim()));
  };
  const hint = h(
    "p.muted",
    "Paste a token, or open the link that ",
    code("ripresa serve"),
    " printed. To make a token, run ",
    code("ripresa token create"),
    ".",
  );
  fill(
    document.body,
    h("main.sign-in", h("form.card", { onsubmit }, h("h1", brand()), hint, controls)),
  );
  token.focus();
}

/**
 * Signing out forgets the unanswered requests, so the next person cannot send them. A refused token
 * keeps them.
 */
function signOut() {
  unanswered.clear();
  showSignIn();
}

function signOutEverywhere() {
  tokens.signOutOtherTabs();
  signOut();
}

async function enter(token) {
  const session = await api.signIn(token, showSignIn);
  if (!session) return;
  tokens.keep(token);
  const { name, scopes } = session;
  const waiting = h("span.count");
  const tab = ([key, [title]]) =>
    h("a", { href: href(key) }, title, key === "approvals" && waiting);
  const who = h("span.muted", { title: `Scopes: ${scopes.join(", ")}` }, name);
  fill(
    document.body,
    button("Skip to the page", () => main.focus(), "skip"),
    h(
      "header.top",
      brand(),
      h("nav", { "aria-label": "Pages" }, [...PAGES].map(tab)),
      h(".actions", who, button("Sign out", signOutEverywhere, "quiet")),
    ),
    banner,
    main,
    h("footer.muted", `Times are in ${timeZone}.`),
  );
  shellLife?.end();
  shellLife = new Live(h("p"));
  shellLife.every(3000, async () => {
    const { approvals, next } = await api.approvals({ limit: COUNTED_APPROVALS });
    fill(waiting, approvals.length > 0 && `${approvals.length}${next ? "+" : ""}`);
  });
  showPage();
}

function showPage() {
  pageLife?.end();
  pageLife = new Live(banner, visits.arrive(main));
  const [address, search] = location.hash.replace(/^#\/?/, "").split("?");
  const [name, ...path] = (address || "runs").split("/");
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.hash === href(name) ? "page" : null;
  }
  const [, page = notFound] = PAGES.get(name) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    fill(main, page({ live: pageLife, path: path.map(decodeURIComponent), query }));
  } catch (error) {
    if (!(error instanceof URIError)) throw error;
    fill(main, notFound());
  }
}

const notFound = () => [heading("Not found"), empty("There is no page at this address.")];

/** Keeps trying a token that nobody has to type. Only a refusal gives it up, and an outage does not. */
function resume(token) {
  pageLife?.end();
  shellLife?.end();
  tokens.keep(token);
  fill(document.body, banner, h("main.sign-in", h("h1", brand()), h("p.muted", "Signing in…")));
  shellLife = new Live(banner);
  shellLife.every(2000, () =>
    enter(token).catch((error) =>
      api.isRefusal(error) ? showSignIn(error.message) : Promise.reject(error),
    ),
  );
}

function start() {
  const given = location.hash.match(/^#token=(.+)/)?.[1];
  if (given) history.replaceState(null, "", "#/runs");
  const token = given ?? tokens.kept();
  if (token) return resume(token);
  showSignIn();
  tokens.askOtherTabs();
}

addEventListener("hashchange", () => {
  if (location.hash.startsWith("#token=")) return start();
  if (!main.isConnected) return;
  document.querySelector("dialog")?.close();
  visits.leave();
  showPage();
  main.focus({ preventScroll: true });
});
tokens.listen({ onOffer: resume, onSignOut: signOut });
setInterval(refreshMoments, 1000);
if (JSON.rawJSON) start();
else fill(document.body, empty("This browser cannot show long integers exactly. Use a newer one."));

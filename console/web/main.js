// The frame around every page: navigation, search, theme and keys. The address says which page shows.

import { get, identity, Problem, pageUrl } from "./api.js";
import { fill, go, h, reload } from "./dom.js";
import { ago, compact } from "./format.js";
import { audit } from "./pages/audit.js";
import { cluster } from "./pages/cluster.js";
import { deadLetters } from "./pages/dead-letters.js";
import { groups } from "./pages/groups.js";
import { jobs } from "./pages/jobs.js";
import { overview } from "./pages/overview.js";
import { topics } from "./pages/topics.js";
import { trace } from "./pages/trace.js";
import { transactions, unsettled } from "./pages/transactions.js";
import { button, failure, heading } from "./parts/basics.js";
import { icon } from "./parts/icons.js";
import { signInPage, signOut } from "./parts/sign-in.js";

const POLL_MS = 3000;

/**
 * `key` leads to a page when it is pressed after G.
 * @type {{ path: string, title: string, key: string, sign: import("./parts/icons.js").IconName,
 *   draw: (route: Route) => Promise<Child>, waiting?: (counts: Api.Counts) => number }[]}
 */
const PAGES = [
  { path: "", title: "Overview", key: "o", sign: "overview", draw: overview },
  { path: "topics", title: "Topics", key: "t", sign: "topics", draw: topics },
  { path: "groups", title: "Groups", key: "g", sign: "groups", draw: groups },
  {
    path: "transactions",
    title: "Transactions",
    key: "x",
    sign: "transactions",
    draw: transactions,
    waiting: (counts) => unsettled(counts).parked + unsettled(counts).conflict,
  },
  {
    path: "dead-letters",
    title: "Dead letters",
    key: "d",
    sign: "letters",
    draw: deadLetters,
    waiting: (counts) => counts.dead_letters.reduce((sum, it) => sum + it.open, 0),
  },
  {
    path: "jobs",
    title: "Jobs",
    key: "j",
    sign: "jobs",
    draw: jobs,
    waiting: (counts) => counts.running_jobs,
  },
  { path: "audit", title: "Audit", key: "a", sign: "audit", draw: audit },
  { path: "cluster", title: "Cluster", key: "c", sign: "cluster", draw: cluster },
];

const main = h("main");
const search = h("input", {
  type: "search",
  required: true,
  spellcheck: "false",
  placeholder: "Find a message by id or business key",
  "aria-label": "Find a message by id or business key",
});
const connection = h("span", { role: "status" });
const missing = h("a", { class: "badge bad", href: pageUrl(["cluster"]) });
const account = h("span", "account");
const entries = PAGES.map((page) => {
  const counter = h("span", `badge ${page.path === "jobs" ? "info" : "bad"}`);
  const anchor = h(
    "a",
    { href: pageUrl([page.path]), title: `G, then ${page.key.toUpperCase()}` },
    icon(page.sign),
    page.title,
    counter,
  );
  return { page, anchor, counter };
});

let visits = 0;

async function showPage() {
  const visit = ++visits;
  const [path, ...rest] = location.hash.slice("#/".length).split("?");
  const [section, name = ""] = path.split("/");
  const query = new URLSearchParams(rest.join("?"));
  const page =
    section === "trace"
      ? { title: "Search", draw: trace }
      : (PAGES.find((it) => it.path === section) ?? PAGES[0]);
  document.title = `${page.title} · Halfmoon`;
  document.querySelector("dialog")?.close();
  search.value = query.get("find") ?? "";
  for (const entry of entries) entry.anchor.ariaCurrent = entry.page === page ? "page" : null;
  main.ariaBusy = "true";
  const draw = async () => page.draw({ name: decodeURIComponent(name), query });
  const content = await draw().catch((error) => [
    heading(page.title, null, button("Try again", reload)),
    failure(error),
  ]);
  if (visit !== visits) return;
  fill(main, content);
  main.ariaBusy = null;
  if (document.activeElement !== search || section === "trace") main.querySelector("h1")?.focus();
}

async function showCounts() {
  /** @type {Api.Counts | null} */
  let counts = null;
  let isLive = true;
  try {
    counts = await get(["counts"]);
  } catch (error) {
    isLive = error instanceof Problem && error.code === "forbidden";
  }
  const isWholeAgain = counts && missing.textContent && Date.now() - missedAt > 2 * POLL_MS;
  if (isWholeAgain && !document.querySelector("dialog")) {
    fill(missing, null);
    reload();
  }
  const state = isLive ? "Live" : "No answer";
  connection.className = `connection ${isLive ? "good" : "bad"}`;
  if (connection.textContent !== state) fill(connection, h("i"), state);
  for (const { page, counter } of entries) {
    const waiting = counts && page.waiting?.(counts);
    fill(counter, waiting ? compact(waiting) : null);
  }
  for (const time of document.querySelectorAll("time")) fill(time, ago(Date.parse(time.dateTime)));
}

let missedAt = 0;

/**
 * Names the shards that an answer has left out. They stay named until the page has been drawn with them.
 * @param {Event} event
 */
function showMissing(event) {
  missedAt = Date.now();
  fill(missing, event instanceof CustomEvent && `Without ${event.detail}`);
}

function switchTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", dataset.theme);
}

let previousKey = "";

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isBusy = document.querySelector("dialog, select:focus, input:focus:not([type=checkbox])");
  if (isBusy || event.ctrlKey || event.metaKey || event.altKey) return;
  const page = previousKey === "g" && PAGES.find((it) => it.key === event.key);
  previousKey = page ? "" : event.key;
  if (page) go(pageUrl([page.path]));
  if (event.key === "/") {
    event.preventDefault();
    search.focus();
    search.select();
  }
}

/** @param {Event} event */
function onSearch(event) {
  event.preventDefault();
  go(pageUrl(["trace"], { find: search.value.trim() }));
}

document.documentElement.dataset.theme = localStorage.getItem("theme") ?? "";
fill(
  document.body,
  h(
    "aside",
    "sidebar",
    h("a", { class: "brand", href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "Halfmoon"),
    h(
      "nav",
      { "aria-label": "Pages" },
      entries.map((entry) => entry.anchor),
    ),
    h("footer", {}, h("a", { href: "metrics" }, "Metrics"), h("a", { href: "api/openapi.json" }, "API")),
  ),
  h(
    "div",
    "topbar",
    h("form", { role: "search", onsubmit: onSearch }, icon("search"), search, h("kbd", {}, "/")),
    missing,
    connection,
    account,
    h(
      "button",
      {
        type: "button",
        class: "button quiet",
        "aria-label": "Switch between light and dark",
        onclick: switchTheme,
      },
      icon("theme"),
    ),
  ),
  main,
);

const signedIn = new AbortController();
const { signal } = signedIn;
const polling = setInterval(() => document.hidden || showCounts(), POLL_MS);
addEventListener(
  "signedout",
  () => {
    signedIn.abort();
    clearInterval(polling);
    fill(document.body, signInPage());
    document.title = "Sign in · Halfmoon";
  },
  { signal },
);
identity.user = (await get(["identity"]).catch(() => null))?.user?.name ?? "";
if (identity.user) fill(account, h("span", "clipped", identity.user), button("Sign out", signOut, "quiet"));
addEventListener("missingshards", showMissing, { signal });
addEventListener("keydown", onKey, { signal });
for (const show of signal.aborted ? [] : [showPage, showCounts]) {
  addEventListener("hashchange", show, { signal });
  show();
}

// The small pieces that pages are made of.

import { pageUrl } from "../api.js";
import { go, h } from "../dom.js";
import { ago, capitalized, instant, words } from "../format.js";
import { icon } from "./icons.js";

/** The API's words, by the colour that each has wherever it appears. */
const TONES = {
  good: "committed commit consumed finished done online published replayed accepted closed leader",
  warn: "warning retrying retried unknown cancelled retries_exhausted given_up resent expire expired",
  bad: "critical parked conflict contradicted dead died failed dropped mixed_subscriptions unreadable_body already_committed already_rolled_back topic_deleted",
  info: "notice open running waiting stored checks_resumed learner",
};

/** @param {string} word */
export const tone = (word) =>
  Object.entries(TONES).find(([, members]) => members.split(" ").includes(word))?.[0] ?? "plain";

/** @type {(word: string, label?: string) => HTMLElement} */
export const badge = (word, label = words(word)) => h("span", `badge ${tone(word)}`, label);

/** @type {(page: string, name: string) => HTMLElement} */
export const link = (page, name) => h("a", { href: pageUrl([page, name]) }, name);

/** @type {(label: string, onclick: () => void, kind?: string) => HTMLButtonElement} */
export const button = (label, onclick, kind = "") =>
  h("button", { type: "button", class: `button ${kind}`, onclick }, label);

/** @type {(text: Child) => HTMLElement} */
export const muted = (text) => h("span", "muted", text);

/** @param {number | null} at */
export const when = (at) =>
  at === null ? muted("–") : h("time", { datetime: new Date(at).toISOString(), title: instant(at) }, ago(at));

/**
 * Leads to a message's timeline, under its business keys if it has any.
 * @param {Api.Message} message
 */
export function messageLink({ id, offset_id, keys }) {
  const href = pageUrl(["trace"], { find: offset_id });
  return h("a", { href, class: keys.length ? "clipped" : "clipped mono", title: id }, keys.join(" ") || id);
}

/**
 * Text in which commands stand between backticks.
 * @param {string} text
 */
export const withCommands = (text) =>
  text.split("`").map((part, index) => (index % 2 ? h("code", {}, part) : part));

/** @param {unknown} error */
export const failure = (error) =>
  h(
    "p",
    { class: "callout bad", role: "alert" },
    withCommands(`${capitalized(error instanceof Error ? error.message : String(error))}.`),
  );

/** @type {(title: Child, about: Child, ...actions: Child[]) => HTMLElement} */
export const heading = (title, about, ...actions) =>
  h(
    "header",
    "heading",
    h("div", {}, h("h1", { tabindex: -1 }, title), h("p", {}, about)),
    h("div", "actions", actions),
  );

/** @type {(title: Child, content: Child, aside?: Child) => HTMLElement} */
export const card = (title, content, aside) =>
  h("section", "card", title && h("header", {}, h("h2", {}, title), aside), content);

/** @type {(name: import("./icons.js").IconName, title: string, advice: string) => HTMLElement} */
export const empty = (name, title, advice) =>
  h("div", "empty", icon(name), h("strong", {}, title), h("p", {}, withCommands(advice)));

/** @param {{ label: string, value: Child, note?: Child, href?: string, alarm?: boolean }[]} figures */
export const tiles = (figures) =>
  h(
    "div",
    "tiles",
    figures.map(({ label, value, note, href, alarm }) =>
      h(
        href ? "a" : "div",
        { class: "tile", href },
        muted(label),
        h("strong", { class: alarm && "bad" }, value),
        note && h("small", {}, note),
      ),
    ),
  );

/** @param {[string, Child][]} entries */
export const facts = (entries) =>
  h(
    "dl",
    "facts",
    entries.map(([label, value]) => [h("dt", {}, label), h("dd", {}, value)]),
  );

/** @type {(label: string, control: HTMLElement) => HTMLElement} */
export const field = (label, control) => h("label", "field", h("span", {}, label), control);

/** @type {(name: string, options: [string, string][], chosen?: string | null) => HTMLSelectElement} */
export const choice = (name, options, chosen) =>
  h(
    "select",
    { name },
    options.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );

/** @param {{ label: Child, href: string, current: boolean }[]} items */
export const tabs = (items) =>
  h(
    "nav",
    "tabs",
    items.map(({ label, href, current }) => h("a", { href, "aria-current": current && "true" }, label)),
  );

/**
 * A form for the API's filter, which lives in the page's address so that it can be shared.
 * @param {string[]} page
 * @param {URLSearchParams} query
 * @param {string[]} reasons
 */
export function filterForm(page, query, reasons) {
  /** @type {(label: string, name: string, more?: object) => HTMLElement} */
  const input = (label, name, more) =>
    field(label, h("input", { name, value: query.get(name), spellcheck: "false", ...more }));
  const anyReason = ["", ...reasons].map((it) => /** @type {[string, string]} */ ([it, words(it || "any")]));
  const extras = h(
    "details",
    { open: ["since", "until", "sql"].some((name) => query.has(name)) },
    h("summary", {}, "Time and SQL"),
    h(
      "div",
      {},
      input("Since", "since", { type: "datetime-local" }),
      input("Until", "until", { type: "datetime-local" }),
      input("SQL92 condition", "sql", { placeholder: "region = 'eu' AND total > 100", class: "mono" }),
    ),
  );
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const values = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
    go(pageUrl(page, Object.fromEntries([...query, ...values])));
  };
  const form = h(
    "form",
    { class: "filters", "aria-label": "Filter", onsubmit },
    h(
      "div",
      {},
      input("Topic", "topic"),
      input("Tag", "tag"),
      input("Key", "key"),
      field("Reason", choice("reason", anyReason, query.get("reason"))),
      h("button", "button", "Filter"),
      query.size > 0 && h("a", { class: "button quiet", href: pageUrl(page) }, "Clear"),
    ),
    extras,
  );
  return form;
}

/**
 * The filter in a page's address, as the API takes it.
 * @param {URLSearchParams} query
 * @returns {Api.Filter}
 */
export const filterOf = (query) =>
  Object.fromEntries(
    [...query].map(([name, value]) => [
      name,
      ["since", "until"].includes(name) ? new Date(value).getTime() : value,
    ]),
  );

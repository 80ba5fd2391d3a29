// A group's dead letters: filter, select, preview, and replay or discard.

import { apiUrl, get, pageUrl } from "../api.js";
import { h } from "../dom.js";
import { number } from "../format.js";
import {
  badge,
  card,
  empty,
  failure,
  filterForm,
  filterOf,
  heading,
  messageLink,
  muted,
  tabs,
  when,
} from "../parts/basics.js";
import { jobButtons } from "../parts/repairs.js";
import { selectableTable } from "../parts/table.js";

const ABOUT = "Messages that a group gave up on. They wait here until you decide.";
const REASONS = ["retries_exhausted", "given_up", "mixed_subscriptions", "unreadable_body"];

const none = () =>
  empty(
    "good",
    "No dead letters",
    "A message that fails its last retry appears here, ready to be replayed once the cause is fixed.",
  );

/** @param {Route} route */
export async function deadLetters({ name, query }) {
  /** @type {Api.Counts} */
  const { dead_letters: groups } = await get(["counts"]);
  const group = name || groups[0]?.group;
  if (!group) return [heading("Dead letters", ABOUT), card(null, none())];
  if (!groups.some((it) => it.group === group)) groups.push({ group, open: 0, oldest_at: 0 });

  const path = ["groups", group, "dead-letters"];
  const filter = filterOf(query);
  const list = await selectableTable({
    /** @returns {Promise<Api.Page<Api.DeadLetter>>} */
    load: (from) => get(path, { ...filter, from }),
    filter,
    columns: [
      ["Message", messageLink],
      ["Topic", (it) => it.topic],
      ["Tag", (it) => h("span", "clipped", it.tag ?? muted("–"))],
      ["Reason", (it) => badge(it.reason)],
      ["Deliveries", (it) => it.deliveries, "number"],
      ["Died", (it) => when(it.dead_at), "number"],
    ],
    actions: (selection) => jobButtons(["discard", "replay"], selection, group),
    whenEmpty: query.size
      ? empty("search", "No dead letter matches", "Every condition must hold. Try fewer of them.")
      : none(),
  }).catch(failure);
  const exports = Object.entries({ csv: "Export CSV", jsonl: "Export JSON Lines" }).map(([format, label]) =>
    h(
      "a",
      {
        class: "button",
        href: apiUrl([...path, "export"], { ...filter, format }),
        download: `${group}-dead-letters.${format}`,
      },
      label,
    ),
  );
  return [
    heading("Dead letters", ABOUT, exports),
    tabs(
      groups.map((it) => ({
        label: [it.group, muted(number(it.open))],
        href: pageUrl(["dead-letters", it.group]),
        current: it.group === group,
      })),
    ),
    card(null, [filterForm(["dead-letters", group], query, REASONS), list]),
  ];
}

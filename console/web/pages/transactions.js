// The transactions that have no verdict, or two, each with why it waits.

import { get, pageUrl } from "../api.js";
import { h } from "../dom.js";
import { number, words } from "../format.js";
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

const REASONS = ["not_checked", "no_producer", "answers_unknown", "no_answer", "contradicted"];

/** @type {(state: string | null) => Api.Action[]} */
export const actionsFor = (state) =>
  state === "conflict" ? ["accept", "commit"] : ["check", "rollback", "commit"];

/** @param {Api.Counts} counts */
export function unsettled({ transactions }) {
  /** @param {"open" | "parked" | "conflicts"} state */
  const total = (state) => transactions.reduce((sum, group) => sum + group[state], 0);
  return { open: total("open"), parked: total("parked"), conflict: total("conflicts") };
}

/** @param {Route} route */
export async function transactions({ query }) {
  const filter = filterOf(query);
  const state = query.get("state");
  const list = selectableTable({
    /** @returns {Promise<Api.Page<Api.Transaction>>} */
    load: (from) => get(["transactions"], { ...filter, from }),
    filter,
    columns: [
      ["Message", messageLink],
      ["State", (it) => badge(it.state)],
      ["Why it waits", (it) => it.explanation, "prose"],
      ["Topic", (it) => it.topic],
      ["Producer group", (it) => it.producer_group],
      ["Checks", (it) => it.checks, "number"],
      ["Sent", (it) => when(it.stored_at), "number"],
    ],
    actions: (selection) => jobButtons(actionsFor(state), selection),
    whenEmpty: query.size
      ? empty(
          "search",
          "No transaction matches",
          "Settled transactions are not listed. The search box finds those by id or key.",
        )
      : empty(
          "good",
          "Every transaction has its verdict",
          "A half message whose commit or rollback does not arrive appears here, with the reason.",
        ),
  }).catch(failure);
  const counts = Object.entries(unsettled(await get(["counts"])));
  const group = query.get("producer_group");
  return [
    heading("Transactions", [
      "Half messages that wait for a verdict, or got two",
      group && [", of ", h("strong", {}, group)],
      ".",
    ]),
    tabs([
      { label: "All", href: pageUrl(["transactions"]), current: !state },
      ...counts.map(([name, amount]) => ({
        label: [words(name), muted(number(amount))],
        href: pageUrl(["transactions"], { state: name }),
        current: name === state,
      })),
    ]),
    card(null, [filterForm(["transactions"], query, REASONS), await list]),
  ];
}

// Tables: plain ones, and ones that load a page at a time and whose rows can be selected.

import { nextFilled } from "../api.js";
import { fill, h } from "../dom.js";
import { number } from "../format.js";
import { button, failure } from "./basics.js";

const MOST_IDS = 1000;

/**
 * @template Row
 * @typedef {[heading: Child, cell: (row: Row) => Child, kind?: string]} Column
 */

/** @type {<Row>(columns: Column<Row>[], row: Row) => HTMLElement} */
const line = (columns, row) =>
  h(
    "tr",
    {},
    columns.map(([, cell, kind]) => h("td", { class: kind }, cell(row))),
  );

/** @type {(row: unknown) => string | undefined} */
const shardOf = (row) => Object(row).shard;

/** @type {<Row>(columns: Column<Row>[], rows: Row[]) => Column<Row>[]} */
const withShard = (columns, rows) => (shardOf(rows[0]) ? [...columns, ["Shard", shardOf]] : columns);

/**
 * Rows that are on a shard get a column for it.
 * @template Row
 * @param {Row[]} rows
 * @param {Column<Row>[]} ownColumns
 */
export function table(rows, ownColumns) {
  const columns = withShard(ownColumns, rows);
  const head = h(
    "tr",
    {},
    columns.map(([title, , kind]) => h("th", { scope: "col", class: kind }, title)),
  );
  return h(
    "div",
    "scroll",
    h(
      "table",
      {},
      h("thead", {}, head),
      h(
        "tbody",
        {},
        rows.map((row) => line(columns, row)),
      ),
    ),
  );
}

/**
 * @template Row
 * @param {(from: number | null) => Promise<Api.Page<Row>>} load
 * @param {Column<Row>[]} columns
 * @param {Child} whenEmpty
 */
export async function pagedTable(load, columns, whenEmpty) {
  let page = await nextFilled(load);
  if (!page.items.length) return whenEmpty;
  const view = table(page.items, columns);
  const foot = h("footer", { class: "more", hidden: page.next === null });
  const more = button("Show more", async () => {
    more.disabled = true;
    try {
      page = await nextFilled(load, page.next);
      view
        .querySelector("tbody")
        ?.append(...page.items.map((row) => line(withShard(columns, page.items), row)));
      foot.hidden = page.next === null;
    } catch (error) {
      fill(foot, failure(error), more);
    }
    more.disabled = false;
  });
  foot.append(more);
  return [view, foot];
}

/**
 * A table of messages with a bar of actions on those that are ticked.
 * @template {Api.Message} Row
 * @param {object} of
 * @param {(from: number | null) => Promise<Api.Page<Row>>} of.load
 * @param {Api.Filter} of.filter What `load` applies.
 * @param {Column<Row>[]} of.columns
 * @param {(selection: () => Api.Selection) => HTMLButtonElement[]} of.actions
 * @param {Child} of.whenEmpty
 */
export async function selectableTable({ load, filter, columns, actions, whenEmpty }) {
  /** @type {HTMLInputElement[]} */
  const boxes = [];
  let isComplete = false;
  const all = h("input", { type: "checkbox", "aria-label": "Select all that match" });
  const ids = () => boxes.filter((box) => box.checked).map((box) => box.value);
  // Ids mean exactly what was seen. Only a filter reaches what is not on the page.
  const isByFilter = () => all.checked && (!isComplete || boxes.length > MOST_IDS);
  const everything = Object.keys(filter).length ? { filter } : { all: true };
  const buttons = actions(() => (isByFilter() ? everything : { ids: ids() }));
  const summary = h("span", { role: "status" });
  const update = () => {
    const ticked = ids().length;
    all.indeterminate = ticked > 0 && !all.checked;
    for (const action of buttons) action.disabled = ticked === 0;
    const selected = isByFilter()
      ? "All that match are selected, also those not shown"
      : `${number(ticked)} selected`;
    fill(summary, ticked ? selected : "Nothing selected");
  };
  all.addEventListener("change", () => {
    for (const box of boxes) box.checked = all.checked;
    update();
  });
  const onchange = () => {
    all.checked = isComplete && ids().length === boxes.length;
    update();
  };
  /** @param {Row} row */
  const tick = ({ offset_id, id, keys }) => {
    const label = `Select ${keys.join(" ") || id}`;
    const box = h("input", {
      type: "checkbox",
      value: offset_id,
      checked: all.checked,
      "aria-label": label,
      onchange,
    });
    boxes.push(box);
    return box;
  };
  /** @type {typeof load} */
  const loadAndNote = async (from) => {
    const page = await load(from);
    isComplete = page.next === null;
    return page;
  };
  const view = await pagedTable(loadAndNote, [[all, tick, "tick"], ...columns], whenEmpty);
  update();
  return [boxes.length > 0 && h("div", "toolbar", summary, h("div", "actions", buttons)), view];
}

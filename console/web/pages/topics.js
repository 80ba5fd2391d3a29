// Topics: the list, and one topic with its queues and readers.

import { get, pageUrl, send } from "../api.js";
import { go, h, live } from "../dom.js";
import { count, duration, number } from "../format.js";
import { badge, button, card, empty, field, heading, link, tabs, tiles, when } from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { offerDeletion } from "../parts/repairs.js";
import { table } from "../parts/table.js";

/** @param {Api.Topic} topic */
function access({ readable, writable }) {
  if (readable && writable) return badge("", "Read and write");
  return badge("warning", readable ? "Read only" : writable ? "Write only" : "Closed");
}

function offerCreation() {
  const name = h("input", { required: true, spellcheck: "false", placeholder: "orders" });
  const queues = h("input", { type: "number", min: 1, max: 1024, placeholder: "8" });
  ask({
    title: "Create a topic",
    content: [
      h("p", "muted", "A group can use as many members as the topic has queues."),
      h("div", "pair", field("Name", name), field("Queues", queues)),
    ],
    verb: "Create",
    act: async (actor) => {
      const body = { name: name.value.trim(), queues: queues.valueAsNumber || undefined };
      await send("POST", ["topics"], { body, ...actor });
      go(pageUrl(["topics", body.name]));
    },
  });
}

const HOUR_MS = 3_600_000;

/** @param {string} name */
function offerRetention(name) {
  const hours = h("input", { type: "number", min: 0.001, step: "any", placeholder: "The broker's" });
  /** @param {Api.Topic} topic */
  const prefill = (topic) => {
    if (topic.has_own_retention) hours.valueAsNumber = topic.retention_ms / HOUR_MS;
  };
  ask({
    title: `Retention of ${name}`,
    content: [
      h("p", "muted", "Older messages are deleted, unless a group has yet to consume them."),
      field("Hours", hours),
    ],
    verb: "Save",
    ready: get(["topics", name]).then(prefill),
    act: async (actor) => {
      const body = { retention_ms: Math.round(hours.valueAsNumber * HOUR_MS) || null };
      await send("PUT", ["topics", name, "retention"], { body, ...actor });
    },
  });
}

/** @param {boolean} showsSystem */
async function list(showsSystem) {
  /** @param {Api.Topic[]} all */
  const render = (all) => {
    const shown = all.filter((topic) => topic.system === showsSystem);
    if (!shown.length)
      return empty(
        "topics",
        "No topics yet",
        "Create one here, or send to it: `halfmoon send orders hello`.",
      );
    return table(shown, [
      ["Topic", (it) => link("topics", it.name)],
      ["Access", access],
      ["Queues", (it) => it.queues, "number"],
      ["Messages", (it) => number(it.messages), "number"],
      ["Last message", (it) => when(it.last_message_at), "number"],
    ]);
  };
  return [
    heading("Topics", "What producers send to.", button("Create topic…", offerCreation, "primary")),
    tabs([
      { label: "Yours", href: pageUrl(["topics"]), current: !showsSystem },
      { label: "The broker's own", href: pageUrl(["topics"], { system: true }), current: showsSystem },
    ]),
    card(null, await live(() => get(["topics"]), render)),
  ];
}

/** @param {Api.TopicDetail} topic */
function detail(topic) {
  const fullest = Math.max(1, ...topic.offsets.map(({ start, end }) => end - start));
  const readers = topic.groups.length
    ? table(topic.groups, [
        ["Group", (it) => link("groups", it.group)],
        ["Lag", (it) => number(it.lag), "number"],
      ])
    : empty("groups", "No group reads this topic", "A group appears here once it has consumed from it.");
  return [
    tiles([
      { label: "Messages", value: number(topic.messages), note: `in ${count(topic.queues, "queue")}` },
      { label: "Last message", value: when(topic.last_message_at) },
      {
        label: "Retention",
        value: duration(topic.retention_ms),
        note: topic.has_own_retention ? "this topic's own" : "the broker's",
      },
      {
        label: "Largest lag",
        value: number(Math.max(0, ...topic.groups.map((it) => it.lag))),
        note: `of ${count(topic.groups.length, "group")}`,
      },
    ]),
    card("Groups", readers),
    card(
      "Queues",
      table(topic.offsets, [
        ["Queue", (it) => it.queue],
        ["Share", (it) => h("progress", { value: it.end - it.start, max: fullest, "aria-label": "Share" })],
        ["First offset", (it) => number(it.start), "number"],
        ["Next offset", (it) => number(it.end), "number"],
        ["Last message", (it) => when(it.last_message_at), "number"],
      ]),
      access(topic),
    ),
  ];
}

/** @param {Route} route */
export async function topics({ name, query }) {
  if (!name) return list(query.has("system"));
  return [
    heading(
      name,
      "Topic",
      button("Retention…", () => offerRetention(name)),
      button("Delete…", () => offerDeletion("topic", name), "danger"),
    ),
    await live(() => get(["topics", name]), detail),
  ];
}

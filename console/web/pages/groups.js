// Consumer groups: the list, and one group with its members and its place in each queue.

import { get, pageUrl, send } from "../api.js";
import { fill, h, live, reload } from "../dom.js";
import { count, duration, number } from "../format.js";
import {
  badge,
  button,
  card,
  choice,
  empty,
  failure,
  field,
  heading,
  link,
  muted,
  tiles,
  when,
} from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { offerDeletion } from "../parts/repairs.js";
import { table } from "../parts/table.js";

/** @param {Api.Group} group */
const presence = ({ online }) => (online ? badge("online", `${online} online`) : badge("offline"));

/** @param {Api.Group[]} all */
function list(all) {
  const shown = all.filter((group) => !group.system);
  if (!shown.length) {
    return empty(
      "groups",
      "No consumer groups yet",
      "A group appears when its first member connects. Try `halfmoon consume orders --group shipping`.",
    );
  }
  return table(shown, [
    ["Group", (it) => link("groups", it.name)],
    ["Members", presence],
    ["Topics", (it) => it.topics.join(", ") || muted("–"), "prose"],
    ["Lag", (it) => number(it.lag), "number"],
    [
      "Dead letters",
      (it) =>
        it.dead_letters
          ? h("a", { class: "bad", href: pageUrl(["dead-letters", it.name]) }, number(it.dead_letters))
          : muted("0"),
      "number",
    ],
  ]);
}

/** @param {Api.Move[]} moves */
function describeMoves(moves) {
  /** @param {number} sign */
  const total = (sign) =>
    count(
      moves.reduce((sum, { from, to }) => sum + Math.max(0, sign * (to - from)), 0),
      "message",
    );
  return h("strong", {}, `The group would skip ${total(1)}, and get ${total(-1)} again.`);
}

/** @param {Api.GroupDetail} group */
function offerReset({ name, topics }) {
  const to = h("input", { type: "datetime-local", step: 1, required: true });
  const topic = choice(
    "topic",
    ["", ...topics].map((it) => [it, it || "All that it reads"]),
  );
  const previewed = h("div", { role: "status" });
  /** @type {(dry_run: boolean, actor?: object) => Promise<Api.Move[]>} */
  const reset = (dry_run, actor) =>
    send("POST", ["groups", name, "reset"], {
      body: { to: new Date(to.value).getTime(), topic: topic.value || undefined, dry_run },
      ...actor,
    });
  const onchange = async () => fill(previewed, to.value && (await reset(true).then(describeMoves, failure)));
  ask({
    title: `Reset the offsets of ${name}`,
    content: [
      h("p", "muted", "The group goes on with the first message that arrived at or after this time."),
      h("div", { class: "pair", onchange }, field("Time", to), field("Topic", topic)),
      previewed,
    ],
    verb: "Reset",
    isDangerous: true,
    act: (actor) => reset(false, actor).then(reload),
  });
}

/** @param {Api.GroupDetail} group */
function offerRetries({ name, retries }) {
  const limit = h("input", {
    type: "number",
    min: 0,
    value: retries.max_retries,
    placeholder: "As its members say",
  });
  const seconds = retries.retry_delays_ms?.map((ms) => ms / 1000).join(" ");
  const delays = h("input", {
    value: seconds,
    pattern: String.raw`\s*(\d+(\.\d+)?(,?\s+|$))*`,
    title: "Numbers with spaces between them, as in 1 10 60",
    placeholder: "The broker's delays",
  });
  ask({
    title: `Retries of ${name}`,
    content: [
      h("p", "muted", "The last wait repeats. After its last retry, a message becomes a dead letter."),
      h("div", "pair", field("Most retries", limit), field("Seconds before each", delays)),
    ],
    verb: "Save",
    act: (actor) => {
      const retry_delays_ms = delays.value.match(/[\d.]+/g)?.map((it) => Math.round(Number(it) * 1000));
      const body = { max_retries: limit.value ? limit.valueAsNumber : null, retry_delays_ms };
      return send("PUT", ["groups", name, "retries"], { body, ...actor }).then(reload);
    },
  });
}

/** @param {Api.GroupDetail} group */
function offerOrder({ name, fifo }) {
  const effect = fifo
    ? "Its gRPC consumers will work on a queue side by side, and a message that fails will hold nothing up."
    : "A queue will give its gRPC consumers nothing more until they have dealt with its last batch.";
  ask({
    title: fifo ? `Stop keeping the order for ${name}` : `Keep the order for ${name}`,
    content: [h("p", "muted", effect, " Restart its push consumers afterwards.")],
    verb: "Save",
    act: (actor) => send("PUT", ["groups", name, "fifo"], { body: { fifo: !fifo }, ...actor }).then(reload),
  });
}

/** @param {Api.GroupDetail} group */
function detail(group) {
  const { name, members, progress, retries } = group;
  const waits = progress.flatMap((queue) => queue.waiting_since ?? []);
  const connected = table(members, [
    ["Client id", (it) => h("span", "clipped mono", it.client_id)],
    ["Address", (it) => it.address],
    [
      "Subscriptions",
      (it) =>
        Object.entries(it.subscriptions).map(([topic, filter]) =>
          h("div", {}, topic, " ", h("code", {}, filter)),
        ),
      "prose",
    ],
  ]);
  const places = table(progress, [
    ["Topic", (it) => link("topics", it.topic)],
    ["Queue", (it) => it.queue, "number"],
    ["Consumed", (it) => h("progress", { value: it.end ? it.offset / it.end : 1, "aria-label": "Consumed" })],
    ["Offset", (it) => number(it.offset), "number"],
    ["Lag", (it) => number(it.lag), "number"],
    ["Oldest waiting", (it) => when(it.waiting_since), "number"],
  ]);
  return [
    heading(
      name,
      ["Consumer group", group.leases && "gRPC", group.fifo && "FIFO"].filter(Boolean).join(" · "),
      button("Retries…", () => offerRetries(group)),
      button("Order…", () => offerOrder(group)),
      button("Reset offsets…", () => offerReset(group)),
      button("Delete…", () => offerDeletion("group", name), "danger"),
    ),
    tiles([
      {
        label: "Lag",
        value: number(group.lag),
        note: waits.length ? ["oldest from ", when(Math.min(...waits))] : "up to date",
      },
      {
        label: "Dead letters",
        value: number(group.dead_letters),
        href: pageUrl(["dead-letters", name]),
        alarm: group.dead_letters > 0,
      },
      {
        label: "Most retries",
        value: retries.max_retries ?? "Default",
        note: retries.retry_delays_ms?.map(duration).join(", ") ?? "with the broker's delays",
      },
    ]),
    card(
      "Members",
      members.length
        ? connected
        : empty("groups", "Nobody is connected", "The group keeps its place, and its messages wait."),
      presence(group),
    ),
    card(
      "Progress",
      progress.length
        ? places
        : empty(
            "topics",
            "No offsets yet",
            "They appear once a member has consumed. Members that broadcast keep their own.",
          ),
    ),
  ];
}

/** @param {Route} route */
export async function groups({ name }) {
  if (name) return live(() => get(["groups", name]), detail);
  return [
    heading("Groups", "Who consumes, and how far behind they are."),
    card(null, await live(() => get(["groups"]), list)),
  ];
}

// What the search box finds: each message with its timeline, its fate in each group, and its content.

import { get } from "../api.js";
import { h } from "../dom.js";
import { clock, count, day, duration, instant, words } from "../format.js";
import { badge, card, empty, facts, heading, link, muted, tone } from "../parts/basics.js";
import { bodyView } from "../parts/body.js";
import { jobButtons } from "../parts/repairs.js";
import { actionsFor } from "./transactions.js";

/** @param {Api.Event[]} events */
const timeline = (events) =>
  h(
    "ol",
    "timeline",
    events.map(({ at, kind, text }, index) =>
      h(
        "li",
        {},
        h("i", tone(kind)),
        h("div", {}, h("strong", {}, words(kind)), h("p", {}, text)),
        h(
          "span",
          { class: "muted", title: instant(at) },
          clock(at),
          h("small", {}, index ? `+${duration(Math.max(0, at - events[0].at))}` : day(at)),
        ),
      ),
    ),
  );

/** @param {Api.Trace} message */
const fates = ({ groups, offset_id }) =>
  h(
    "ul",
    "fates",
    groups.map(({ group, fate, text }) =>
      h(
        "li",
        {},
        h("div", {}, link("groups", group), " ", badge(fate), h("p", {}, text)),
        fate === "dead" &&
          h(
            "div",
            "actions",
            jobButtons(["discard", "replay"], () => ({ ids: [offset_id] }), group),
          ),
      ),
    ),
  );

/** @param {Api.Transaction} transaction */
function standing({ state, explanation, offset_id }) {
  if (state === "settled") return null;
  const buttons = jobButtons(actionsFor(state), () => ({ ids: [offset_id] }));
  return h("div", `callout ${tone(state)}`, h("span", {}, explanation), h("div", "actions", buttons));
}

/** @param {Api.Trace} message */
function traced(message) {
  const { id, offset_id, topic, tag, keys, transaction, groups } = message;
  const settled = transaction?.verdict === "commit" ? "committed" : "rolled_back";
  const state = transaction && badge(transaction.state === "settled" ? settled : transaction.state);
  return card(
    [h("span", "clipped", keys.join(" ") || id), muted("in"), link("topics", topic)],
    [
      transaction && standing(transaction),
      h(
        "div",
        "halves",
        h(
          "div",
          "padded",
          h("h3", {}, "Timeline"),
          timeline(message.events),
          groups.length > 0 && [h("h3", {}, "Groups"), fates(message)],
        ),
        h(
          "div",
          "padded",
          facts([
            ["Message id", h("span", "mono", id)],
            ["Offset id", [h("span", "mono", offset_id), message.shard && muted(` on ${message.shard}`)]],
            ["Tag", tag ?? muted("–")],
          ]),
          bodyView(message),
          h("h3", {}, "Properties"),
          h("div", "mono", facts(Object.entries(message.properties))),
        ),
      ),
    ],
    state,
  );
}

/** @param {Route} route */
export async function trace({ query }) {
  const find = query.get("find") ?? "";
  /** @type {Api.Traces} */
  const { messages, more } = await get(["trace"], { find, topic: query.get("topic") });
  const found = `${more ? "The newest " : ""}${count(messages.length, "message")} with this id or key`;
  return [
    heading(find, found),
    messages.reverse().map(traced),
    !messages.length &&
      card(
        null,
        empty(
          "search",
          "No message has this id or key",
          "The whole message id, offset id or business key must match, and the message must not have expired. Producers set keys with `setKeys`, or `halfmoon send --key`.",
        ),
      ),
  ];
}

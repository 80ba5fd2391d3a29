// The first page: the main figures, the last quarter of an hour, and the doctor's findings.

import { get, pageUrl } from "../api.js";
import { h, live } from "../dom.js";
import { bytes, compact, count, duration, number } from "../format.js";
import { badge, card, heading, tiles, tone, withCommands } from "../parts/basics.js";
import { chart } from "../parts/chart.js";
import { icon } from "../parts/icons.js";

/** @type {Record<string, (group: string) => string>} */
const PLACES = {
  conflicting_transactions: () => pageUrl(["transactions"], { state: "conflict" }),
  parked_transactions: (group) => pageUrl(["transactions"], { state: "parked", producer_group: group }),
  stuck_transactions: (group) => pageUrl(["transactions"], { state: "open", producer_group: group }),
  dead_letters: (group) => pageUrl(["dead-letters", group]),
};

/** @param {Api.Finding} finding */
function findingRow({ severity, kind, group, summary, remedy }) {
  const href = PLACES[kind]?.(group ?? "") ?? (group && pageUrl(["groups", group]));
  return h(
    "li",
    {},
    h(
      "span",
      { class: `sign ${tone(severity)}`, role: "img", "aria-label": severity },
      icon(/** @type {"critical"} */ (severity)),
    ),
    h("div", {}, h("strong", {}, summary), h("p", {}, withCommands(remedy))),
    href && h("a", { class: "button", href }, "Review"),
  );
}

/** @param {Api.Finding[]} findings */
function doctor(findings) {
  const healthy = h(
    "li",
    {},
    h("span", "sign good", icon("good")),
    h(
      "div",
      {},
      h("strong", {}, "Nothing needs attention"),
      h("p", {}, "Transactions, lag, dead letters, subscriptions, client ids and the disk are all in order."),
    ),
  );
  const verdict = findings.length
    ? badge(findings[0].severity, count(findings.length, "finding"))
    : badge("done", "Healthy");
  return card("Doctor", h("ul", "findings", findings.length ? findings.map(findingRow) : healthy), verdict);
}

/** @param {Api.Sample[]} samples */
function charts(samples) {
  const later = samples.slice(1);
  const times = later.map((sample) => sample.at);
  /** @param {keyof Api.Sample} counter */
  const rates = (counter) =>
    later.map(
      (it, index) =>
        ((it[counter] - samples[index][counter]) * 1000) / Math.max(1, it.at - samples[index].at),
    );
  return h(
    "div",
    "columns",
    chart("Messages a second", times, [
      { label: "Sent", tone: "info", values: rates("sent") },
      { label: "Delivered", tone: "good", values: rates("delivered") },
    ]),
    chart("Verdicts a second", times, [
      { label: "Committed", tone: "good", values: rates("committed") },
      { label: "Rolled back", tone: "bad", values: rates("rolled_back") },
    ]),
    chart("Consumer lag", times, [
      { label: "Messages waiting", tone: "warn", values: later.map((sample) => sample.lag) },
    ]),
  );
}

/** @param {Api.Status} status */
function figures(status) {
  const { disk, parked_transactions: parked, conflicts, dead_letters } = status;
  return tiles([
    {
      label: "Sent a second",
      value: compact(status.sent_per_second),
      note: `in ${count(status.topics, "topic")}`,
      href: pageUrl(["topics"]),
    },
    {
      label: "Lag",
      value: number(status.lag),
      note: `in ${count(status.groups, "group")}`,
      href: pageUrl(["groups"]),
    },
    {
      label: "Parked transactions",
      value: number(parked),
      note: `${number(status.open_transactions)} open, ${number(conflicts)} in conflict`,
      href: pageUrl(["transactions"]),
      alarm: parked > 0,
    },
    {
      label: "Dead letters",
      value: number(dead_letters),
      note: dead_letters ? "to replay or discard" : "none to deal with",
      href: pageUrl(["dead-letters"]),
      alarm: dead_letters > 0,
    },
    {
      label: "Data on disk",
      value: bytes(disk.data_bytes),
      note: `${bytes(disk.free_bytes)} free${disk.sync_ms === null ? "" : `, ${compact(disk.sync_ms)} ms a sync`}`,
    },
  ]);
}

/** @param {Api.Status} status */
function welcome({ name_server }) {
  const server = `--server ${name_server.replace(/^(0\.0\.0\.0|\[::\])/, () => location.hostname)}`;
  return card(
    "Send your first message",
    h(
      "div",
      "padded",
      h(
        "p",
        "muted",
        "Point any RocketMQ client at this broker as its name server, or try it from a terminal:",
      ),
      h(
        "pre",
        "body wrapped",
        `halfmoon send greetings hello --key first ${server}\nhalfmoon consume greetings --group readers ${server}`,
      ),
      h("p", "muted", withCommands("Then search for `first` above to see its timeline.")),
    ),
  );
}

export function overview() {
  /** @type {() => Promise<[Api.Status, Api.Sample[], Api.Finding[]]>} */
  const load = () => Promise.all([get(["status"]), get(["status", "history"]), get(["doctor"])]);
  return live(
    load,
    ([status, samples, findings]) => [
      heading(
        "Overview",
        [
          status.shards?.join(", ") ?? status.broker,
          status.cluster,
          `Halfmoon ${status.version}`,
          `up ${duration(Math.max(0, Date.now() - status.started_at))}`,
          count(status.clients, "client"),
        ]
          .map((part) => part.replaceAll(" ", "\u00a0"))
          .join("  ·  "),
      ),
      status.topics === 0 && welcome(status),
      figures(status),
      charts(samples),
      doctor(findings),
    ],
    5000,
  );
}

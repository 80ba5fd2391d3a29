// The audit record: who did what, when and why.

import { get, pageUrl } from "../api.js";
import { h } from "../dom.js";
import { instant } from "../format.js";
import { badge, card, empty, heading, muted } from "../parts/basics.js";
import { pagedTable } from "../parts/table.js";

/** @type {Record<string, (address: string) => string>} */
const WAYS = {
  rocketmq: (address) => `${address}, by RocketMQ's protocol`,
  data_dir: () => "in the data directory",
};

export async function audit() {
  /** @type {(from: number | null) => Promise<Api.Page<Api.AuditEntry>>} */
  const load = (from) => get(["audit"], { from });
  const entries = await pagedTable(
    load,
    [
      ["When", (it) => instant(it.at)],
      [
        "Who",
        (it) => [h("span", "clipped", it.who), h("small", {}, WAYS[it.via]?.(it.address) ?? it.address)],
      ],
      ["Act", (it) => badge(it.act)],
      ["On", (it) => [it.subject, h("small", {}, it.detail)], "prose"],
      ["Why", (it) => it.why ?? muted("–"), "prose"],
      [
        "Job",
        (it) =>
          it.job === null ? muted("–") : h("a", { href: pageUrl(["jobs", String(it.job)]) }, `#${it.job}`),
        "number",
      ],
    ],
    empty(
      "audit",
      "Nobody has changed anything",
      "Forced verdicts, replays, discards, resets and deletions are recorded here, whichever tool made them.",
    ),
  );
  return [
    heading(
      "Audit",
      "Who did what, when and why. Only the names of users are verified; addresses are as the broker saw them.",
    ),
    card(null, entries),
  ];
}

// The changes that several pages offer: jobs on messages, and deletions. Each is previewed first.

import { nextFilled, Problem, pageUrl, send } from "../api.js";
import { fill, go, h } from "../dom.js";
import { count } from "../format.js";
import { badge, button, failure, field, muted } from "./basics.js";
import { ask } from "./dialog.js";
import { table } from "./table.js";

const PREVIEWED = 100;

/** @type {Record<Api.Action, { verb: string, noun: string, effect: string, kind?: string }>} */
export const ACTIONS = {
  replay: {
    verb: "Replay",
    noun: "dead letter",
    kind: "primary",
    effect: "They go back to this group alone, with a fresh budget of retries.",
  },
  discard: {
    verb: "Discard",
    noun: "dead letter",
    kind: "danger",
    effect: "They are closed and never delivered. This cannot be undone.",
  },
  check: {
    verb: "Check now",
    noun: "transaction",
    effect: "A producer is asked for the verdict. Parked transactions get a fresh budget of checks.",
  },
  commit: {
    verb: "Commit",
    noun: "transaction",
    kind: "primary",
    effect: "Consumers will get the messages. Make sure that your database has them: this cannot be undone.",
  },
  rollback: {
    verb: "Roll back",
    noun: "transaction",
    kind: "danger",
    effect: "No consumer will ever get the messages. This cannot be undone.",
  },
  accept: {
    verb: "Accept verdict",
    noun: "transaction",
    effect: "The verdict that was acted on stands, and the conflict is closed.",
  },
};

/**
 * What the job would do, and the job to start once that is confirmed.
 * @param {Api.NewJob} job
 */
async function preview(job) {
  /** @type {Api.Page<Api.JobResult>} */
  const { items, next } = await nextFilled((from) =>
    send("POST", ["jobs", "preview"], { body: job, query: { from, limit: PREVIEWED } }),
  );
  if (!items.length) throw new Error("nothing that this applies to is selected; reload the list");
  const changed = count(items.filter((item) => item.outcome === "done").length, ACTIONS[job.action].noun);
  // More may be parked while the dialog is open, and a verdict is only for those that were shown.
  const isExact = next === null && (job.action === "commit" || job.action === "rollback");
  /** @type {Api.NewJob} */
  const confirmed = isExact ? { action: job.action, ids: items.map((item) => item.offset_id) } : job;
  const view = [
    h(
      "strong",
      {},
      next === null
        ? `This changes ${changed}.`
        : `This changes ${changed}, and any further ones that match.`,
    ),
    table(items, [
      ["Message", (it) => h("span", "clipped", it.keys.join(" ") || it.id)],
      ["Topic", (it) => it.topic],
      ["Result", (it) => badge(it.outcome, it.outcome === "done" ? "Will be done" : undefined)],
    ]),
  ];
  return { view, confirmed };
}

/** @param {Api.NewJob} job */
function offerJob(job) {
  const { verb, effect, kind } = ACTIONS[job.action];
  const rate = h("input", { type: "number", min: 1, placeholder: "No limit" });
  const previewed = h("div", "preview", muted("Working out what would happen…"));
  const planned = preview(job);
  ask({
    title: job.group ? `${verb} dead letters of ${job.group}` : verb,
    content: [
      h("p", "muted", effect),
      previewed,
      job.ids?.length !== 1 && field("Most messages a second", rate),
    ],
    verb,
    isDangerous: kind === "danger",
    ready: planned.then(
      ({ view }) => fill(previewed, view),
      (error) => {
        previewed.remove();
        throw error;
      },
    ),
    act: async (actor) => {
      const started = await send("POST", ["jobs"], {
        body: { ...(await planned).confirmed, rate: rate.valueAsNumber || undefined },
        ...actor,
      });
      go(pageUrl(["jobs", started.id]));
    },
  });
}

/** @type {(actions: Api.Action[], selection: () => Api.Selection, group?: string) => HTMLButtonElement[]} */
export const jobButtons = (actions, selection, group) =>
  actions.map((action) =>
    button(
      `${ACTIONS[action].verb}…`,
      () => offerJob({ action, group, ...selection() }),
      ACTIONS[action].kind,
    ),
  );

/**
 * @param {"topic" | "group"} kind
 * @param {string} name
 */
export function offerDeletion(kind, name) {
  const path = [`${kind}s`, name];
  const force = h("input", { type: "checkbox", required: true });
  const owed = h("div", "preview");
  const ready = send("DELETE", path, { query: { dry_run: true } }).catch((error) => {
    if (!(error instanceof Problem && error.code === "still_owed")) throw error;
    fill(owed, failure(error), h("label", "check", force, "Use force, and drop them"));
  });
  ask({
    title: `Delete ${name}`,
    content: [h("p", "muted", `The ${kind} goes with all that it holds. This cannot be undone.`), owed],
    verb: "Delete",
    isDangerous: true,
    ready,
    act: (actor) =>
      send("DELETE", path, { query: { force: force.checked }, ...actor }).then(() =>
        go(pageUrl([`${kind}s`])),
      ),
  });
}

// Jobs: the list, and one job with its progress and its result for each message.

import { get, pageUrl, send } from "../api.js";
import { h, live, reload } from "../dom.js";
import { duration, instant, number } from "../format.js";
import {
  badge,
  button,
  card,
  empty,
  facts,
  failure,
  heading,
  messageLink,
  muted,
  tiles,
  when,
} from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { ACTIONS } from "../parts/repairs.js";
import { pagedTable } from "../parts/table.js";

/** @param {Api.Job} job */
const title = ({ action, group }) => `${ACTIONS[action].verb}${group ? ` for ${group}` : ""}`;

/** @param {Api.Job} job */
const bar = ({ state, examined, total }) =>
  h("progress", {
    value: state === "finished" ? 1 : examined / Math.max(total, 1),
    "aria-label": "Progress",
  });

/** @param {Api.Job} job */
function offerCancel({ id }) {
  ask({
    title: `Stop job ${id}`,
    content: h("p", "muted", "What it has done stays done. The other messages are left as they are."),
    verb: "Stop job",
    isDangerous: true,
    act: (actor) => send("POST", ["jobs", String(id), "cancel"], { body: {}, ...actor }).then(reload),
  });
}

/** @param {Api.Job} job */
const summary = (job) => [
  heading(
    [title(job), badge(job.state)],
    `Job ${job.id}`,
    job.state === "running" && button("Stop…", () => offerCancel(job), "danger"),
  ),
  job.failure && failure(job.failure),
  bar(job),
  tiles([
    { label: "Done", value: number(job.done), note: `${number(job.examined)} looked at` },
    { label: "Unchanged", value: number(job.unchanged), note: "needed nothing" },
    { label: "Refused", value: number(job.refused), note: "have a final verdict", alarm: job.refused > 0 },
  ]),
  card(
    null,
    h(
      "div",
      "padded",
      facts([
        ["Selection", job.selection],
        ["Started", `${instant(job.started_at)} by ${job.who}`],
        ["Why", job.why ?? muted("No reason was given")],
        ["Rate", job.rate ? `At most ${number(job.rate)} a second` : "No limit"],
        [
          "Took",
          job.ended_at
            ? duration(job.ended_at - job.started_at)
            : muted("It is running, and goes on after a restart"),
        ],
      ]),
    ),
  ),
];

/** @param {string} id */
async function detail(id) {
  let wasRunning = false;
  const load = async () => {
    /** @type {Api.Job} */
    const job = await get(["jobs", id]);
    // The results below are loaded once, so its end calls for the whole page.
    if (wasRunning && job.state !== "running") reload();
    wasRunning = job.state === "running";
    return job;
  };
  const head = await live(load, summary, 1000);
  /** @type {(from: number | null) => Promise<Api.Page<Api.JobResult>>} */
  const loadResults = (from) => get(["jobs", id, "results"], { from });
  const results = await pagedTable(
    loadResults,
    [
      ["Message", messageLink],
      ["Topic", (it) => (it.expired ? badge("expired") : it.topic)],
      ["Result", (it) => badge(it.outcome)],
    ],
    empty("jobs", "No results", "Each message that the job takes is listed here."),
  );
  return [head, card("Results", results)];
}

/** @param {Route} route */
export async function jobs({ name }) {
  if (name) return detail(name);
  /** @type {(from: number | null) => Promise<Api.Page<Api.Job>>} */
  const load = (from) => get(["jobs"], { from });
  const rows = await pagedTable(
    load,
    [
      ["Job", (it) => h("a", { href: pageUrl(["jobs", String(it.id)]) }, `#${it.id} ${title(it)}`)],
      ["State", (it) => badge(it.state)],
      ["Progress", bar],
      ["Selection", (it) => h("span", "clipped", it.selection)],
      ["Done", (it) => number(it.done), "number"],
      ["Who", (it) => h("span", "clipped", it.who)],
      ["Started", (it) => when(it.started_at), "number"],
    ],
    empty(
      "jobs",
      "No jobs yet",
      "Replaying dead letters or settling transactions starts a job. It survives a restart and does nothing twice.",
    ),
  );
  return [
    heading("Jobs", "Every repair, from one message to millions.", button("Refresh", reload)),
    card(null, rows),
  ];
}

// The cluster: each shard's nodes, and changing who they are and who leads.

import { get, send } from "../api.js";
import { h, live, reload } from "../dom.js";
import { count, number } from "../format.js";
import { badge, button, card, empty, failure, field, heading, muted } from "../parts/basics.js";
import { ask } from "../parts/dialog.js";
import { table } from "../parts/table.js";

/** @param {string} shard */
function offerAddition(shard) {
  const address = h("input", { required: true, spellcheck: "false", placeholder: "10.0.0.4:9878" });
  ask({
    title: `Add a node to ${shard}`,
    content: [
      h(
        "p",
        "muted",
        "Start it first, with the same settings and an empty data directory. It copies the data, and then votes.",
      ),
      field("Host and cluster port", address),
    ],
    verb: "Add",
    act: (actor) =>
      send("POST", ["cluster", "nodes"], { body: { address: address.value.trim() }, shard, ...actor }).then(
        reload,
      ),
  });
}

/** @type {(shard: string, to: string) => void} */
const offerTransfer = (shard, to) =>
  ask({
    title: `Make ${to} the leader`,
    content: h("p", "muted", "Clients wait a moment, and see no error. Sign-ins to the console may end."),
    verb: "Hand over",
    act: (actor) => send("POST", ["cluster", "transfer"], { body: { to }, shard, ...actor }),
  });

/** @type {(shard: string, address: string) => void} */
const offerRemoval = (shard, address) =>
  ask({
    title: `Remove ${address}`,
    content: h("p", "muted", "It can come back only with an empty data directory. Stop it afterwards."),
    verb: "Remove",
    isDangerous: true,
    act: (actor) => send("DELETE", ["cluster", "nodes", address], { shard, ...actor }).then(reload),
  });

/** @type {(shard: string, node: Api.Node) => Child} */
const actions = (shard, { address, role, trouble }) =>
  role !== "leader" &&
  h(
    "div",
    "actions",
    role === "follower" && !trouble && button("Make leader…", () => offerTransfer(shard, address)),
    button("Remove…", () => offerRemoval(shard, address), "danger"),
  );

/** @param {Api.Shard} shard */
function shardCard({ name, trouble, cluster }) {
  if (!cluster) return card([name, " ", badge("critical", "Away")], h("div", "padded", failure(trouble)));
  const spare = cluster.spare_nodes
    ? badge("online", `Can spare ${count(cluster.spare_nodes, "node")}`)
    : badge("warning", "Cannot spare a node");
  return card(
    [name, " ", spare],
    table(cluster.nodes, [
      ["Node", (it) => h("span", "mono", it.address)],
      ["Role", (it) => badge(it.role)],
      [
        "State",
        (it) => (it.trouble ? [badge("critical", "Trouble"), h("small", {}, it.trouble)] : badge("online")),
      ],
      ["Entries behind", (it) => (it.lag === null ? "All" : number(it.lag)), "number"],
      ["Release", (it) => it.release ?? muted("–")],
      ["Change", (it) => actions(name, it)],
    ]),
    button("Add node…", () => offerAddition(name)),
  );
}

export async function cluster() {
  const alone = () =>
    card(
      null,
      empty(
        "cluster",
        "This broker runs alone",
        "Start three nodes with `--cluster` to outlive a machine, or name several such groups with `--shards` to outgrow one.",
      ),
    );
  /** @param {Api.Shard[]} shards */
  const render = (shards) => (shards.length ? shards.map(shardCard) : alone());
  return [
    heading("Cluster", "Each shard is a broker to clients, and each of its nodes holds all its data."),
    await live(() => get(["shards"]), render),
  ];
}

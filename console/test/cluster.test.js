// The console on two shards, the second of which gains and loses a node.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:net";
import { after, before, test } from "node:test";
import { eventually, setStage } from "./stage.js";

let stage;
let page;
let west;
let addresses;
let flags;
const mishaps = [];

const button = (name, within = page) => within.getByRole("button", { name, exact: true });
const shard = (name) => page.locator("section", { has: page.getByRole("heading", { name }) });
const row = (address) => page.getByRole("row", { name: address });

async function freeAddresses(count) {
  const servers = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(servers.map((server) => once(server, "listening")));
  const found = servers.map((server) => `127.0.0.1:${server.address().port}`);
  await Promise.all(servers.map((server) => once(server.close(), "close")));
  return found;
}

before(async () => {
  addresses = await freeAddresses(4);
  flags = (name, node) =>
    `--broker-name ${name} --shards east=${addresses[0]},west=${addresses[1]},${addresses[2]} --cluster-port ${addresses[node].split(":")[1]} --cluster-drain 1s`;
  stage = await setStage(flags("east", 0));
  west = [await stage.serve(flags("west", 1)), await stage.serve(flags("west", 2))];
  await eventually("both shards", async () => (await stage.get("status")).shards?.length === 2);
  page = await stage.context.newPage();
  page.on("pageerror", (error) => mishaps.push(error.message));
});
after(async () => {
  await stage.strike();
  assert.deepEqual(mishaps, []);
});

test("a topic's queues are listed with their shards", async () => {
  stage.halfmoon(["topic", "create", "orders", "--queues", "1"]);
  await page.goto("/#/topics/orders");
  await page.getByRole("columnheader", { name: "Shard" }).waitFor();
  assert.deepEqual(await page.getByRole("cell", { name: /^(east|west)$/ }).allInnerTexts(), ["east", "west"]);
});

test("another shard gains a node, which takes the lead, and loses its first", async () => {
  const newcomer = await stage.serve(flags("west", 3));
  await page.goto("/#/cluster");
  await button("Add node…", shard("west")).click();
  await page.getByLabel("Host and cluster port").fill(addresses[3]);
  await button("Add").click();
  await button("Make leader…", row(addresses[3])).click();
  await button("Hand over").click();
  await button("Remove…", row(addresses[1])).click();
  await button("Remove").click();
  await page.locator("dialog").waitFor({ state: "detached" });
  await row(addresses[1]).waitFor({ state: "detached" });
  await row(addresses[3]).getByText("Leader", { exact: true }).waitFor();
  for (const node of [...west, newcomer]) node.child.kill("SIGKILL");
});

test("a shard that is away is named on every page", async () => {
  await shard("west").getByRole("heading", { name: "west Away" }).waitFor();
  await page.goto("/#/topics");
  await page.getByRole("link", { name: "orders" }).waitFor();
  await page.getByRole("link", { name: "Without west" }).waitFor();
});

// The console as an operator uses it. The tests run in order, on one broker that starts empty.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { after, afterEach, before, test } from "node:test";
import { eventually, setStage } from "./stage.js";

let stage;
let page;
let shop;
/** What must never happen on the console's page. */
const mishaps = [];

const button = (name) => page.getByRole("button", { name, exact: true });
const sees = (text) => page.getByText(text).first().waitFor();
const shipments = (key) => shop.output.split("\n").filter((line) => line === `shipped ${key}`).length;

/** Goes to an address, and waits until its page has been drawn. */
async function visit(address) {
  await page.goto(`/#/${address}`);
  await page.reload();
  await page.locator("main h1").waitFor();
}

async function search(text) {
  await page.keyboard.press("/");
  await page.keyboard.insertText(text);
  await page.keyboard.press("Enter");
  await page.getByRole("heading", { name: "Timeline" }).waitFor();
}

before(async () => {
  stage = await setStage();
  page = await stage.context.newPage();
  page.on("pageerror", (error) => mishaps.push(error.message));
  page.on("console", (line) => line.text().includes("Content Security") && mishaps.push(line.text()));
  page.on(
    "request",
    (request) => request.url().startsWith(`${stage.origin}/`) || mishaps.push(request.url()),
  );
});
afterEach(() => assert.deepEqual(mishaps.splice(0), []));
after(() => stage.strike());

test("every page is reached by keyboard, and is helpful when empty", async () => {
  await visit("");
  for (const [key, advice] of Object.entries({
    t: "No topics yet",
    g: "No consumer groups yet",
    x: "Every transaction has its verdict",
    d: "No dead letters",
    j: "No jobs yet",
    a: "Nobody has changed anything",
    c: "This broker runs alone",
    o: "Send your first message",
  })) {
    await page.keyboard.type(`g${key}`);
    await sees(advice);
  }
});

test("a parked transaction is found by its business key and committed", async () => {
  shop = stage.openShop();
  await sees("1 transaction of checkout is parked");
  await search("order-1017");
  await page.locator(".timeline").getByText("Parked", { exact: true }).waitFor();
  assert.equal(shipments("order-1017"), 0);

  await button("Commit…").click();
  await page.getByLabel("Your name").fill("Zoë");
  await page.getByLabel("Why").fill("it is in the database");
  await button("Commit").click();
  await eventually("the order to ship", () => shipments("order-1017") === 1);
  await sees("Finished");
  await visit("audit");
  await page.getByRole("row", { name: /Zoë.*Commit.*it is in the database/ }).waitFor();
});

test("a filtered set of dead letters is replayed to the consumer in three clicks", async () => {
  const open = async () =>
    (await stage.get("groups/shipping/dead-letters")).items.map((it) => it.keys[0]).sort();
  await eventually("eight dead letters", async () => (await open()).length === 8);
  await visit("dead-letters");
  await page.getByLabel("Tag").fill("express");
  await page.keyboard.press("Enter");
  await page.getByRole("link", { name: "Clear" }).waitFor();

  await page.getByLabel("Select all that match").click();
  await button("Replay…").click();
  await sees("This changes 4 dead letters.");
  assert.equal((await open()).length, 8, "a preview changes nothing");
  await button("Replay").click();

  const [express, standard] = [
    [2, 4, 6, 8],
    [1, 3, 5, 7],
  ].map((all) => all.map((it) => `order-100${it}`));
  await sees("Finished");
  await eventually("the replays to ship", () => express.every(shipments));
  assert.deepEqual([...express, ...standard].map(shipments), [1, 1, 1, 1, 0, 0, 0, 0]);
  assert.deepEqual(await open(), standard);
});

test("markup in a message stays text", async () => {
  const markup = "<img/src=x/onerror=document.title='run'><script>document.title='run'</script>";
  const body = `{"note":"${markup}","id":12345678901234567891}`;
  stage.halfmoon(["send", "notes", body, "--key", markup, "--tag", markup, "--property", `<b>=${markup}`]);
  await visit("");
  await search(markup);

  const shown = page.getByRole("region", { name: "Body" });
  assert.equal(await shown.textContent(), `{\n  "note": "${markup}",\n  "id": 12345678901234567891\n}`);
  await button("Text").click();
  assert.equal(await shown.textContent(), body);
  await button("Hex").click();
  assert.match(await shown.textContent(), /^0000 {2}7b 22 6e 6f .* {2}\{"note":"<img/);
  assert.equal(await page.locator("h1").textContent(), markup);
  assert.equal(await page.locator("main :is(img, script, b)").count(), 0);
  assert.equal(await page.title(), "Search · Halfmoon");
  await assert.rejects(
    page.evaluate(() => document.body.insertAdjacentHTML("beforeend", "<b>")),
    /TrustedHTML/,
  );
});

test("topics and groups are created, changed and deleted", async () => {
  await visit("topics");
  await button("Create topic…").click();
  await page.getByLabel("Name", { exact: true }).fill("no spaces");
  await button("Create").click();
  await sees("not a valid topic name");
  await page.getByLabel("Name", { exact: true }).fill("refunds");
  await button("Create").click();
  await sees("No group reads this topic");
  await button("Retention…").click();
  await page.getByLabel("Hours").fill("240");
  await button("Save").click();
  await sees("10 d");

  await visit("groups/analytics");
  await button("Retries…").click();
  await page.getByLabel("Seconds before each").fill("0.5, 60");
  await button("Save").click();
  await sees("500 ms, 1 min");
  await button("Reset offsets…").click();
  await page.getByLabel("Time").fill("2020-01-01T00:00");
  await sees("would skip 0 messages");
  await button("Reset").click();
  await page.getByRole("dialog").waitFor({ state: "detached" });
  assert.equal((await stage.get("groups/analytics")).lag, (await stage.get("topics/orders")).messages);

  await button("Delete…").click();
  await page.getByLabel("Use force").check();
  await button("Delete").click();
  await eventually("the deletion", async () => (await stage.get("groups/analytics")).code === "not_found");
});

test("no page is wider than a narrow window", async () => {
  await page.setViewportSize({ width: 360, height: 740 });
  const lists = ["", "topics", "groups", "transactions", "dead-letters", "jobs", "audit"];
  for (const address of [...lists, "topics/orders", "groups/shipping", "trace?find=order-1001"]) {
    await visit(address);
    assert.equal(await page.getByRole("alert").count(), 0, address);
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360, address);
  }
});

test("a page of another origin on loopback can neither act nor read, but can link", async (t) => {
  const site = createServer((_, response) =>
    response.setHeader("Content-Type", "text/html").end(`<a href="${stage.origin}/#/topics">console</a>`),
  );
  await once(site.listen(0, "127.0.0.1"), "listening");
  t.after(() => site.close());
  const stranger = await stage.context.newPage();
  const attempts = async (origin) => {
    const succeeds = (attempt) =>
      attempt.then(
        () => true,
        () => false,
      );
    const loads = (tag, src) =>
      new Promise((onload, onerror) =>
        document.body.append(Object.assign(document.createElement(tag), { src, onload, onerror })),
      );
    const post = { method: "POST", body: '{"name": "planted"}' };
    await succeeds(fetch(`${origin}/api/topics`, { ...post, mode: "no-cors" }));
    await succeeds(
      fetch(`${origin}/api/topics`, { ...post, headers: { "Content-Type": "application/json" } }),
    );
    await succeeds(fetch(`${origin}/api/topics/refunds`, { method: "DELETE" }));
    await succeeds(loads("iframe", `${origin}/`));
    const reads = ["api/trace?find=order-1001", "metrics"].map((path) => fetch(`${origin}/${path}`));
    return Promise.all([...reads, loads("img", `${origin}/icon.svg`)].map(succeeds));
  };
  const topics = async () =>
    (await stage.get("topics")).map((it) => it.name).filter((it) => /planted|refunds/.test(it));

  await stranger.goto(`http://127.0.0.1:${site.address().port}/`);
  assert.deepEqual(await stranger.evaluate(attempts, stage.origin), [false, false, false]);
  assert.deepEqual(await topics(), ["refunds"]);
  assert.ok(!stranger.frames()[1].url().startsWith(stage.origin), "the console was framed");

  // The same attempts succeed from the console's own origin, so it is the origin that stops them.
  await stranger.getByRole("link").click();
  await stranger.getByRole("link", { name: "refunds" }).waitFor();
  assert.deepEqual(await stranger.evaluate(attempts, stage.origin), [true, true, true]);
  assert.deepEqual(await topics(), ["planted"]);
});

test("once there are users it asks who is there, and follows what they may do", async () => {
  await page.setViewportSize({ width: 1280, height: 800 });
  await visit("groups");
  const rootSecret = stage.halfmoon(["user", "add", "root", "--admin"]).trim();
  const asRoot = (command) => stage.halfmoonAs("root", rootSecret, command.split(" "));
  const secret = asRoot("user add alice").trim();
  asRoot("user grant alice observe --everything");
  const signIn = async (guess) => {
    await page.getByLabel("User").fill("alice");
    await page.getByLabel("Secret").fill(guess);
    await page.keyboard.press("Enter");
  };

  await signIn("a guess");
  await sees("The user or the secret is wrong");
  await signIn(secret);
  await page.getByRole("link", { name: "shipping" }).waitFor();
  assert.equal(await page.evaluate(() => document.cookie), "");
  assert.ok(!(await page.evaluate(() => JSON.stringify(localStorage))).includes(secret));
  await visit("trace?find=order-1001");
  await sees("halfmoon user grant alice subscribe --topic '*'");

  await button("Sign out").click();
  await sees("Sign in to Halfmoon");
  await page.reload();
  await signIn(secret);
  await button("Sign out").waitFor();
  asRoot("user remove alice --yes");
  await sees("Sign in to Halfmoon");
});

// Drives Halfmoon with the unmodified RocketMQ 5 Node SDK. Run it with `make grpc-node`.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { ConsumeResult, Producer, PushConsumer, SimpleConsumer } from "rocketmq-client-nodejs";

// The SDK does not export its names for these.
const COMMIT = 1;
const ROLLBACK = 2;
// Absent unless the broker has users.
const { ACCESS_KEY: accessKey, SECRET_KEY: accessSecret } = process.env;
const sessionCredentials = accessKey && { accessKey, accessSecret };
const config = { endpoints: process.env.GRPC_ADDR, namespace: "", sessionCredentials };
// Only a fault takes this long.
const patiently = { timeout: 120_000 };

async function api(path, body) {
  const request = {
    method: body ? "POST" : "GET",
    headers: {
      "content-type": "application/json",
      authorization: `Basic ${btoa(`${accessKey}:${accessSecret}`)}`,
    },
    body: JSON.stringify(body),
  };
  const response = await fetch(`http://${process.env.API_ADDR}/api/${path}`, request);
  assert.ok(response.ok, `${path}: ${response.status}`);
  return response.json();
}

async function start(t, client) {
  await client.startup();
  t.after(() => client.shutdown());
  return client;
}

/** Receives and acknowledges messages with a simple consumer. */
async function take(t, consumerGroup, topic, count) {
  const subscriptions = new Map([[topic, "*"]]);
  const consumer = await start(t, new SimpleConsumer({ ...config, consumerGroup, subscriptions }));
  const taken = [];
  while (taken.length < count) {
    for (const message of await consumer.receive(16)) {
      await consumer.ack(message);
      taken.push(message);
    }
  }
  return taken;
}

test("only what is committed is delivered", patiently, async (t) => {
  const checked = new Set();
  const check = async (half) => {
    checked.add(String(half.body));
    return String(half.body).startsWith("commit") ? COMMIT : ROLLBACK;
  };
  // With several topics, the SDK overlooks the broker's first answer to its settings.
  const topics = ["orders", "refunds", "returns", "reviews"];
  const producer = await start(t, new Producer({ ...config, topics, checker: { check } }));
  const prepare = async (body) => {
    const transaction = producer.beginTransaction();
    await producer.send({ topic: "orders", body: Buffer.from(body) }, transaction);
    return transaction;
  };

  await (await prepare("commit")).commit();
  await (await prepare("roll back")).rollback();
  await prepare("commit when asked");
  await prepare("roll back when asked");
  while (!checked.has("roll back when asked") || (await api("transactions")).items.length > 0) {
    await sleep(50, null, { signal: t.signal });
  }

  assert.equal((await api("topics/orders")).messages, 2);
  const bodies = (await take(t, "shipping", "orders", 2)).map((message) => String(message.body));
  assert.deepEqual(bodies.sort(), ["commit", "commit when asked"]);
});

test("a failing message is retried and then a dead letter", patiently, async (t) => {
  await api("groups", { name: "billing", retries: { max_retries: 2 } });
  const attempts = { good: [], bad: [] };
  const consume = (message) => {
    attempts[message.body].push(message.deliveryAttempt);
    return String(message.body) === "good" ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
  };
  const subscriptions = new Map([["invoices", "*"]]);
  const options = { ...config, consumerGroup: "billing", subscriptions, messageListener: { consume } };
  await start(t, new PushConsumer(options));
  const producer = await start(t, new Producer({ ...config, topic: "invoices" }));
  await producer.send({ topic: "invoices", body: Buffer.from("good") });
  const bad = await producer.send({ topic: "invoices", body: Buffer.from("bad") });

  const [letter] = await take(t, "undertaker", "%DLQ%billing", 1);
  assert.deepEqual([letter.messageId, String(letter.body)], [bad.messageId, "bad"]);
  assert.deepEqual(attempts, { good: [1], bad: [1, 2, 3] });
});

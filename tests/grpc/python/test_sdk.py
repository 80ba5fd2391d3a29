"""Drives Halfmoon with the unmodified RocketMQ 5 Python SDK. Run it with `make grpc-python`."""

import base64
import json
import os
import time
import unittest
from collections import defaultdict
from urllib.request import Request, urlopen

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
    TransactionChecker,
    TransactionResolution,
)

# Empty unless the broker has users.
USER, SECRET = os.environ.get("ACCESS_KEY", ""), os.environ.get("SECRET_KEY", "")
CONFIG = ClientConfiguration(os.environ["GRPC_ADDR"], Credentials(USER, SECRET))
# Only a fault takes this long.
DEADLINE = 120


def api(path, body=None):
    data = None if body is None else json.dumps(body).encode()
    url = f"http://{os.environ['API_ADDR']}/api/{path}"
    basic = base64.b64encode(f"{USER}:{SECRET}".encode()).decode()
    headers = {"Content-Type": "application/json", "Authorization": f"Basic {basic}"}
    with urlopen(Request(url, data, headers)) as response:
        return json.load(response)


def message(topic, body):
    made = Message()
    made.topic, made.body = topic, body
    return made


class Checker(TransactionChecker):
    def __init__(self):
        self.checked = set()

    def check(self, message):
        self.checked.add(message.body)
        commits = message.body.startswith(b"commit")
        return TransactionResolution.COMMIT if commits else TransactionResolution.ROLLBACK


class Picky(MessageListener):
    def __init__(self):
        self.attempts = defaultdict(list)

    def consume(self, message):
        self.attempts[message.body].append(message.delivery_attempt)
        return ConsumeResult.SUCCESS if message.body == b"good" else ConsumeResult.FAILURE


class SdkTest(unittest.TestCase):
    def start(self, client):
        client.startup()
        self.addCleanup(client.shutdown)
        return client

    def until(self, condition):
        end = time.monotonic() + DEADLINE
        while not condition():
            self.assertLess(time.monotonic(), end)
            time.sleep(0.05)

    def take(self, group, topic, count):
        """Receives and acknowledges messages with a simple consumer."""
        consumer = self.start(SimpleConsumer(CONFIG, group, {topic: FilterExpression()}))
        taken = []

        def receive():
            for received in consumer.receive(16, 60):
                consumer.ack(received)
                taken.append(received)
            return len(taken) >= count

        self.until(receive)
        return taken

    def test_only_what_is_committed_is_delivered(self):
        checker = Checker()
        producer = self.start(Producer(CONFIG, ("orders",), checker))

        def prepare(body):
            transaction = producer.begin_transaction()
            producer.send(message("orders", body), transaction)
            return transaction

        prepare(b"commit").commit()
        prepare(b"roll back").rollback()
        prepare(b"commit when asked")
        prepare(b"roll back when asked")
        self.until(lambda: b"roll back when asked" in checker.checked)
        self.until(lambda: api("transactions")["items"] == [])

        self.assertEqual(api("topics/orders")["messages"], 2)
        bodies = [taken.body for taken in self.take("shipping", "orders", 2)]
        self.assertCountEqual(bodies, [b"commit", b"commit when asked"])

    def test_a_failing_message_is_retried_and_then_a_dead_letter(self):
        api("groups", {"name": "billing", "retries": {"max_retries": 2}})
        listener = Picky()
        self.start(PushConsumer(CONFIG, "billing", listener, {"invoices": FilterExpression()}))
        producer = self.start(Producer(CONFIG, ("invoices",)))
        producer.send(message("invoices", b"good"))
        bad = producer.send(message("invoices", b"bad"))

        [letter] = self.take("undertaker", "%DLQ%billing", 1)
        self.assertEqual((letter.message_id, letter.body), (bad.message_id, b"bad"))
        self.assertEqual(listener.attempts, {b"good": [1], b"bad": [1, 2, 3]})


if __name__ == "__main__":
    unittest.main()

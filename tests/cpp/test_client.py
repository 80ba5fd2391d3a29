"""Drives a broker with the unmodified C++ client, through Apache's thin Python binding to it.

Run it with `make cpp-client`.
"""

import os
import time
import unittest
from typing import NamedTuple

from rocketmq.client import (
    ConsumeStatus,
    Message,
    Producer,
    PushConsumer,
    RecvMessage,
    SendStatus,
    TransactionMQProducer,
    TransactionStatus,
)

NAME_SERVER = os.environ["NAMESRV_ADDR"]
# Only a fault takes this long, although the client looks for new routes just every 30 s.
DEADLINE_SECONDS = 180
# How long to go on watching for a message that must not come.
QUIET_SECONDS = 3
# The library can abort the process as a client shuts down, so clients run until the process ends.
RUNNING: list[Producer | PushConsumer] = []


class Delivery(NamedTuple):
    body: str
    id: str
    topic: str
    tag: str
    keys: str
    city: str
    retries: int
    at: float

    @classmethod
    def of(cls, message: RecvMessage) -> "Delivery":
        """Copies a message, which the library frees when the listener returns."""
        return cls(
            message.body.decode(),
            message.id,
            message.topic,
            message.tags.decode(),
            message.keys.decode(),
            message["city"].decode(),
            message.reconsume_times,
            time.time(),
        )


class CppClientTest(unittest.TestCase):
    def setUp(self) -> None:
        self.topic = self.id().split(".")[-1]
        self.group = f"readers-{self.topic}"
        self.producer = Producer(f"writers-{self.topic}", timeout=60_000)
        self.start(self.producer)

    def test_a_message_arrives_as_it_was_sent(self) -> None:
        self.producer.send_sync(self.message("unwanted", tag="shipped"))
        message = self.message("订单 7", tag="paid")
        message.set_keys("order-7")
        message.set_property("city", "北京")
        sent = self.producer.send_sync(message)

        [received] = self.expect(self.consume(tags="created || paid"), "订单 7")
        self.assertEqual(sent.status, SendStatus.OK)
        self.assertEqual(
            received[:-1], ("订单 7", sent.msg_id, self.topic, "paid", "order-7", "北京", 0)
        )

    def test_compressed_and_one_way_sends_are_delivered(self) -> None:
        compressed = "compressible " * 1000
        self.producer.send_sync(self.message(compressed))
        self.producer.send_oneway(self.message("one-way"))
        self.expect(self.consume(), compressed, "one-way")

    def test_a_delay_level_holds_a_message_back(self) -> None:
        message = self.message("late")
        message.set_delay_time_level(2)
        self.producer.send_sync(self.message("prompt"))
        inbox = self.consume()
        self.expect(inbox, "prompt")
        before = time.time()
        self.producer.send_sync(message)
        self.assertGreater(self.expect(inbox, "prompt", "late")[1].at, before + 3.99)

    def test_only_committed_transactions_are_delivered(self) -> None:
        checked: set[str] = set()

        def check(half: RecvMessage) -> TransactionStatus:
            # Apache may ask again before it has noted an answer, and would then deliver twice.
            body = str(half)
            answer = "UNKNOWN" if body in checked else body.split()[1]
            checked.add(body)
            return TransactionStatus[answer]

        sender = TransactionMQProducer(f"bankers-{self.topic}", check, timeout=60_000)
        self.start(sender)
        for body in ["COMMIT UNKNOWN", "ROLLBACK UNKNOWN", "UNKNOWN ROLLBACK", "UNKNOWN COMMIT"]:
            local = TransactionStatus[body.split()[0]]
            sender.send_message_in_transaction(self.message(body), lambda *_, local=local: local)

        self.expect(self.consume(), "COMMIT UNKNOWN", "UNKNOWN COMMIT")
        self.assertIn("UNKNOWN ROLLBACK", checked)

    def test_an_ordered_consumer_keeps_the_order_of_a_key(self) -> None:
        sender = Producer(f"sorters-{self.topic}", orderly=True, timeout=60_000)
        self.start(sender)
        steps = [f"step {number}" for number in range(20)]
        for step in steps:
            sender.send_orderly_with_sharding_key(self.message(step), "order-7")

        received = self.expect(self.consume(orderly=True), *steps)
        self.assertEqual([delivery.body for delivery in received], steps)

    def test_sixteen_retries_end_in_a_dead_letter(self) -> None:
        sent = self.producer.send_sync(self.message("poison"))
        attempts = self.expect(self.consume(ConsumeStatus.RECONSUME_LATER), *["poison"] * 17)
        self.assertEqual(
            [(attempt.id, attempt.topic, attempt.retries) for attempt in attempts],
            [(sent.msg_id, self.topic, retries) for retries in range(17)],
        )

        self.topic, self.group = f"%DLQ%{self.group}", "undertakers"
        if os.environ["BROKER"] == "apache":
            # It cannot make a dead letter from a report that names no topic, as this client's do.
            self.expect(self.consume())
        else:
            self.assertEqual(self.expect(self.consume(), "poison")[0].id, sent.msg_id)

    def start(self, client: Producer | PushConsumer) -> None:
        client.set_namesrv_addr(NAME_SERVER)
        if "ACCESS_KEY" in os.environ:
            client.set_session_credentials(os.environ["ACCESS_KEY"], os.environ["SECRET_KEY"], "X")
        client.start()
        RUNNING.append(client)

    def message(self, body: str, tag: str = "plain") -> Message:
        message = Message(self.topic)
        message.set_body(body)
        message.set_tags(tag)
        return message

    def consume(
        self,
        answer: ConsumeStatus = ConsumeStatus.CONSUME_SUCCESS,
        tags: str = "*",
        orderly: bool = False,
    ) -> list[Delivery]:
        inbox: list[Delivery] = []

        def listen(message: RecvMessage) -> ConsumeStatus:
            inbox.append(Delivery.of(message))
            return answer

        consumer = PushConsumer(self.group, orderly)
        consumer.set_instance_name(self.group)
        consumer.subscribe(self.topic, listen, tags)
        self.start(consumer)
        return inbox

    def expect(self, inbox: list[Delivery], *bodies: str) -> list[Delivery]:
        """Waits for these bodies, in any order, and sees that no more follow."""
        deadline = time.monotonic() + DEADLINE_SECONDS
        while len(inbox) < len(bodies) and time.monotonic() < deadline:
            time.sleep(0.05)
        time.sleep(QUIET_SECONDS)
        self.assertCountEqual([delivery.body for delivery in inbox], bodies)
        return inbox


if __name__ == "__main__":
    os._exit(0 if unittest.main(exit=False).result.wasSuccessful() else 1)

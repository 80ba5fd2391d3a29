package halfmoon.grpc;

import static halfmoon.grpc.Sdk.body;
import static halfmoon.grpc.Sdk.message;
import static halfmoon.grpc.Sdk.take;
import static halfmoon.support.Await.await;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.SendReceipt;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

class SdkTest {
  private Sdk sdk;

  @BeforeEach
  void start() throws IOException {
    sdk = new Sdk();
  }

  @AfterEach
  void stop() throws IOException {
    sdk.close();
  }

  @Test
  void onlyWhatIsCommittedIsDelivered() throws Exception {
    Set<String> checked = ConcurrentHashMap.newKeySet();
    Producer producer =
        sdk.producer(
            "orders",
            half -> {
              checked.add(body(half));
              return body(half).startsWith("commit")
                  ? TransactionResolution.COMMIT
                  : TransactionResolution.ROLLBACK;
            });
    prepare(producer, "commit").commit();
    prepare(producer, "roll back").rollback();
    prepare(producer, "commit when asked");
    prepare(producer, "roll back when asked");
    await("the checks", () -> checked.contains("roll back when asked"));
    await("the verdicts", () -> sdk.broker.cli("txn", "list", "--json").strip().equals("[]"));

    String topic = sdk.broker.cli("topic", "show", "orders", "--json");
    assertTrue(topic.contains("\"messages\":2,"), topic);
    List<MessageView> taken = take(sdk.simpleConsumer("shipping", "orders"), 2);
    assertEquals(
        List.of("commit", "commit when asked"), taken.stream().map(Sdk::body).sorted().toList());
  }

  @Test
  void verdictsAndChecksOutlastACrash() throws Exception {
    Set<String> known = ConcurrentHashMap.newKeySet();
    Producer producer =
        sdk.producer(
            "orders",
            half ->
                known.contains(body(half))
                    ? TransactionResolution.COMMIT
                    : TransactionResolution.UNKNOWN);
    Transaction late = prepare(producer, "committed late");
    prepare(producer, "checked");
    sdk.broker.restart();
    known.add("checked");

    SimpleConsumer consumer = sdk.simpleConsumer("shipping", "orders");
    assertEquals("checked", body(take(consumer, 1).get(0)));
    late.commit();
    assertEquals("committed late", body(take(consumer, 1).get(0)));
  }

  @Test
  void aFailingMessageIsRetriedSixteenTimesAndCanBeReplayed() throws Exception {
    List<Integer> attempts = new CopyOnWriteArrayList<>();
    Set<String> repaired = ConcurrentHashMap.newKeySet();
    sdk.pushConsumer(
        "billing",
        "invoices",
        message -> {
          attempts.add(message.getDeliveryAttempt());
          return repaired.remove(body(message)) ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
        });
    SendReceipt sent = sdk.producer("invoices").send(message("invoices", "bad").build());

    MessageView letter = take(sdk.simpleConsumer("undertaker", "%DLQ%billing"), 1).get(0);
    assertEquals(List.of(sent.getMessageId(), "bad"), List.of(letter.getMessageId(), body(letter)));
    assertEquals(IntStream.rangeClosed(1, 17).boxed().toList(), attempts);
    repaired.add("bad");
    sdk.broker.cli("dlq", "replay", "billing", "--all", "--yes");
    await("the replay", repaired::isEmpty);
    assertEquals(1, attempts.get(17));
  }

  @Test
  void aSimpleConsumerGetsAgainWhatItDoesNotAcknowledge() throws Exception {
    sdk.producer("jobs").send(message("jobs", "slow").build());
    SimpleConsumer consumer = sdk.simpleConsumer("workers", "jobs");
    MessageView first = consumer.receive(1, Duration.ofHours(1)).get(0);
    consumer.changeInvisibleDuration(first, Duration.ofMillis(200));

    MessageView second = take(consumer, 1).get(0);
    assertEquals(first.getMessageId(), second.getMessageId());
    assertEquals(List.of(1, 2), List.of(first.getDeliveryAttempt(), second.getDeliveryAttempt()));
  }

  @Test
  void aFifoGroupKeepsOrderThroughFailures() throws Exception {
    sdk.broker.cli("group", "create", "ledger", "--fifo", "--max-retries", "1");
    Producer producer = sdk.producer("entries");
    for (int n = 0; n < 40; n++) {
      producer.send(message("entries", "" + n).setMessageGroup("account " + n % 2).build());
    }
    Map<String, List<Integer>> seen = new ConcurrentHashMap<>();
    for (int member = 0; member < 2; member++) {
      sdk.pushConsumer(
          "ledger",
          "entries",
          message -> {
            String account = message.getMessageGroup().orElseThrow();
            int n = Integer.parseInt(body(message));
            seen.computeIfAbsent(account, any -> new CopyOnWriteArrayList<>()).add(n);
            return n == 0 ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
          });
    }

    await("every entry", () -> seen.values().stream().mapToInt(List::size).sum() >= 41);
    IntStream even = IntStream.concat(IntStream.of(0), IntStream.range(0, 20).map(n -> 2 * n));
    assertEquals(even.boxed().toList(), seen.get("account 0"));
    assertEquals(IntStream.range(0, 20).mapToObj(n -> 2 * n + 1).toList(), seen.get("account 1"));
    assertEquals("0", body(take(sdk.simpleConsumer("undertaker", "%DLQ%ledger"), 1).get(0)));
  }

  @Test
  void aDelayedMessageWaitsUnlessItIsRecalled() throws Exception {
    Producer producer = sdk.producer("reminders");
    SimpleConsumer consumer = sdk.simpleConsumer("mailer", "reminders");
    long due = System.currentTimeMillis() + 5000;
    SendReceipt recalled =
        producer.send(message("reminders", "recalled").setDeliveryTimestamp(due).build());
    assertEquals(
        recalled.getMessageId(),
        producer.recallMessage("reminders", recalled.getRecallHandle()).getMessageId());
    SendReceipt kept =
        producer.send(message("reminders", "kept").setDeliveryTimestamp(due + 100).build());

    List<MessageView> taken = take(consumer, 1);
    assertTrue(System.currentTimeMillis() >= due + 100);
    assertEquals(List.of("kept"), taken.stream().map(Sdk::body).toList());
    assertEquals(Optional.of(due + 100), taken.get(0).getDeliveryTimestamp());
    assertThrows(
        ClientException.class, () -> producer.recallMessage("reminders", kept.getRecallHandle()));
  }

  @Test
  void aRemotingMessageReadsCorrectlyOverGrpc() throws Exception {
    // Large enough for the producer to compress it.
    String text = "订单 17 ".repeat(2000);
    Message message = new Message("mixed", "paid", "order-17 cart-4", text.getBytes(UTF_8));
    message.putUserProperty("region", "eu");
    DefaultMQProducer producer = new DefaultMQProducer("classic");
    producer.setNamesrvAddr(sdk.broker.nameServer());
    producer.setMqClientApiTimeout(60_000);
    producer.start();
    String id = producer.send(message, 60_000).getMsgId();
    producer.shutdown();

    MessageView read = take(sdk.simpleConsumer("modern", "mixed"), 1).get(0);
    assertEquals(List.of(id, text), List.of(read.getMessageId().toString(), body(read)));
    assertEquals(Optional.of("paid"), read.getTag());
    assertEquals(List.of("order-17", "cart-4"), List.copyOf(read.getKeys()));
    assertEquals(Map.of("region", "eu"), read.getProperties());
  }

  @Test
  void aGrpcMessageReadsCorrectlyOverRemoting() throws Exception {
    var message = message("mixed", "订单 17").setTag("paid").setKeys("order-17", "cart-4");
    SendReceipt sent = sdk.producer("mixed").send(message.addProperty("region", "eu").build());

    DefaultLitePullConsumer consumer = new DefaultLitePullConsumer("classic");
    consumer.setNamesrvAddr(sdk.broker.nameServer());
    consumer.setMqClientApiTimeout(60_000);
    consumer.subscribe("mixed", "paid");
    consumer.start();
    List<MessageExt> pulled = new CopyOnWriteArrayList<>();
    await("the message", () -> pulled.addAll(consumer.poll()));
    consumer.shutdown();
    MessageExt read = pulled.get(0);
    assertEquals(sent.getMessageId().toString(), read.getMsgId());
    assertEquals("订单 17", new String(read.getBody(), UTF_8));
    assertEquals(
        List.of("paid", "order-17 cart-4", "eu"),
        List.of(read.getTags(), read.getKeys(), read.getUserProperty("region")));
  }

  private static Transaction prepare(Producer producer, String body) throws ClientException {
    Transaction transaction = producer.beginTransaction();
    producer.send(message("orders", body).build(), transaction);
    return transaction;
  }
}

package halfmoon.spring;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.COMMIT;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.ROLLBACK;
import static org.apache.rocketmq.spring.core.RocketMQLocalTransactionState.UNKNOWN;
import static org.assertj.core.api.Assertions.assertThat;

import halfmoon.support.Broker;
import halfmoon.support.Target;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.spring.core.RocketMQLocalRequestCallback;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.springframework.boot.SpringApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** The starter's template and annotations, at work in {@link Shop}. */
class StarterTest {
  /** How long to go on watching for a message that must not come. */
  private static final long QUIET_MILLIS = 2000;

  private static Broker broker;
  private static ConfigurableApplicationContext shop;
  private static RocketMQTemplate template;

  @BeforeAll
  static void open() throws Exception {
    broker = Target.CHOSEN.startHurried();
    shop =
        SpringApplication.run(
            Shop.class,
            "--rocketmq.name-server=" + broker.nameServer(),
            "--rocketmq.producer.group=shop",
            "--rocketmq.producer.send-message-timeout=60000",
            "--spring.main.banner-mode=off",
            "--logging.level.root=error");
    template = shop.getBean(RocketMQTemplate.class);
  }

  @AfterAll
  static void close() {
    shop.close();
    broker.close();
  }

  @Test
  void anObjectReachesTheListenerForItsTag() throws Exception {
    Shop.Order order = new Shop.Order();
    order.item = "月饼";
    order.amount = 8;
    template.syncSend("orders:created", order);
    template.syncSend("orders:paid", order);

    assertThat(received(Shop.PaidOrders.class, 1))
        .singleElement()
        .usingRecursiveComparison()
        .isEqualTo(order);
  }

  @Test
  void batchesAndOneWaySendsAreBroadcast() throws Exception {
    template.syncSend("news", List.of(message("a", "page", 1), message("b", "page", 2)));
    template.sendOneWay("news", "c");
    assertThat(received(Shop.News.class, 3)).containsExactlyInAnyOrder("a", "b", "c");
  }

  @Test
  void aDelayedMessageWaits() throws Exception {
    long before = System.currentTimeMillis();
    template.syncSendDelayTimeSeconds("reminders", "pay", 5);
    await("the reminder", () -> !shop.getBean(Shop.Reminders.class).received.isEmpty());
    // Apache rounds down to the second.
    assertThat(System.currentTimeMillis()).isGreaterThanOrEqualTo(before + 4000);
    assertThat(received(Shop.Reminders.class, 1)).containsExactly("pay");
  }

  @Test
  void anOrderedListenerKeepsTheOrderOfAKey() throws Exception {
    List<String> steps = IntStream.range(0, 50).mapToObj(step -> "step " + step).toList();
    steps.forEach(step -> template.syncSendOrderly("steps", step, "order-7"));
    assertThat(received(Shop.Steps.class, 50)).isEqualTo(steps);
  }

  @Test
  void aSqlSelectorReadsHeaders() throws Exception {
    template.syncSend("bids", message("low", "amount", 9));
    template.syncSend("bids", message("high", "amount", 10));
    assertThat(received(Shop.HighBids.class, 1)).containsExactly("high");
  }

  @Test
  void onlyCommittedTransactionsAreDelivered() throws Exception {
    // Apache knows a producer only from its heartbeats, which the starter sends every 30 s.
    template.syncSend("warm-up", "hello");
    MQClientManager.getInstance()
        .getOrCreateMQClientInstance(template.getProducer())
        .sendHeartbeatToAllBrokerWithLock();

    transact("committed", COMMIT, UNKNOWN);
    transact("rolled back", ROLLBACK, UNKNOWN);
    transact("rolled back by a check", UNKNOWN, ROLLBACK);
    transact("committed by a check", UNKNOWN, COMMIT);

    assertThat(received(Shop.Payments.class, 2))
        .containsExactlyInAnyOrder("committed", "committed by a check");
    assertThat(shop.getBean(Shop.Ledger.class).checked).contains("COMMIT", "ROLLBACK");
  }

  @Test
  void aListenerThatThrowsIsRetriedUntilADeadLetter() throws Exception {
    template.syncSend("refunds", "refund 7");
    assertThat(received(Shop.DeadRefunds.class, 1)).containsExactly("refund 7");
    assertThat(received(Shop.FailingRefunds.class, 3)).hasSize(3).containsOnly("refund 7");
  }

  /** By callback, because the blocking form fails at once in client 5.3.2, on any broker. */
  @Test
  void aRequestGetsItsReply() throws Exception {
    CompletableFuture<String> reply = new CompletableFuture<>();
    RocketMQLocalRequestCallback<String> callback =
        new RocketMQLocalRequestCallback<String>() {
          @Override
          public void onSuccess(String answer) {
            reply.complete(answer);
          }

          @Override
          public void onException(Throwable failure) {
            reply.completeExceptionally(failure);
          }
        };
    template.sendAndReceive("questions", "price", callback, 120_000);
    assertThat(reply.get()).isEqualTo("re: price");
  }

  private static void transact(
      String body, RocketMQLocalTransactionState outcome, RocketMQLocalTransactionState answer) {
    template.sendMessageInTransaction("payments", message(body, "answer", answer), outcome);
  }

  private static Message<String> message(String body, String header, Object value) {
    return MessageBuilder.withPayload(body).setHeader(header, value.toString()).build();
  }

  /** Waits for a listener to have this many messages, and a while for any more. */
  private static <T> List<T> received(Class<? extends Shop.Recorder<T>> listener, int count)
      throws InterruptedException {
    List<T> received = shop.getBean(listener).received;
    eventually("messages", () -> assertThat(received).hasSizeGreaterThanOrEqualTo(count));
    Thread.sleep(QUIET_MILLIS);
    return List.copyOf(received);
  }
}

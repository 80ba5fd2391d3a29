package halfmoon.tools;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import halfmoon.support.Shards;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The stock client on two shards, with the producer and the consumer each told of only one. */
class ShardsTest {
  private final List<Runnable> shutdowns = new ArrayList<>();

  /** An order's body says what becomes of it, and whether the broker has to ask. */
  private static final class Checkout implements TransactionListener {
    @Override
    public LocalTransactionState executeLocalTransaction(Message order, Object argument) {
      return body(order).endsWith("asked") ? LocalTransactionState.UNKNOW : verdict(order);
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt order) {
      return verdict(order);
    }

    private static LocalTransactionState verdict(Message order) {
      return body(order).startsWith("commit")
          ? LocalTransactionState.COMMIT_MESSAGE
          : LocalTransactionState.ROLLBACK_MESSAGE;
    }
  }

  private static String body(Message message) {
    return new String(message.getBody(), UTF_8);
  }

  @AfterEach
  void stop() {
    shutdowns.forEach(Runnable::run);
  }

  @Test
  void transactionsAreCheckedDeliveredAndRetriedOnEachShard() throws Exception {
    Shards shards = Shards.start("--first-check=1s", "--check-interval=1s", "--delay-levels=100ms");
    shutdowns.add(shards::close);
    shards.east().cli("topic", "create", "orders", "--queues", "1");

    TransactionMQProducer producer = shards.east().connect(new TransactionMQProducer("checkout"));
    producer.setTransactionListener(new Checkout());
    producer.setSendMsgTimeout(60_000);
    producer.start();
    shutdowns.add(0, producer::shutdown);
    for (String body : List.of("commit", "commit if asked", "roll back", "roll back if asked")) {
      List<String> reached = new ArrayList<>();
      for (int turn = 0; turn < 2; turn++) {
        Message order = new Message("orders", body.getBytes(UTF_8));
        reached.add(
            producer.sendMessageInTransaction(order, null).getMessageQueue().getBrokerName());
      }
      assertThat(reached).containsExactlyInAnyOrder("east", "west");
    }

    List<MessageExt> retried = new CopyOnWriteArrayList<>();
    DefaultMQPushConsumer consumer = shards.west().connect(new DefaultMQPushConsumer("shipping"));
    consumer.subscribe("orders", "*");
    MessageListenerConcurrently failOnce =
        (messages, context) -> {
          if (messages.get(0).getReconsumeTimes() == 0) {
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
          }
          retried.addAll(messages);
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(failOnce);
    consumer.start();
    shutdowns.add(0, consumer::shutdown);
    eventually(
        "each committed order's retry",
        () ->
            assertThat(retried)
                .extracting(it -> it.getBrokerName() + ": " + body(it))
                .containsExactlyInAnyOrder(
                    "east: commit",
                    "west: commit",
                    "east: commit if asked",
                    "west: commit if asked"));
    await("the verdicts", () -> shards.west().cli("txn", "list", "--json").strip().equals("[]"));
    assertThat(shards.west().cli("topic", "show", "orders", "--json")).contains("\"messages\":4,");

    DefaultMQAdminExt admin = shards.east().connect(new DefaultMQAdminExt(60_000));
    admin.start();
    shutdowns.add(0, admin::shutdown);
    assertThat(admin.examineBrokerClusterInfo().getBrokerAddrTable())
        .containsOnlyKeys("east", "west");
    for (MessageExt order : retried) {
      String offsetId = ((MessageClientExt) order).getOffsetMsgId();
      assertThat(admin.viewMessage("orders", offsetId).getBody()).isEqualTo(order.getBody());
    }
  }
}

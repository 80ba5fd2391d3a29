package halfmoon.sale;

import static halfmoon.support.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;

import halfmoon.support.Halfmoon;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;

/** The second retry path: the client itself sends the failed message to {@code %RETRY%group}. */
class DirectRetryTest {
  private final Order order = Order.by(1);
  private final Sightings deliveries = new Sightings();

  @Test
  void aConsumerWhoseFailureReportsAreLostStillGetsSeventeenDeliveries() throws Exception {
    var network = new LosesFailureReports();
    var consumer =
        new DefaultMQPushConsumer(Warehouse.GROUP, network, new AllocateMessageQueueAveragely());
    MessageListenerConcurrently failing =
        (messages, context) -> {
          messages.forEach(deliveries::add);
          return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        };
    consumer.registerMessageListener(failing);

    assertOneDeadLetterAfter(17, consumer);
    assertThat(network.lost).hasValue(17);
  }

  @Test
  void anOrderlyConsumerGivesUpAtItsOwnLimit() throws Exception {
    var consumer = new DefaultMQPushConsumer(Warehouse.GROUP);
    consumer.setMaxReconsumeTimes(2);
    MessageListenerOrderly failing =
        (messages, context) -> {
          messages.forEach(deliveries::add);
          return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
        };
    consumer.registerMessageListener(failing);

    assertOneDeadLetterAfter(3, consumer);
  }

  private void assertOneDeadLetterAfter(int attempts, DefaultMQPushConsumer consumer)
      throws Exception {
    try (Halfmoon broker = Timers.startBroker()) {
      var producer = broker.connect(new DefaultMQProducer(Checkout.GROUP));
      try {
        producer.start();
        String id = producer.send(order.toMessage(), 60_000).getMsgId();
        Timers.connect(broker, consumer).subscribe(Order.TOPIC, Order.TAG);
        consumer.start();
        eventually(
            "the last delivery",
            () -> assertThat(deliveries.retries(order)).contains(attempts - 1));
        DeadLetter.awaitFirst(broker);
        Sightings.awaitSilence(deliveries);

        Label label = new Label(id, Order.TOPIC, Order.TAG, order.id());
        assertThat(deliveries.retries(order))
            .isEqualTo(IntStream.range(0, attempts).boxed().toList());
        assertThat(deliveries.labels(order)).containsExactly(label);
        assertThat(DeadLetter.list(broker)).map(DeadLetter::label).containsExactly(label);
        assertThat(Audit.read(broker, "%DLQ%" + Warehouse.GROUP))
            .map(Order::from)
            .containsExactly(order);
      } finally {
        consumer.shutdown();
        producer.shutdown();
      }
    }
  }

  /** Fails each failure report before it leaves, which makes the client fall back on a send. */
  private static final class LosesFailureReports implements RPCHook {
    private static final int CONSUMER_SEND_MSG_BACK = 36;

    final AtomicInteger lost = new AtomicInteger();

    @Override
    public void doBeforeRequest(String address, RemotingCommand request) {
      if (request.getCode() == CONSUMER_SEND_MSG_BACK) {
        lost.incrementAndGet();
        throw new IllegalStateException("this test loses failure reports");
      }
    }

    @Override
    public void doAfterResponse(
        String address, RemotingCommand request, RemotingCommand response) {}
  }
}

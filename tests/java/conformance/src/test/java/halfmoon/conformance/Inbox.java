package halfmoon.conformance;

import static halfmoon.support.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.function.Predicate;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.common.message.MessageExt;

/** Everything that was handed to a listener, in order. */
final class Inbox {
  /** How long to go on watching for a message that must not come: twice a retry's wait. */
  private static final long QUIET_MILLIS = 2000;

  private record Delivery(MessageExt message, long at) {}

  private final List<Delivery> deliveries = new CopyOnWriteArrayList<>();

  void add(MessageExt message) {
    deliveries.add(new Delivery(message, System.currentTimeMillis()));
  }

  MessageListenerConcurrently succeedingIf(Predicate<MessageExt> succeeds) {
    return (messages, context) ->
        handle(messages, succeeds)
            ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
            : ConsumeConcurrentlyStatus.RECONSUME_LATER;
  }

  MessageListenerOrderly inOrderSucceedingIf(Predicate<MessageExt> succeeds) {
    return (messages, context) ->
        handle(messages, succeeds)
            ? ConsumeOrderlyStatus.SUCCESS
            : ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
  }

  private boolean handle(List<MessageExt> messages, Predicate<MessageExt> succeeds) {
    messages.forEach(this::add);
    return messages.stream().allMatch(succeeds);
  }

  List<MessageExt> messages() {
    return deliveries.stream().map(Delivery::message).toList();
  }

  List<String> bodies() {
    return messages().stream().map(Scenario::text).toList();
  }

  /** When a delivery came, counting them from 0. */
  long timeOf(int delivery) {
    return deliveries.get(delivery).at();
  }

  /** Waits for at least this many deliveries. */
  List<MessageExt> await(int count) {
    eventually("deliveries", () -> assertThat(bodies()).hasSizeGreaterThanOrEqualTo(count));
    return messages();
  }

  /** Waits for these bodies, in this order, and sees that nothing follows. */
  List<MessageExt> expect(String... bodies) throws InterruptedException {
    return expect(List.of(bodies));
  }

  List<MessageExt> expect(List<String> bodies) throws InterruptedException {
    assertThat(settled(bodies.size())).isEqualTo(bodies);
    return messages();
  }

  /** Waits for this many deliveries, and a while for any more. */
  List<String> settled(int count) throws InterruptedException {
    await(count);
    Thread.sleep(QUIET_MILLIS);
    return bodies();
  }
}

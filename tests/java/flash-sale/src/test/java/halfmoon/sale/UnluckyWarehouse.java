package halfmoon.sale;

import static halfmoon.support.Await.await;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.common.message.MessageExt;

/** The real warehouse, with some orders failed, and every delivery recorded. */
final class UnluckyWarehouse extends Warehouse {
  /** The delivery of the unshippable order that {@link #hold} keeps in hand. */
  static final int HELD_DELIVERY = 5;

  final Sightings deliveries = new Sightings();

  private volatile boolean repaired;
  private volatile boolean holding;

  UnluckyWarehouse(DefaultMQPushConsumer consumer, Ledger ledger) {
    super(consumer, ledger);
  }

  void hold(boolean holding) {
    this.holding = holding;
  }

  void repair() {
    repaired = true;
  }

  @Override
  public ConsumeConcurrentlyStatus consumeMessage(
      List<MessageExt> messages, ConsumeConcurrentlyContext context) {
    messages.forEach(deliveries::add);
    return messages.stream().map(Order::from).anyMatch(this::fails)
        ? ConsumeConcurrentlyStatus.RECONSUME_LATER
        : super.consumeMessage(messages, context);
  }

  private boolean fails(Order order) {
    return switch (Luck.of(order)) {
      case SHIPS_LATE -> deliveries.count(order) <= 3;
      case UNSHIPPABLE -> {
        await("its release", () -> !holding || deliveries.count(order) != HELD_DELIVERY);
        yield !repaired;
      }
      default -> false;
    };
  }
}

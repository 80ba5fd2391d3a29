package halfmoon.sale;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.common.message.MessageExt;

/** The real warehouse, with some orders failed, and every delivery recorded. */
final class UnluckyWarehouse extends Warehouse {
  final Sightings deliveries = new Sightings();

  private volatile boolean repaired;

  UnluckyWarehouse(DefaultMQPushConsumer consumer, Ledger ledger) {
    super(consumer, ledger);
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
      case UNSHIPPABLE -> !repaired;
      default -> false;
    };
  }
}

package halfmoon.sale;

import java.lang.System.Logger.Level;
import java.sql.SQLException;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyContext;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.MessageExt;

/** Ships what was sold. An order that it cannot ship goes back to the broker, to be retried. */
class Warehouse implements MessageListenerConcurrently, AutoCloseable {
  static final String GROUP = "warehouse";

  private static final System.Logger LOG = System.getLogger(Warehouse.class.getName());

  private final DefaultMQPushConsumer consumer;
  private final Ledger ledger;

  Warehouse(DefaultMQPushConsumer consumer, Ledger ledger) {
    this.consumer = consumer;
    this.ledger = ledger;
  }

  void open() throws MQClientException {
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(Order.TOPIC, Order.TAG);
    consumer.registerMessageListener(this);
    consumer.start();
  }

  @Override
  public ConsumeConcurrentlyStatus consumeMessage(
      List<MessageExt> messages, ConsumeConcurrentlyContext context) {
    try {
      for (MessageExt message : messages) {
        ledger.ship(Order.from(message));
      }
      return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
    } catch (SQLException e) {
      LOG.log(Level.WARNING, "Could not ship", e);
      return ConsumeConcurrentlyStatus.RECONSUME_LATER;
    }
  }

  @Override
  public void close() {
    consumer.shutdown();
  }
}

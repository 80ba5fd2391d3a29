package halfmoon.spring;

import java.util.List;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.spring.annotation.ConsumeMode;
import org.apache.rocketmq.spring.annotation.MessageModel;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.annotation.SelectorType;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQPushConsumerLifecycleListener;
import org.apache.rocketmq.spring.core.RocketMQReplyListener;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.messaging.Message;
import org.springframework.stereotype.Service;

/** An application with one listener of each kind, which keeps what it is given. */
@SpringBootApplication
class Shop {
  /** Travels as JSON. */
  public static class Order {
    public String item;
    public int amount;
  }

  /** Looks for its topic every second, where the default is every 30. */
  interface Eager extends RocketMQPushConsumerLifecycleListener {
    @Override
    default void prepareStart(DefaultMQPushConsumer consumer) {
      consumer.setPollNameServerInterval(1000);
      consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    }
  }

  abstract static class Recorder<T> implements Eager {
    final List<T> received = new CopyOnWriteArrayList<>();
  }

  abstract static class Texts extends Recorder<String> implements RocketMQListener<String> {
    @Override
    public void onMessage(String message) {
      received.add(message);
    }
  }

  @Service
  @RocketMQMessageListener(topic = "orders", consumerGroup = "orders", selectorExpression = "paid")
  static class PaidOrders extends Recorder<Order> implements RocketMQListener<Order> {
    @Override
    public void onMessage(Order order) {
      received.add(order);
    }
  }

  @Service
  @RocketMQMessageListener(
      topic = "news",
      consumerGroup = "news",
      messageModel = MessageModel.BROADCASTING)
  static class News extends Texts {
    @Override
    public void prepareStart(DefaultMQPushConsumer consumer) {
      super.prepareStart(consumer);
      // Broadcast offsets are kept in a file of this name, which must not be an earlier run's.
      consumer.setInstanceName(UUID.randomUUID().toString());
    }
  }

  @Service
  @RocketMQMessageListener(topic = "reminders", consumerGroup = "reminders")
  static class Reminders extends Texts {}

  @Service
  @RocketMQMessageListener(
      topic = "steps",
      consumerGroup = "steps",
      consumeMode = ConsumeMode.ORDERLY)
  static class Steps extends Texts {}

  @Service
  @RocketMQMessageListener(
      topic = "bids",
      consumerGroup = "bids",
      selectorType = SelectorType.SQL92,
      selectorExpression = "amount > 9")
  static class HighBids extends Texts {}

  @Service
  @RocketMQMessageListener(topic = "payments", consumerGroup = "payments")
  static class Payments extends Texts {}

  @Service
  @RocketMQMessageListener(topic = "refunds", consumerGroup = "refunds", maxReconsumeTimes = 2)
  static class FailingRefunds extends Texts {
    @Override
    public void onMessage(String message) {
      super.onMessage(message);
      throw new IllegalStateException("the bank is down");
    }
  }

  @Service
  @RocketMQMessageListener(topic = "%DLQ%refunds", consumerGroup = "undertakers")
  static class DeadRefunds extends Texts {}

  @Service
  @RocketMQMessageListener(topic = "questions", consumerGroup = "questions")
  static class Answers implements RocketMQReplyListener<String, String>, Eager {
    @Override
    public String onMessage(String question) {
      return "re: " + question;
    }
  }

  /** Takes a transaction's outcome from its argument, and a check's from the message's header. */
  @RocketMQTransactionListener
  static class Ledger implements RocketMQLocalTransactionListener {
    final Set<String> checked = ConcurrentHashMap.newKeySet();

    @Override
    @SuppressWarnings("rawtypes") // As the starter declares it.
    public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object outcome) {
      return (RocketMQLocalTransactionState) outcome;
    }

    @Override
    @SuppressWarnings("rawtypes")
    public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
      String answer = message.getHeaders().get("answer", String.class);
      // Apache may ask again before it has noted an answer, and would then deliver twice.
      return RocketMQLocalTransactionState.valueOf(checked.add(answer) ? answer : "UNKNOWN");
    }
  }
}

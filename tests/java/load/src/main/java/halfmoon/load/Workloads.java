package halfmoon.load;

import java.util.ArrayList;
import java.util.List;
import java.util.UUID;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** What each mode does for one numbered operation, and the clients that it needs. */
record Workloads(String nameServer, String topic, Ledger ledger) {
  private static final int TIMEOUT_MILLIS = 30_000;
  private static final int LOOKED_UP = 10_000;
  private static final int BATCH = 50;

  /** One operation, or a consumer's part in it. */
  interface Step<T> {
    void run(T input) throws Exception;
  }

  Step<Integer> start(String mode) throws Exception {
    return switch (mode) {
      case "transactions" -> transactions();
      case "one-way" -> oneWay();
      case "by-id" -> byId();
      case "by-key" -> byKey();
      case "request-reply" -> requestReply();
      default -> throw new IllegalArgumentException("there is no mode " + mode);
    };
  }

  private Step<Integer> transactions() throws MQClientException {
    consume(message -> ledger.complete(Ledger.number(message)));
    var producer = new TransactionMQProducer(topic);
    producer.setTransactionListener(
        new TransactionListener() {
          @Override
          public LocalTransactionState executeLocalTransaction(Message half, Object input) {
            return LocalTransactionState.COMMIT_MESSAGE;
          }

          @Override
          public LocalTransactionState checkLocalTransaction(MessageExt half) {
            return LocalTransactionState.COMMIT_MESSAGE;
          }
        });
    started(producer);
    return number -> producer.sendMessageInTransaction(Ledger.message(topic, number), null);
  }

  private Step<Integer> oneWay() throws MQClientException {
    consume(message -> ledger.complete(Ledger.number(message)));
    var producer = started(new DefaultMQProducer(topic));
    return number -> producer.sendOneway(Ledger.message(topic, number));
  }

  private Step<Integer> requestReply() throws MQClientException {
    var responder = started(new DefaultMQProducer(topic + "-responder"));
    consume(request -> responder.send(MessageUtil.createReplyMessage(request, request.getBody())));
    var producer = started(new DefaultMQProducer(topic));
    return number ->
        ledger.complete(
            Ledger.number(producer.request(Ledger.message(topic, number), TIMEOUT_MILLIS)));
  }

  @SuppressWarnings("deprecation") // Its replacement is in the tools, not in the client.
  private Step<Integer> byId() throws Exception {
    var producer = started(new DefaultMQProducer(topic));
    List<String> ids = store(producer);
    return number -> found(number, producer.viewMessage(topic, ids.get(number % LOOKED_UP)));
  }

  @SuppressWarnings("deprecation")
  private Step<Integer> byKey() throws Exception {
    var producer = started(new DefaultMQProducer(topic));
    store(producer);
    return number -> {
      var result =
          producer.queryMessage(topic, Ledger.key(number % LOOKED_UP), 32, 0, Long.MAX_VALUE);
      found(number, result.getMessageList().get(0));
    };
  }

  private void found(int number, Message message) {
    if (Ledger.number(message) != number % LOOKED_UP) {
      throw new IllegalStateException("a look-up found the wrong message: " + message);
    }
    ledger.complete(number);
  }

  /** Stores the messages to be looked up, and gives their offset ids. */
  private List<String> store(DefaultMQProducer producer) throws Exception {
    List<String> ids = new ArrayList<>();
    for (int first = 0; first < LOOKED_UP; first += BATCH) {
      var batch = IntStream.range(first, first + BATCH).mapToObj(n -> Ledger.message(topic, n));
      ids.addAll(List.of(producer.send(batch.toList()).getOffsetMsgId().split(",")));
    }
    // Brokers build their index behind the writes.
    Thread.sleep(1000);
    return ids;
  }

  private void consume(Step<MessageExt> step) throws MQClientException {
    var consumer = connected(new DefaultMQPushConsumer(topic));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setConsumeMessageBatchMaxSize(consumer.getPullBatchSize());
    consumer.subscribe(topic, Ledger.TAG);
    MessageListenerConcurrently listener =
        (messages, context) -> {
          messages.forEach(message -> Load.orExit(step, message));
          return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        };
    consumer.registerMessageListener(listener);
    consumer.start();
  }

  private DefaultMQProducer started(DefaultMQProducer producer) throws MQClientException {
    producer.setSendMsgTimeout(TIMEOUT_MILLIS);
    connected(producer).start();
    return producer;
  }

  private <C extends ClientConfig> C connected(C client) {
    client.setNamesrvAddr(nameServer);
    client.setClientIP("127.0.0.1");
    client.setInstanceName(UUID.randomUUID().toString());
    return client;
  }
}

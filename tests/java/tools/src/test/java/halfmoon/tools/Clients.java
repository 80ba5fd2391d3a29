package halfmoon.tools;

import halfmoon.support.Broker;
import java.util.ArrayList;
import java.util.List;
import java.util.function.Consumer;
import java.util.function.Function;
import java.util.function.Predicate;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Starts stock clients that notice changes within a second, and shuts them all down. */
final class Clients implements AutoCloseable {
  private static final int PATIENCE_MILLIS = 30_000;

  /** What signs their requests, or null. */
  final RPCHook signer;

  private final Broker cluster;
  private final List<Runnable> shutdowns = new ArrayList<>();

  Clients(Broker cluster) {
    this(cluster, null);
  }

  Clients(Broker cluster, RPCHook signer) {
    this.cluster = cluster;
    this.signer = signer;
  }

  DefaultMQAdminExt admin() throws MQClientException {
    DefaultMQAdminExt admin = cluster.connect(new DefaultMQAdminExt(signer, PATIENCE_MILLIS));
    admin.start();
    shutdowns.add(admin::shutdown);
    return admin;
  }

  <P extends DefaultMQProducer> P start(P producer) throws MQClientException {
    connect(producer).setSendMsgTimeout(PATIENCE_MILLIS);
    producer.start();
    shutdowns.add(producer::shutdown);
    return producer;
  }

  /** A producer whose local transaction and checker decide by the message's key. */
  TransactionMQProducer transactional(
      String group,
      Function<String, LocalTransactionState> execute,
      Function<String, LocalTransactionState> check)
      throws MQClientException {
    TransactionMQProducer producer = new TransactionMQProducer(group, signer);
    producer.setTransactionListener(
        new TransactionListener() {
          @Override
          public LocalTransactionState executeLocalTransaction(Message half, Object unused) {
            return execute.apply(half.getKeys());
          }

          @Override
          public LocalTransactionState checkLocalTransaction(MessageExt half) {
            return check.apply(half.getKeys());
          }
        });
    return start(producer);
  }

  /** A push consumer of the tag {@code paid}. It fails where {@code handle} gives false. */
  DefaultMQPushConsumer consumer(
      String group,
      String topic,
      Consumer<DefaultMQPushConsumer> configure,
      Predicate<MessageExt> handle)
      throws MQClientException {
    DefaultMQPushConsumer consumer =
        connect(new DefaultMQPushConsumer(group, signer, new AllocateMessageQueueAveragely()));
    consumer.subscribe(topic, "paid");
    consumer.setConsumeThreadMin(2);
    consumer.setPersistConsumerOffsetInterval(500);
    MessageListenerConcurrently listener =
        (messages, context) ->
            handle.test(messages.get(0))
                ? ConsumeConcurrentlyStatus.CONSUME_SUCCESS
                : ConsumeConcurrentlyStatus.RECONSUME_LATER;
    consumer.registerMessageListener(listener);
    configure.accept(consumer);
    consumer.start();
    shutdowns.add(consumer::shutdown);
    return consumer;
  }

  private <C extends ClientConfig> C connect(C client) {
    client.setMqClientApiTimeout(PATIENCE_MILLIS);
    client.setPollNameServerInterval(1000);
    client.setHeartbeatBrokerInterval(1000);
    return cluster.connect(client);
  }

  @Override
  public void close() {
    shutdowns.forEach(Runnable::run);
  }
}

package halfmoon.tools;

import static halfmoon.support.Await.await;
import static java.nio.charset.StandardCharsets.UTF_8;

import halfmoon.support.Halfmoon;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;

/** Gives each test a Halfmoon of its own, with the topic {@code orders} in two queues. */
abstract class OnHalfmoon {
  Halfmoon halfmoon;
  String address;
  Mqadmin mqadmin;
  Clients clients;
  DefaultMQAdminExt admin;
  DefaultMQProducer shop;

  /** The key of each delivery to the group {@code shipping}. */
  final List<String> shipped = new CopyOnWriteArrayList<>();

  @BeforeEach
  void start() throws Exception {
    halfmoon = Halfmoon.start("messageDelayLevel=1s 1s 1s 1h");
    address = halfmoon.brokerAddress();
    mqadmin = new Mqadmin(halfmoon);
    clients = new Clients(halfmoon);
    admin = clients.admin();
    shop = clients.start(new DefaultMQProducer("shop"));
    mqadmin.run("updateTopic -c DefaultCluster -t orders -r 2 -w 2");
  }

  @AfterEach
  void stop() {
    clients.close();
    halfmoon.close();
  }

  static Message order(String key) {
    return new Message("orders", "paid", key, ("body of " + key).getBytes(UTF_8));
  }

  static MessageQueue queue(int id) {
    return new MessageQueue("orders", "broker-a", id);
  }

  SendResult send(String key, int queue) throws Exception {
    return shop.send(order(key), queue(queue));
  }

  /** Starts a member of {@code shipping} that fails on the key {@code poison}, without retries. */
  DefaultMQPushConsumer shipping() throws Exception {
    return clients.consumer(
        "shipping",
        "orders",
        consumer -> consumer.setMaxReconsumeTimes(0),
        message -> shipped.add(message.getKeys()) && !message.getKeys().equals("poison"));
  }

  /** The offset of {@code group} in a queue of {@code orders}, or -1. */
  long offset(String group, int queue) throws Exception {
    var all = admin.fetchConsumeStatsInBroker(address, false, 30_000).getConsumeStatsList();
    return all.stream()
        .filter(groups -> groups.containsKey(group))
        .map(groups -> groups.get(group).get(0).getOffsetTable().get(queue(queue)))
        .mapToLong(place -> place == null ? -1 : place.getConsumerOffset())
        .findFirst()
        .orElse(-1);
  }

  void awaitShippingAt(int queue, long offset) {
    await("shipping to reach " + offset, () -> offset("shipping", queue) == offset);
  }
}

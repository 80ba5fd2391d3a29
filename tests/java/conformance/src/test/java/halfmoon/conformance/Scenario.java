package halfmoon.conformance;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import halfmoon.support.Broker;
import halfmoon.support.Target;
import java.io.IOException;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.Callable;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.IntPredicate;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.store.ReadOffsetType;
import org.apache.rocketmq.client.consumer.store.RemoteBrokerOffsetStore;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.impl.factory.MQClientInstance;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.TestInfo;

/** What each case starts with: a topic of one queue, a group and a producer, all its own. */
abstract class Scenario {
  static final boolean ON_HALFMOON = Target.CHOSEN == Target.HALFMOON;
  static final boolean ON_CLIENT_4 = System.getProperty("rocketmq.version").startsWith("4.");
  static final int TIMEOUT_MILLIS = 60_000;

  static final int MESSAGE_ILLEGAL = 13;
  static final int NO_PERMISSION = 16;
  static final int TOPIC_NOT_EXIST = 17;
  static final int SUBSCRIPTION_PARSE_FAILED = 23;

  private static final AtomicInteger CASES = new AtomicInteger();
  private static Broker hurried;
  private static Broker plain;

  private final Deque<Runnable> shutdowns = new ArrayDeque<>();

  Broker broker;
  String topic;
  String group;
  DefaultMQProducer producer;
  DefaultMQAdminExt admin;

  /** What each broker is expected to do, where they differ on purpose. */
  static <T> T differing(T onHalfmoon, T onApache) {
    return ON_HALFMOON ? onHalfmoon : onApache;
  }

  @BeforeEach
  void begin(TestInfo test) throws Exception {
    broker = sharedBroker(test.getTags().contains(OnDefaultSettings.TAG));
    topic = CASES.incrementAndGet() + "-" + test.getTestMethod().orElseThrow().getName();
    group = "g" + topic;
    admin = connect(new DefaultMQAdminExt(TIMEOUT_MILLIS));
    admin.start();
    atEnd(admin::shutdown);
    createTopic(topic, 1);
    producer = start(new DefaultMQProducer("p" + topic));
  }

  @AfterEach
  void end() {
    shutdowns.forEach(Runnable::run);
  }

  /** Brokers end with this JVM. */
  private static synchronized Broker sharedBroker(boolean onDefaultSettings) throws IOException {
    if (onDefaultSettings) {
      return plain = plain == null ? Target.CHOSEN.startPlain() : plain;
    }
    return hurried = hurried == null ? Target.CHOSEN.startHurried() : hurried;
  }

  void atEnd(Runnable shutdown) {
    shutdowns.push(shutdown);
  }

  <C extends ClientConfig> C connect(C client) {
    client.setMqClientApiTimeout(TIMEOUT_MILLIS);
    return broker.connect(client);
  }

  <P extends DefaultMQProducer> P start(P unstarted) throws MQClientException {
    connect(unstarted).setSendMsgTimeout(TIMEOUT_MILLIS);
    unstarted.start();
    atEnd(unstarted::shutdown);
    return unstarted;
  }

  /** Starts a consumer that is subscribed, and has a listener. */
  void start(DefaultMQPushConsumer consumer) throws MQClientException {
    connect(consumer).setConsumeThreadMin(1);
    consumer.setConsumeThreadMax(1);
    consumer.setPollNameServerInterval(2000);
    consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
    consumer.start();
    atEnd(consumer::shutdown);
  }

  /** A member of this case's group, subscribed to its topic but not yet started. */
  DefaultMQPushConsumer member(String tags) throws MQClientException {
    DefaultMQPushConsumer consumer = newConsumer(group);
    consumer.subscribe(topic, tags);
    return consumer;
  }

  /** From the last offset, a consumer on Apache can miss a message that is sent as it starts. */
  static DefaultMQPushConsumer newConsumer(String group) {
    DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    return consumer;
  }

  Inbox consume() throws MQClientException {
    return consume(member("*"));
  }

  /** Starts a consumer that succeeds with every message. */
  Inbox consume(DefaultMQPushConsumer consumer) throws MQClientException {
    Inbox inbox = new Inbox();
    consumer.registerMessageListener(inbox.succeedingIf(message -> true));
    start(consumer);
    return inbox;
  }

  /** Reads a topic from a group of its own, once it exists. */
  Inbox watch(String watched) throws MQClientException {
    DefaultMQPushConsumer consumer = newConsumer("w" + CASES.incrementAndGet());
    consumer.subscribe(watched, "*");
    return consume(consumer);
  }

  Inbox deadLetters() throws MQClientException {
    return watch("%DLQ%" + group);
  }

  void createTopic(String name, int queues) throws Exception {
    admin.createAndUpdateTopicConfig(
        broker.brokerAddress(), new TopicConfig(name, queues, queues, 6));
    await("the route of " + name, () -> queuesOf(name) == queues);
  }

  /** Moves to a new topic, because Apache's name server can miss a change to an old one. */
  void useTwoQueues() throws Exception {
    topic += "-wide";
    createTopic(topic, 2);
  }

  /** Zero for a topic without a route. */
  int queuesOf(String name) throws Exception {
    try {
      return admin.examineTopicRouteInfo(name).getQueueDatas().get(0).getWriteQueueNums();
    } catch (MQClientException refusal) {
      if (refusal.getResponseCode() != TOPIC_NOT_EXIST) {
        throw refusal;
      }
      return 0;
    }
  }

  MessageQueue queue(int id) {
    return new MessageQueue(topic, "broker-a", id);
  }

  Message message(String body) {
    return new Message(topic, body.getBytes(UTF_8));
  }

  /** A message with any property, including those that the client keeps for itself. */
  Message message(String body, String property, Object value) {
    Message message = message(body);
    MessageAccessor.putProperty(message, property, value.toString());
    return message;
  }

  void send(String... bodies) throws Exception {
    for (String body : bodies) {
      producer.send(message(body));
    }
  }

  /** Waits until the broker holds this offset for the group. */
  void awaitOffset(MessageQueue queue, long offset) {
    eventually("the group's offset", () -> assertThat(offsetOf(queue)).isEqualTo(offset));
  }

  /** Where the broker tells the group to go on, or -1 if it leaves that to the client. */
  long offsetOf(MessageQueue queue) {
    return new RemoteBrokerOffsetStore(connection(), group)
        .readOffset(queue, ReadOffsetType.READ_FROM_STORE);
  }

  /**
   * Sends a request that the two clients have no common call for, and returns the response code.
   */
  int request(int code, String body) throws Exception {
    RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
    request.setBody(body.getBytes(UTF_8));
    var remoting = connection().getMQClientAPIImpl().getRemotingClient();
    return remoting.invokeSync(broker.brokerAddress(), request, TIMEOUT_MILLIS).getCode();
  }

  private MQClientInstance connection() {
    return MQClientManager.getInstance().getOrCreateMQClientInstance(producer);
  }

  /** The response code with which the broker refuses a request. */
  static int refusalOf(Callable<?> request) {
    Throwable refusal = catchThrowable(request::call);
    assertThat(refusal).isInstanceOfAny(MQBrokerException.class, MQClientException.class);
    return refusal instanceof MQBrokerException fromBroker
        ? fromBroker.getResponseCode()
        : ((MQClientException) refusal).getResponseCode();
  }

  static String text(Message message) {
    return new String(message.getBody(), UTF_8);
  }

  /** Has a member claim these queues, whatever the others do. */
  static AllocateMessageQueueStrategy claiming(IntPredicate queueIds) {
    return new AllocateMessageQueueStrategy() {
      @Override
      public List<MessageQueue> allocate(
          String group, String member, List<MessageQueue> queues, List<String> members) {
        return queues.stream().filter(queue -> queueIds.test(queue.getQueueId())).toList();
      }

      @Override
      public String getName() {
        return "CLAIMING";
      }
    };
  }
}

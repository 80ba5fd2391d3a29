package halfmoon.grpc;

import static halfmoon.support.Await.await;
import static java.nio.charset.StandardCharsets.UTF_8;

import halfmoon.support.Halfmoon;
import java.io.Closeable;
import java.io.IOException;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;

/** A broker whose checks and retries take moments, and clients for it on default settings. */
final class Sdk implements Closeable {
  private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

  final Halfmoon broker;
  private ClientConfiguration configuration;
  private final List<Closeable> clients = new CopyOnWriteArrayList<>();

  Sdk(String... moreFlags) throws IOException {
    this(hurried(moreFlags));
  }

  Sdk(Halfmoon broker) {
    this.broker = broker;
    configuration = ClientConfiguration.newBuilder().setEndpoints(broker.grpc()).build();
  }

  private static Halfmoon hurried(String... moreFlags) throws IOException {
    List<String> flags = new ArrayList<>(List.of(moreFlags));
    flags.addAll(List.of("--first-check=1s", "--check-interval=2s", "--delay-levels=100ms"));
    return Halfmoon.start(List.of(), flags);
  }

  /** Has the clients that are made from now on sign their calls. */
  void signAs(String user, String secret) {
    configuration =
        ClientConfiguration.newBuilder()
            .setEndpoints(broker.grpc())
            .setCredentialProvider(new StaticSessionCredentialsProvider(user, secret))
            .build();
  }

  static MessageBuilder message(String topic, String body) {
    return PROVIDER.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
  }

  static String body(MessageView message) {
    return UTF_8.decode(message.getBody()).toString();
  }

  /** Receives and acknowledges until it has {@code count} messages. */
  static List<MessageView> take(SimpleConsumer consumer, int count) {
    List<MessageView> taken = new ArrayList<>();
    await(
        count + " messages",
        () -> {
          for (MessageView message : consumer.receive(16, Duration.ofMinutes(1))) {
            consumer.ack(message);
            taken.add(message);
          }
          return taken.size() >= count;
        });
    return taken;
  }

  Producer producer(String topic) throws ClientException {
    return kept(
        PROVIDER
            .newProducerBuilder()
            .setClientConfiguration(configuration)
            .setTopics(topic)
            .build());
  }

  Producer producer(String topic, TransactionChecker checker) throws ClientException {
    return kept(
        PROVIDER
            .newProducerBuilder()
            .setClientConfiguration(configuration)
            .setTopics(topic)
            .setTransactionChecker(checker)
            .build());
  }

  SimpleConsumer simpleConsumer(String group, String topic) throws ClientException {
    return kept(
        PROVIDER
            .newSimpleConsumerBuilder()
            .setClientConfiguration(configuration)
            .setConsumerGroup(group)
            .setAwaitDuration(Duration.ofSeconds(5))
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .build());
  }

  void pushConsumer(String group, String topic, MessageListener listener) throws ClientException {
    kept(
        PROVIDER
            .newPushConsumerBuilder()
            .setClientConfiguration(configuration)
            .setConsumerGroup(group)
            .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
            .setMessageListener(listener)
            .build());
  }

  private <T extends Closeable> T kept(T client) {
    clients.add(client);
    return client;
  }

  /** The broker goes first, since a push consumer would wait for its long poll to end. */
  @Override
  public void close() throws IOException {
    broker.close();
    for (Closeable client : clients) {
      client.close();
    }
  }
}

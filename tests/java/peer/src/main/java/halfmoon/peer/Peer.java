package halfmoon.peer;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.List;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * An ordinary RocketMQ application for the Rust client to meet.
 *
 * <pre>
 * consume ADDRESS TOPIC GROUP TAGS concurrently|orderly  prints "QUEUE BODY" until input closes
 * compress ADDRESS TOPIC BYTES                           sends that many bytes with each codec
 * order ADDRESS TOPIC KEY...                             prints the queue that each key is sent to
 * </pre>
 */
public final class Peer {
  private final String address;
  private final String topic;

  private Peer(String address, String topic) {
    this.address = address;
    this.topic = topic;
  }

  public static void main(String[] args) throws Exception {
    Peer peer = new Peer(args[1], args[2]);
    switch (args[0]) {
      case "consume" -> peer.consume(args[3], args[4], args[5].equals("orderly"));
      case "compress" -> peer.compress(Integer.parseInt(args[3]));
      case "order" -> peer.order(List.of(args).subList(3, args.length));
      default -> throw new IllegalArgumentException("no such command: " + args[0]);
    }
    // An orderly consumer leaves a thread behind, even after its shutdown.
    System.exit(0);
  }

  private void consume(String group, String tags, boolean orderly) throws Exception {
    DefaultMQPushConsumer consumer = connect(new DefaultMQPushConsumer(group));
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.setAwaitTerminationMillisWhenShutdown(10_000);
    consumer.subscribe(topic, tags);
    if (orderly) {
      consumer.registerMessageListener(
          (MessageListenerOrderly)
              (messages, context) -> print(messages, ConsumeOrderlyStatus.SUCCESS));
    } else {
      consumer.registerMessageListener(
          (MessageListenerConcurrently)
              (messages, context) -> print(messages, ConsumeConcurrentlyStatus.CONSUME_SUCCESS));
    }
    consumer.start();
    System.in.readAllBytes();
    consumer.shutdown();
  }

  private static <Status> Status print(List<MessageExt> messages, Status success) {
    for (MessageExt message : messages) {
      System.out.println(message.getQueueId() + " " + new String(message.getBody(), UTF_8));
    }
    return success;
  }

  private void compress(int bytes) throws Exception {
    for (String codec : List.of("ZLIB", "LZ4", "ZSTD")) {
      System.setProperty("rocketmq.message.compressType", codec);
      byte[] body = new byte[bytes];
      for (int at = 0; at < bytes; at++) {
        body[at] = (byte) (at % 251);
      }
      DefaultMQProducer producer = producer();
      try {
        producer.send(new Message(topic, codec, body));
      } finally {
        producer.shutdown();
      }
    }
  }

  private void order(List<String> keys) throws Exception {
    DefaultMQProducer producer = producer();
    try {
      for (String key : keys) {
        Message message = new Message(topic, key.getBytes(UTF_8));
        var result = producer.send(message, new SelectMessageQueueByHash(), key);
        System.out.println(result.getMessageQueue().getQueueId());
      }
    } finally {
      producer.shutdown();
    }
  }

  private DefaultMQProducer producer() throws Exception {
    DefaultMQProducer producer = connect(new DefaultMQProducer("java-peer"));
    producer.setMaxMessageSize(Integer.MAX_VALUE);
    producer.setSendMsgTimeout(60_000);
    producer.start();
    return producer;
  }

  private <Client extends ClientConfig> Client connect(Client client) {
    client.setNamesrvAddr(address);
    client.setClientIP("127.0.0.1");
    client.setMqClientApiTimeout(60_000);
    return client;
  }
}

package halfmoon.conformance;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Finding a message by its ids and keys, and finding its trace. */
class LookupTest extends Scenario {
  private static final String TRACE_TOPIC = "RMQ_SYS_TRACE_TOPIC";

  @Test
  void aMessageIsFoundByEitherId() throws Exception {
    send("other");
    SendResult sent = producer.send(message("sought"));
    for (String id : List.of(sent.getOffsetMsgId(), sent.getMsgId())) {
      await("the index", () -> catchThrowable(() -> admin.viewMessage(topic, id)) == null);
      MessageExt found = admin.viewMessage(topic, id);
      assertThat(text(found)).isEqualTo("sought");
      assertThat(found.getMsgId()).isEqualTo(sent.getMsgId());
      assertThat(found.getQueueOffset()).isEqualTo(1);
    }
  }

  @Test
  void messagesAreFoundByEachKeyWithinTheirTopicAndTime() throws Exception {
    createTopic(topic + "-other", 1);
    producer.send(new Message(topic + "-other", "", "user-9", "elsewhere".getBytes(UTF_8)));
    producer.send(message("first", "KEYS", "order-1 user-9"));
    producer.send(message("second", "KEYS", "order-2 user-9"));

    eventually(
        "the index",
        () -> assertThat(find(topic, "user-9", 0)).containsExactlyInAnyOrder("first", "second"));
    assertThat(find(topic, "order-2", 0)).containsExactly("second");
    assertThat(find(topic, "order", 0)).isEmpty();
    assertThat(find(topic, "order-2", System.currentTimeMillis() + 60_000)).isEmpty();
  }

  @Test
  void aTraceRecordsTheSendAndTheConsumption() throws Exception {
    DefaultMQProducer traced = start(new DefaultMQProducer("traced", true, null));
    DefaultMQPushConsumer consumer = new DefaultMQPushConsumer(group, true, null);
    consumer.subscribe(topic, "*");
    consume(consumer);

    // Clients drop a trace that is slow to send, so the message is repeated until one is whole.
    eventually(
        "a whole trace",
        () -> {
          traced.send(message("traced", "KEYS", topic));
          Thread.sleep(1000);
          assertThat(String.join("", find(TRACE_TOPIC, topic, 0)))
              .contains("Pub\1", "SubBefore\1", "SubAfter\1", group);
        });
  }

  @Test
  @OnDefaultSettings
  void differsInHavingTheTraceTopicByDefault() throws Exception {
    assertThat(queuesOf(TRACE_TOPIC)).isEqualTo(differing(1, 0));
  }

  private List<String> find(String searched, String key, long since) throws Exception {
    try {
      List<MessageExt> found =
          admin.queryMessage(searched, key, 32, since, Long.MAX_VALUE).getMessageList();
      return found.stream().map(Scenario::text).toList();
    } catch (MQClientException none) {
      assertThat(none).hasMessageContaining("no message");
      return List.of();
    }
  }
}

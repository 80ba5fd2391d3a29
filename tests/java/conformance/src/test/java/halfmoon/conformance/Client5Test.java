package halfmoon.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.compression.CompressionType;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** What only the 5.x client can ask for. */
class Client5Test extends Scenario {
  private static final int ILLEGAL_OPERATION = 604;

  @Test
  void aRecalledTimerIsNeverDelivered() throws Exception {
    long due = System.currentTimeMillis() + 15_000;
    SendResult recalled = sendTimer("recalled", due);
    SendResult kept = sendTimer("kept", due + 1000);

    assertThat(producer.recallMessage(topic, recalled.getRecallHandle()))
        .isEqualTo(recalled.getMsgId());
    consume().expect("kept");
    assertThat(refusalOf(() -> producer.recallMessage(topic, kept.getRecallHandle())))
        .isEqualTo(ILLEGAL_OPERATION);
  }

  @Test
  @OnDefaultSettings
  void differsInAllowingRecallByDefault() throws Exception {
    SendResult sent = sendTimer("recalled", System.currentTimeMillis() + 3_600_000);
    Callable<String> recall = () -> producer.recallMessage(topic, sent.getRecallHandle());
    if (ON_HALFMOON) {
      assertThat(recall.call()).isEqualTo(sent.getMsgId());
    } else {
      assertThat(refusalOf(recall)).isEqualTo(NO_PERMISSION);
    }
  }

  @ParameterizedTest
  @EnumSource(CompressionType.class)
  void everyCodecSurvivesARetry(CompressionType codec) throws Exception {
    producer.setCompressType(codec);
    String body = "compressible ".repeat(10_000);
    send(body);
    Inbox inbox = new Inbox();
    DefaultMQPushConsumer consumer = member("*");
    consumer.registerMessageListener(inbox.succeedingIf(m -> m.getReconsumeTimes() == 1));
    start(consumer);

    assertThat(inbox.expect(body, body)).allMatch(message -> message.getStoreSize() < 4000);
  }

  @Test
  void automaticBatchesAnswerEachSend() throws Exception {
    DefaultMQProducer batching = new DefaultMQProducer("batching");
    batching.setAutoBatch(true);
    batching.batchMaxDelayMs(500);
    start(batching);
    List<Outcome> outcomes = List.of(new Outcome(), new Outcome(), new Outcome());
    for (Outcome outcome : outcomes) {
      batching.send(message("gathered"), outcome);
    }

    assertThat(consume().expect("gathered", "gathered", "gathered"))
        .extracting(message -> ((MessageClientExt) message).getOffsetMsgId())
        .containsExactlyInAnyOrderElementsOf(
            outcomes.stream().map(outcome -> outcome.join().getOffsetMsgId()).toList());
  }

  private SendResult sendTimer(String body, long due) throws Exception {
    Message message = message(body);
    message.setDeliverTimeMs(due);
    return producer.send(message);
  }
}

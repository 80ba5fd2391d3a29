package halfmoon.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;

import java.util.Collections;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Retries and dead letters. */
class RetryTest extends Scenario {
  private static final int UPDATE_AND_CREATE_SUBSCRIPTION_GROUP = 200;

  @Test
  void sixteenRetriesLeadToOneUnchangedDeadLetter() throws Exception {
    Message message = message("poison", "region", "eu");
    message.setTags("paid");
    message.setKeys("order-7");
    SendResult sent = producer.send(message);
    Inbox attempts = fail(member("paid"));

    MessageExt deadLetter = deadLetters().expect("poison").get(0);
    assertThat(attempts.messages())
        .allMatch(attempt -> attempt.getTopic().equals(topic))
        .extracting(MessageExt::getReconsumeTimes)
        .isEqualTo(IntStream.rangeClosed(0, 16).boxed().toList());
    assertThat(Stream.concat(attempts.messages().stream(), Stream.of(deadLetter)))
        .extracting(
            MessageExt::getMsgId,
            MessageExt::getTags,
            MessageExt::getKeys,
            copy -> copy.getProperty("region"),
            Scenario::text)
        .containsOnly(tuple(sent.getMsgId(), "paid", "order-7", "eu", "poison"));
    assertThat(deadLetter.getProperty("RETRY_TOPIC")).isEqualTo(topic);
    assertThat(deadLetter.getProperty("ORIGIN_MESSAGE_ID")).isEqualTo(sent.getOffsetMsgId());
  }

  @Test
  void theClientsLimitEndsRetriesAndOtherGroupsSeeNone() throws Exception {
    send("poison");
    Inbox otherGroup = watch(topic);
    Inbox attempts = fail(memberWithLimit(2));

    deadLetters().expect("poison");
    attempts.expect("poison", "poison", "poison");
    otherGroup.expect("poison");
  }

  @Test
  void aListenerChoosesTheWaitAndMayGiveUpAtOnce() throws Exception {
    send("poison");
    Inbox attempts = new Inbox();
    DefaultMQPushConsumer consumer = member("*");
    MessageListenerConcurrently listener =
        (messages, context) -> {
          attempts.add(messages.get(0));
          context.setDelayLevelWhenNextConsume(messages.get(0).getReconsumeTimes() == 0 ? 2 : -1);
          return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        };
    consumer.registerMessageListener(listener);
    start(consumer);

    deadLetters().expect("poison");
    attempts.expect("poison", "poison");
    assertThat(attempts.timeOf(1) - attempts.timeOf(0)).isGreaterThanOrEqualTo(4000);
  }

  @Test
  void anOrderedConsumerWithALimitMovesOnAfterADeadLetter() throws Exception {
    send("poison", "next");
    Inbox attempts = new Inbox();
    DefaultMQPushConsumer consumer = memberWithLimit(1);
    consumer.registerMessageListener(attempts.inOrderSucceedingIf(m -> text(m).equals("next")));
    start(consumer);

    deadLetters().expect("poison");
    attempts.expect("poison", "poison", "next");
  }

  @Test
  @SuppressWarnings("deprecation") // No other call reports a failure by hand.
  void differsInRetryingOnceForARepeatedFailureReport() throws Exception {
    send("twice reported");
    DefaultMQPushConsumer consumer = member("*");
    Inbox inbox = consume(consumer);
    MessageExt received = inbox.await(1).get(0);
    consumer.suspend();
    consumer.sendMessageBack(received, 2, "broker-a");
    consumer.sendMessageBack(received, 2, "broker-a");
    consumer.resume();

    inbox.expect(Collections.nCopies(differing(2, 3), "twice reported"));
  }

  @Test
  void differsInPuttingTheGroupsLimitBeforeTheClients() throws Exception {
    configureGroup("\"retryMaxTimes\":1");
    send("poison");
    Inbox attempts = fail(memberWithLimit(3));

    deadLetters().expect("poison");
    attempts.expect(Collections.nCopies(1 + differing(1, 3), "poison"));
  }

  @Test
  void differsInFollowingTheGroupsLadder() throws Exception {
    long step = 20_000;
    configureGroup(
        "\"groupRetryPolicy\":{\"type\":\"CUSTOMIZED\",\"customizedRetryPolicy\":{\"next\":%s}}"
            .formatted(Collections.nCopies(18, step)));
    send("poison");
    Inbox attempts = fail(memberWithLimit(1));

    attempts.expect("poison", "poison");
    long wait = attempts.timeOf(1) - attempts.timeOf(0);
    assertThat(wait).isBetween(differing(step, 1000L), differing(Long.MAX_VALUE, step - 1));
  }

  private DefaultMQPushConsumer memberWithLimit(int retries) throws MQClientException {
    DefaultMQPushConsumer consumer = member("*");
    consumer.setMaxReconsumeTimes(retries);
    return consumer;
  }

  private Inbox fail(DefaultMQPushConsumer consumer) throws MQClientException {
    Inbox attempts = new Inbox();
    consumer.registerMessageListener(attempts.succeedingIf(message -> false));
    start(consumer);
    return attempts;
  }

  /** Sends what {@code mqadmin updateSubGroup} does; 4.9.8 has no class that holds a ladder. */
  private void configureGroup(String settings) throws Exception {
    String body = "{\"groupName\":\"%s\",%s}".formatted(group, settings);
    assertThat(request(UPDATE_AND_CREATE_SUBSCRIPTION_GROUP, body)).isZero();
  }
}

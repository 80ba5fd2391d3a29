package halfmoon.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;

import java.util.ArrayList;
import java.util.List;
import java.util.Random;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageClientIDSetter;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Each way of sending, and what a consumer then sees. */
class SendTest extends Scenario {
  @Test
  void aMessageArrivesAsItWasSent() throws Exception {
    Message message =
        new Message(topic, "paid", "order-7 user-9", 42, "订单 7".getBytes(UTF_8), true);
    message.putUserProperty("城市", "北京 \"=\\");
    long before = System.currentTimeMillis();
    SendResult sent = producer.send(message);
    long after = System.currentTimeMillis();

    MessageClientExt received = (MessageClientExt) consume().expect("订单 7").get(0);
    assertThat(sent.getSendStatus()).isEqualTo(SendStatus.SEND_OK);
    assertThat(received.getMsgId()).isEqualTo(sent.getMsgId());
    assertThat(received.getOffsetMsgId()).isEqualTo(sent.getOffsetMsgId());
    assertThat(received.getTopic()).isEqualTo(topic);
    assertThat(received.getTags()).isEqualTo("paid");
    assertThat(received.getKeys()).isEqualTo("order-7 user-9");
    assertThat(received.getFlag()).isEqualTo(42);
    assertThat(received.getUserProperty("城市")).isEqualTo("北京 \"=\\");
    assertThat(received.getQueueOffset()).isEqualTo(sent.getQueueOffset()).isZero();
    assertThat(received.getReconsumeTimes()).isZero();
    assertThat(received.getBodyCRC()).isEqualTo(UtilAll.crc32(message.getBody()));
    assertThat(received.getBornTimestamp()).isBetween(before, after);
    assertThat(received.getStoreTimestamp()).isBetween(before, after);
    assertThat(received.getBornHostString()).isEqualTo("127.0.0.1");
    assertThat(received.getStoreHost()).hasToString("/" + broker.brokerAddress());
  }

  @Test
  void theFirstSendCreatesATopicOfFourQueues() throws Exception {
    topic += "-new";
    assertThat(queuesOf(topic)).isZero();
    send("first");
    consume().expect("first");
    assertThat(queuesOf(topic)).isEqualTo(4);
  }

  @Test
  void asyncSendsEachGetTheirOwnOffset() throws Exception {
    List<String> bodies = IntStream.range(0, 100).mapToObj(String::valueOf).toList();
    List<Outcome> outcomes = new ArrayList<>();
    for (String body : bodies) {
      Outcome outcome = new Outcome();
      producer.send(message(body), outcome);
      outcomes.add(outcome);
    }

    Inbox inbox = consume();
    assertThat(inbox.settled(100)).containsExactlyInAnyOrderElementsOf(bodies);
    for (MessageExt received : inbox.messages()) {
      SendResult sent = outcomes.get(Integer.parseInt(text(received))).get();
      assertThat(received.getQueueOffset()).isEqualTo(sent.getQueueOffset());
    }
  }

  @Test
  void aOneWaySendIsDelivered() throws Exception {
    producer.sendOneway(message("unanswered"));
    consume().expect("unanswered");
  }

  @Test
  void aBatchBecomesConsecutiveMessages() throws Exception {
    send("before");
    List<Message> batch =
        Stream.of("a", "b", "c").map(body -> message(body, "TAGS", body)).toList();
    SendResult sent = producer.send(batch);

    List<MessageExt> received = consume().expect("before", "a", "b", "c").subList(1, 4);
    assertThat(sent.getQueueOffset()).isEqualTo(1);
    assertThat(received)
        .extracting(MessageExt::getQueueOffset, MessageExt::getTags)
        .containsExactly(tuple(1L, "a"), tuple(2L, "b"), tuple(3L, "c"));
    assertThat(received)
        .extracting(message -> ((MessageClientExt) message).getOffsetMsgId())
        .containsExactly(sent.getOffsetMsgId().split(","));
    assertThat(received)
        .extracting(MessageExt::getMsgId)
        .isEqualTo(batch.stream().map(MessageClientIDSetter::getUniqID).toList());
  }

  @Test
  void aCompressedBodyIsStoredAsItCame() throws Exception {
    String body = "compressible ".repeat(10_000);
    send(body);
    assertThat(consume().expect(body).get(0).getStoreSize()).isLessThan(2000);
  }

  @Test
  void aBodyMayHoldFourMebibytesAndNoMore() throws Exception {
    producer.setMaxMessageSize(8 << 20);
    producer.setCompressMsgBodyOverHowmuch(8 << 20);
    byte[] largest = new byte[4 << 20];
    new Random(1).nextBytes(largest);
    Message tooLarge = new Message(topic, new byte[largest.length + 1]);

    assertThat(refusalOf(() -> producer.send(tooLarge))).isEqualTo(MESSAGE_ILLEGAL);
    producer.send(new Message(topic, largest));
    assertThat(consume().await(1).get(0).getBody()).isEqualTo(largest);
  }

  @Test
  @SuppressWarnings("deprecation") // 5.x discourages namespaces, but still sends them.
  void namespacesKeepTopicsAndRetriesApart() throws Exception {
    for (String namespace : List.of("east", "west")) {
      createTopic(namespace + "%" + topic, 1);
      DefaultMQProducer tenant = new DefaultMQProducer(namespace);
      tenant.setNamespace(namespace);
      start(tenant).send(message(namespace));
    }
    DefaultMQPushConsumer consumer = newConsumer(group);
    consumer.setNamespace("east");
    consumer.subscribe(topic, "*");
    Inbox inbox = new Inbox();
    consumer.registerMessageListener(inbox.succeedingIf(m -> m.getReconsumeTimes() == 1));
    start(consumer);

    inbox.expect("east", "east");
    assertThat(queuesOf("%RETRY%east%" + group)).isEqualTo(1);
  }

  @Test
  void theVipPortServesSendsOffsetsAndRetries() throws Exception {
    DefaultMQProducer vip = new DefaultMQProducer("vip");
    vip.setVipChannelEnabled(true);
    start(vip).send(message("urgent"));
    DefaultMQPushConsumer consumer = member("*");
    consumer.setVipChannelEnabled(true);
    Inbox inbox = new Inbox();
    consumer.registerMessageListener(inbox.succeedingIf(m -> m.getReconsumeTimes() == 1));
    start(consumer);

    inbox.expect("urgent", "urgent");
    awaitOffset(queue(0), 1);
  }
}

package halfmoon.conformance;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.tuple;

import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.UtilAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.EnumSource;

/** Where a consumer starts, and how it is moved. */
class PositionTest extends Scenario {
  @ParameterizedTest
  @EnumSource(names = {"CONSUME_FROM_FIRST_OFFSET", "CONSUME_FROM_LAST_OFFSET"})
  void aNewGroupReadsAYoungTopicFromItsStart(ConsumeFromWhere where) throws Exception {
    send("before");
    Inbox inbox = consume(memberFrom(where));
    send("after");
    inbox.expect("before", "after");
  }

  @Test
  void differsInHonouringAStartTimeOnAYoungTopic() throws Exception {
    DefaultMQPushConsumer consumer = memberFrom(ConsumeFromWhere.CONSUME_FROM_TIMESTAMP);
    consumer.setConsumeTimestamp(UtilAll.timeMillisToHumanString3(sendOldAndNew()));
    consume(consumer).expect(differing(List.of("new"), List.of("old", "new")));
  }

  @Test
  void differsInPinningANewGroupToTheStartOfAnEmptyQueue() {
    assertThat(offsetOf(queue(0))).isEqualTo(differing(0L, -1L));
  }

  @Test
  void aStoredOffsetOutranksTheStartPosition() throws Exception {
    send("read");
    DefaultMQPushConsumer first = member("*");
    consume(first).expect("read");
    first.shutdown();
    awaitOffset(queue(0), 1);

    send("unread");
    consume(memberFrom(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET)).expect("unread");
  }

  @Test
  void aConsumerThatStartsBeforeItsTopicMissesNothing() throws Exception {
    topic += "-new";
    Inbox inbox = consume();
    send("first");
    inbox.expect("first");
  }

  @Test
  void aResetRewindsARunningConsumer() throws Exception {
    long between = sendOldAndNew();
    Inbox inbox = consume();
    inbox.expect("old", "new");
    awaitOffset(queue(0), 2);

    assertThat(admin.resetOffsetByTimestamp(topic, group, between, true))
        .containsEntry(queue(0), 1L);
    inbox.expect("old", "new", "new");
  }

  @Test
  void aLitePullConsumerResumesFromItsCommit() throws Exception {
    send("a", "b");
    DefaultLitePullConsumer first = liteConsumer();
    first.subscribe(topic, "*");
    first.start();
    assertThat(poll(first, 2)).containsExactly("a", "b");
    commit(first);
    first.shutdown();
    awaitOffset(queue(0), 2);

    send("c");
    DefaultLitePullConsumer second = liteConsumer();
    second.subscribe(topic, "*");
    second.start();
    assertThat(poll(second, 1)).containsExactly("c");
  }

  @Test
  void aLitePullConsumerSeeksWithinAnAssignedQueue() throws Exception {
    long between = sendOldAndNew();
    DefaultLitePullConsumer consumer = liteConsumer();
    consumer.start();
    consumer.assign(consumer.fetchMessageQueues(topic));
    assertThat(poll(consumer, 2)).containsExactly("old", "new");

    consumer.seekToBegin(queue(0));
    assertThat(poll(consumer, 2)).containsExactly("old", "new");
    consumer.seek(queue(0), consumer.offsetForTimestamp(queue(0), between));
    assertThat(poll(consumer, 1)).containsExactly("new");
    send("skipped");
    eventually("the third message", () -> assertThat(admin.maxOffset(queue(0))).isEqualTo(3));
    consumer.seekToEnd(queue(0));
    send("last");
    assertThat(poll(consumer, 1)).containsExactly("last");
  }

  @Test
  void aPullSaysWhereToGoOn() throws Exception {
    send("a", "b", "c");
    eventually("the messages", () -> assertThat(admin.maxOffset(queue(0))).isEqualTo(3));
    Pulls pulls = new Pulls(this);

    assertThat(List.of(pulls.pull(queue(0), 0), pulls.pull(queue(0), 3), pulls.pull(queue(0), 9)))
        .extracting(
            PullResult::getPullStatus,
            PullResult::getNextBeginOffset,
            PullResult::getMinOffset,
            PullResult::getMaxOffset)
        .containsExactly(
            tuple(PullStatus.FOUND, 2L, 0L, 3L),
            tuple(PullStatus.NO_NEW_MSG, 3L, 0L, 3L),
            tuple(PullStatus.OFFSET_ILLEGAL, 3L, 0L, 3L));
  }

  /** Returns a whole second that lies between the two. */
  private long sendOldAndNew() throws Exception {
    send("old");
    long between = (System.currentTimeMillis() / 1000 + 1) * 1000;
    await("the next second", () -> System.currentTimeMillis() > between);
    send("new");
    return between;
  }

  private DefaultMQPushConsumer memberFrom(ConsumeFromWhere where) throws MQClientException {
    DefaultMQPushConsumer consumer = member("*");
    consumer.setConsumeFromWhere(where);
    return consumer;
  }

  private DefaultLitePullConsumer liteConsumer() {
    DefaultLitePullConsumer consumer = connect(new DefaultLitePullConsumer(group));
    consumer.setAutoCommit(false);
    atEnd(consumer::shutdown);
    return consumer;
  }

  @SuppressWarnings("deprecation") // Its successor is not in 4.9.8.
  private static void commit(DefaultLitePullConsumer consumer) {
    consumer.commitSync();
  }

  private static List<String> poll(DefaultLitePullConsumer consumer, int count) {
    List<String> bodies = new ArrayList<>();
    eventually(
        "polled messages",
        () -> {
          consumer.poll(100).forEach(message -> bodies.add(text(message)));
          assertThat(bodies).hasSizeGreaterThanOrEqualTo(count);
        });
    return bodies;
  }
}

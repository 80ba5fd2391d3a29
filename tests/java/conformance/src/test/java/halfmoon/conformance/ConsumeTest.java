package halfmoon.conformance;

import static halfmoon.support.Await.await;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.junit.jupiter.api.Test;

/** How a group's members share a topic: in clusters, in order, and by broadcast. */
class ConsumeTest extends Scenario {
  @Test
  void membersShareTheQueuesAndTakeOverFromOneThatLeaves() throws Exception {
    useTwoQueues();
    DefaultMQPushConsumer leaver = member("*");
    Inbox left = consume(leaver);
    DefaultMQPushConsumer stayer = member("*");
    Inbox stayed = consume(stayer);
    await("one queue each", () -> queuesHeld(leaver) == 1 && queuesHeld(stayer) == 1);
    sendToBothQueues("shared");
    left.expect("shared");
    stayed.expect("shared");

    leaver.shutdown();
    sendToBothQueues("taken over");
    stayed.expect("shared", "taken over", "taken over");
  }

  @Test
  void eachGroupGetsEveryMessage() throws Exception {
    send("a", "b");
    consume().expect("a", "b");
    watch(topic).expect("a", "b");
  }

  @Test
  void aBroadcastReachesEveryMember() throws Exception {
    useTwoQueues();
    List<Inbox> inboxes = List.of(consume(broadcastMember()), consume(broadcastMember()));
    sendToBothQueues("to all");
    for (Inbox inbox : inboxes) {
      inbox.expect("to all", "to all");
    }
  }

  @Test
  void anOrderedConsumerRetriesInPlaceAndKeepsEachQueuesOrder() throws Exception {
    useTwoQueues();
    for (String step : List.of("created", "paid", "shipped")) {
      sendToBothQueues(step);
    }
    Inbox inbox = new Inbox();
    DefaultMQPushConsumer consumer = member("*");
    consumer.registerMessageListener(
        inbox.inOrderSucceedingIf(m -> !text(m).equals("paid") || m.getReconsumeTimes() == 1));
    start(consumer);

    inbox.settled(8);
    for (int queueId : new int[] {0, 1}) {
      assertThat(inbox.messages())
          .filteredOn(message -> message.getQueueId() == queueId)
          .map(Scenario::text)
          .containsExactly("created", "paid", "paid", "shipped");
    }
  }

  @Test
  void aLockKeepsARivalOffAQueueUntilItsHolderLeaves() throws Exception {
    Inbox held = new Inbox();
    DefaultMQPushConsumer holder = startGreedy(held);
    send("first");
    held.await(1);
    Inbox rival = new Inbox();
    startGreedy(rival);
    send("second");
    held.expect("first", "second");
    rival.expect();

    holder.shutdown();
    send("third");
    rival.expect("third");
  }

  /** An ordered consumer that claims every queue, so that only locks hold it back. */
  private DefaultMQPushConsumer startGreedy(Inbox inbox) throws MQClientException {
    DefaultMQPushConsumer consumer = member("*");
    consumer.setAllocateMessageQueueStrategy(claiming(id -> true));
    consumer.registerMessageListener(inbox.inOrderSucceedingIf(message -> true));
    start(consumer);
    return consumer;
  }

  private DefaultMQPushConsumer broadcastMember() throws MQClientException {
    DefaultMQPushConsumer consumer = member("*");
    // The enum's package depends on the client's version.
    consumer.setMessageModel(
        Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
    return consumer;
  }

  private void sendToBothQueues(String body) throws Exception {
    producer.send(message(body), queue(0));
    producer.send(message(body), queue(1));
  }

  @SuppressWarnings("deprecation") // The client has no other view of its queues.
  private long queuesHeld(DefaultMQPushConsumer consumer) {
    var held = consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable();
    return held.keySet().stream().filter(queue -> queue.getTopic().equals(topic)).count();
  }
}

package halfmoon.conformance;

import static halfmoon.support.Await.await;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import halfmoon.support.Target;
import java.util.Collections;
import java.util.List;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.FutureTask;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.client.producer.TransactionSendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;

/** Transactions and checkback. */
class TransactionTest extends Scenario {
  private final Inbox checks = new Inbox();

  @Test
  void aMessageIsHiddenUntilItsCommit() throws Exception {
    Inbox inbox = consume();
    Callable<LocalTransactionState> work =
        () -> {
          send("sent meanwhile");
          inbox.await(1);
          return COMMIT_MESSAGE;
        };
    SendResult sent = transact(sender(UNKNOW), message("order", "TAGS", "paid"), work);

    MessageExt received = inbox.expect("sent meanwhile", "order").get(1);
    assertThat(received.getMsgId()).isEqualTo(sent.getMsgId());
    assertThat(received.getTransactionId()).isEqualTo(sent.getMsgId());
    assertThat(received.getTags()).isEqualTo("paid");
  }

  @Test
  void aRollbackIsNeverDelivered() throws Exception {
    TransactionMQProducer sender = sender(UNKNOW);
    transact(sender, message("cancelled"), () -> ROLLBACK_MESSAGE);
    transact(sender, message("paid"), () -> COMMIT_MESSAGE);
    consume().expect("paid");
  }

  @Test
  void aCheckShowsTheMessageAndItsCommitDelivers() throws Exception {
    String body = "compressible ".repeat(1000);
    long before = System.currentTimeMillis();
    SendResult sent = transact(sender(COMMIT_MESSAGE), message(body, "order", 7), () -> UNKNOW);

    consume().expect(body);
    MessageExt check = checks.messages().get(0);
    assertThat(checks.timeOf(0)).isGreaterThanOrEqualTo(before + differing(2000, 0));
    assertThat(text(check)).isEqualTo(body);
    assertThat(check.getTopic()).isEqualTo(topic);
    assertThat(check.getProperty("order")).isEqualTo("7");
    assertThat(check.getTransactionId()).isEqualTo(sent.getMsgId());
    assertThat(check.getProperty("TRANSACTION_CHECK_TIMES")).isEqualTo("1");
  }

  @Test
  void aChecksRollbackEndsTheTransaction() throws Exception {
    transact(sender(ROLLBACK_MESSAGE), message("cancelled"), () -> UNKNOW);
    checks.await(1);
    consume().expect();
    assertThat(checks.settled(1)).hasSizeLessThan(Target.MAX_CHECKS);
  }

  @Test
  void checksStopAtTheLimitWithNothingDelivered() throws Exception {
    Inbox inbox = consume();
    transact(sender(UNKNOW), message("undecided"), () -> UNKNOW);
    checks.expect(Collections.nCopies(Target.MAX_CHECKS, "undecided"));
    inbox.expect();
  }

  @Test
  void anotherMemberAnswersForASenderThatLeft() throws Exception {
    TransactionMQProducer survivor = sender(COMMIT_MESSAGE);
    survivor.send(message("hello"));
    TransactionMQProducer leaver = sender(UNKNOW);
    transact(leaver, message("orphan"), () -> UNKNOW);
    leaver.shutdown();
    consume().expect("hello", "orphan");
  }

  @Test
  void anImmunityTimePutsOffTheFirstCheck() throws Exception {
    long before = System.currentTimeMillis();
    Message message = message("slow", "CHECK_IMMUNITY_TIME_IN_SECONDS", 3);
    transact(sender(COMMIT_MESSAGE), message, () -> UNKNOW);
    consume().expect("slow");
    assertThat(checks.timeOf(0)).isGreaterThanOrEqualTo(before + 3000);
  }

  @Test
  void theSendersCommitOverridesAChecksRollback() throws Exception {
    Callable<LocalTransactionState> slowWork =
        () -> {
          checks.settled(1);
          return COMMIT_MESSAGE;
        };
    transact(sender(ROLLBACK_MESSAGE), message("slow"), slowWork);
    consume().expect("slow");
  }

  @Test
  void differsInDeliveringARepeatedCommitOnce() throws Exception {
    Inbox inbox = consume();
    Callable<LocalTransactionState> slowWork =
        () -> {
          inbox.await(1);
          return COMMIT_MESSAGE;
        };
    transact(sender(COMMIT_MESSAGE), message("order"), slowWork);
    inbox.expect(Collections.nCopies(differing(1, 2), "order"));
  }

  @Test
  void differsInHoldingToTheSendersRollback() throws Exception {
    CountDownLatch rolledBack = new CountDownLatch(1);
    TransactionMQProducer sender =
        sender(
            () -> {
              rolledBack.await();
              return COMMIT_MESSAGE;
            });
    Callable<LocalTransactionState> slowWork =
        () -> {
          checks.await(1);
          return ROLLBACK_MESSAGE;
        };
    transact(sender, message("cancelled"), slowWork);
    Inbox inbox = consume();
    inbox.expect();
    rolledBack.countDown();

    inbox.expect(differing(List.of(), List.of("cancelled")));
  }

  @Test
  void differsInJoiningAResentHalfToTheFirst() throws Exception {
    TransactionMQProducer sender = sender(COMMIT_MESSAGE);
    Message half = half("order", sender);
    sender.send(half);
    Thread.sleep(2); // The checker tells halves apart by when they were sent.
    sender.send(half);
    consume().expect(Collections.nCopies(differing(1, 2), "order"));
  }

  @Test
  void differsInSpendingNoChecksWhileProducersAreOffline() throws Exception {
    TransactionMQProducer leaver = sender(UNKNOW);
    transact(leaver, message(topic), () -> UNKNOW);
    leaver.shutdown();
    if (ON_HALFMOON) {
      Thread.sleep(1000 * (Target.MAX_CHECKS + 10));
    } else {
      Inbox discarded = watch("TRANS_CHECK_MAX_TIME_TOPIC");
      await("the half to be discarded", () -> discarded.bodies().contains(topic));
    }

    sender(COMMIT_MESSAGE).send(message("back"));
    List<String> delivered = differing(List.of("back", topic), List.of("back"));
    assertThat(consume().settled(delivered.size())).containsExactlyInAnyOrderElementsOf(delivered);
  }

  @Test
  void differsInAllowingATimerInsideATransaction() throws Exception {
    Inbox inbox = consume();
    TransactionMQProducer sender = sender(UNKNOW);
    long due = System.currentTimeMillis() + 5000;
    if (!ON_CLIENT_4) {
      Message message = message("later", "TIMER_DELIVER_MS", due);
      assertThatThrownBy(() -> transact(sender, message, () -> COMMIT_MESSAGE))
          .as("this client refuses by itself, whatever the broker")
          .hasMessageContaining("do not support delayed delivery");
      return;
    }
    transact(sender, message("cancelled", "TIMER_DELIVER_MS", due), () -> ROLLBACK_MESSAGE);
    transact(sender, message("later", "TIMER_DELIVER_MS", due), () -> COMMIT_MESSAGE);
    producer.send(message("plain", "TIMER_DELIVER_MS", due + 3000));

    inbox.expect(differing(List.of("later", "plain"), List.of("plain")));
    assertThat(inbox.timeOf(0)).isGreaterThanOrEqualTo(due);
  }

  /** A half message as the client builds it, to send as often as the client might. */
  private Message half(String body, TransactionMQProducer sender) {
    Message half = message(body, "TRAN_MSG", true);
    MessageAccessor.putProperty(half, "PGROUP", sender.getProducerGroup());
    return half;
  }

  /** Runs {@code work} as the local transaction, whose failures the client would swallow. */
  private static SendResult transact(
      TransactionMQProducer sender, Message message, Callable<LocalTransactionState> work)
      throws Exception {
    FutureTask<LocalTransactionState> local = new FutureTask<>(work);
    TransactionSendResult sent = sender.sendMessageInTransaction(message, local);
    assertThat(sent.getLocalTransactionState()).isEqualTo(local.get(0, TimeUnit.SECONDS));
    return sent;
  }

  private TransactionMQProducer sender(LocalTransactionState answer) throws MQClientException {
    return sender(() -> answer);
  }

  /**
   * A member of the producer group. It gives its answer once for each half, since Apache may ask
   * again before it has noted an answer, and would then deliver twice.
   */
  private TransactionMQProducer sender(Callable<LocalTransactionState> answer)
      throws MQClientException {
    Set<Long> answered = ConcurrentHashMap.newKeySet();
    TransactionMQProducer sender = new TransactionMQProducer("t" + topic);
    sender.setHeartbeatBrokerInterval(1000); // Apache asks only those that have sent one.
    sender.setTransactionListener(
        new TransactionListener() {
          @Override
          public LocalTransactionState executeLocalTransaction(Message message, Object work) {
            return run((FutureTask<?>) work);
          }

          @Override
          public LocalTransactionState checkLocalTransaction(MessageExt half) {
            checks.add(half);
            return answered.add(half.getBornTimestamp()) ? run(new FutureTask<>(answer)) : UNKNOW;
          }
        });
    return start(sender);
  }

  private static LocalTransactionState run(FutureTask<?> task) {
    task.run();
    try {
      return (LocalTransactionState) task.get();
    } catch (InterruptedException | ExecutionException failure) {
      throw new IllegalStateException(failure);
    }
  }
}

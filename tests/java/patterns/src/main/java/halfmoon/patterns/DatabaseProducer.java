package halfmoon.patterns;

import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.lang.System.Logger.Level;
import java.sql.SQLException;
import java.util.UUID;
import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;

/** Sends a message if and only if a database transaction commits, and answers checks from there. */
public final class DatabaseProducer {
  /** The message id would not do, since clients reuse ids. */
  private static final String RECORD = "halfmoon-record";

  private final TransactionMQProducer producer;
  private final Records records;

  private record Attempt(Records.Work work, AtomicReference<Exception> failure) {}

  /** Becomes the listener of a producer that has yet to start. */
  public DatabaseProducer(TransactionMQProducer producer, Records records) {
    this.producer = producer;
    this.records = records;
    producer.setTransactionListener(new Listener());
  }

  /**
   * Returns once {@code work} has committed.
   *
   * @throws MQClientException if the broker did not take the half, so that nothing was run
   * @throws SQLException if it rolled back, or with the state 08007 if the database cannot say. The
   *     message then follows whatever the database did.
   */
  public void send(Message message, Records.Work work) throws MQClientException, SQLException {
    message.putUserProperty(RECORD, UUID.randomUUID().toString().replace("-", ""));
    // A message that was sent before still has that send's id, and would pass for a repeat.
    message.getProperties().remove(MessageConst.PROPERTY_UNIQ_CLIENT_MESSAGE_ID_KEYIDX);
    Attempt attempt = new Attempt(work, new AtomicReference<>());
    var outcome = producer.sendMessageInTransaction(message, attempt).getLocalTransactionState();
    if (outcome == ROLLBACK_MESSAGE) {
      throw new SQLException("the transaction rolled back", "40000", attempt.failure.get());
    }
    if (outcome == UNKNOW) {
      throw new SQLException("the transaction may have committed", "08007", attempt.failure.get());
    }
  }

  private final class Listener implements TransactionListener {
    @Override
    public LocalTransactionState executeLocalTransaction(Message half, Object argument) {
      Attempt attempt = (Attempt) argument;
      try {
        boolean isFirst = records.once(half.getUserProperty(RECORD), attempt.work);
        return isFirst ? COMMIT_MESSAGE : ROLLBACK_MESSAGE;
      } catch (SQLException | RuntimeException failure) {
        attempt.failure.set(failure);
        return settle(half); // A commit that throws may have happened all the same.
      }
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt half) {
      return settle(half);
    }

    private LocalTransactionState settle(Message half) {
      String id = half.getUserProperty(RECORD);
      try {
        return id == null ? UNKNOW : records.settle(id) ? COMMIT_MESSAGE : ROLLBACK_MESSAGE;
      } catch (SQLException failure) {
        System.getLogger("halfmoon.patterns").log(Level.WARNING, "cannot settle " + id, failure);
        return UNKNOW;
      }
    }
  }
}

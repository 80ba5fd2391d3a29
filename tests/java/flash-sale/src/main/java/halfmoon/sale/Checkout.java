package halfmoon.sale;

import halfmoon.sale.Ledger.Outcome;
import java.lang.System.Logger.Level;
import java.sql.SQLException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Takes orders. An order's message is delivered if, and only if, the ledger recorded its sale. */
class Checkout implements TransactionListener, AutoCloseable {
  static final String GROUP = "checkout";

  private static final System.Logger LOG = System.getLogger(Checkout.class.getName());

  private final TransactionMQProducer producer;
  private final Ledger ledger;

  Checkout(TransactionMQProducer producer, Ledger ledger) {
    this.producer = producer;
    this.ledger = ledger;
  }

  void open() throws MQClientException {
    producer.setTransactionListener(this);
    producer.start();
  }

  /** Places an order. If this throws, nothing was sold, and the buyer may place another. */
  void place(Order order) throws MQClientException {
    producer.sendMessageInTransaction(order.toMessage(), null);
  }

  /** Runs once the broker has the half message safely on disk. */
  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object unused) {
    try {
      return verdict(ledger.sell(Order.from(message)));
    } catch (SQLException e) {
      return askAgainLater(message, e);
    }
  }

  /** Runs when the broker has heard no verdict. */
  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    try {
      return verdict(ledger.settle(Order.from(message)));
    } catch (SQLException e) {
      return askAgainLater(message, e);
    }
  }

  @Override
  public void close() {
    producer.shutdown();
  }

  private static LocalTransactionState verdict(Outcome outcome) {
    return switch (outcome) {
      case SOLD -> LocalTransactionState.COMMIT_MESSAGE;
      case SOLD_OUT, ABANDONED -> LocalTransactionState.ROLLBACK_MESSAGE;
    };
  }

  /** A database error is no proof of a rollback: the commit may have gone through. */
  private static LocalTransactionState askAgainLater(Message message, SQLException cause) {
    LOG.log(Level.WARNING, "No verdict yet on order " + message.getKeys(), cause);
    return LocalTransactionState.UNKNOW;
  }
}

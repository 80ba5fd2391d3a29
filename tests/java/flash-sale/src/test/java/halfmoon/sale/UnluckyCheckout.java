package halfmoon.sale;

import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** The real checkout, with some verdicts lost or withheld, and every check recorded. */
final class UnluckyCheckout extends Checkout {
  final Sightings checks = new Sightings();

  UnluckyCheckout(TransactionMQProducer producer, Ledger ledger) {
    super(producer, ledger);
  }

  @Override
  public LocalTransactionState executeLocalTransaction(Message message, Object unused) {
    Luck luck = Luck.of(Order.from(message));
    if (luck == Luck.NEVER_ANSWERS) {
      return LocalTransactionState.UNKNOW;
    }
    LocalTransactionState verdict = super.executeLocalTransaction(message, unused);
    return luck == Luck.LOSES_VERDICT ? LocalTransactionState.UNKNOW : verdict;
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt message) {
    checks.add(message);
    return Luck.NEVER_ANSWERS.befalls(Order.from(message))
        ? LocalTransactionState.UNKNOW
        : super.checkLocalTransaction(message);
  }
}

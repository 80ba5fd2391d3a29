package halfmoon.conformance;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import halfmoon.support.Halfmoon;
import java.util.Random;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.DisabledIfSystemProperty;

/** The client's {@code useTLS}, with the certificate that Halfmoon makes for itself. */
@DisabledIfSystemProperty(named = "broker", matches = "apache", disabledReason = "starts Halfmoon")
class TlsTest extends Scenario {
  private static final class CommitsWhenChecked implements TransactionListener {
    @Override
    public LocalTransactionState executeLocalTransaction(Message half, Object argument) {
      return LocalTransactionState.UNKNOW;
    }

    @Override
    public LocalTransactionState checkLocalTransaction(MessageExt half) {
      return LocalTransactionState.COMMIT_MESSAGE;
    }
  }

  @Test
  void aLargeTransactionIsCheckedAndDeliveredWhereTlsIsRequired() throws Exception {
    Halfmoon strict = Halfmoon.start("tls.server.mode=enforcing", "transactionTimeOut=100");
    atEnd(strict::close);
    broker = strict;

    TransactionMQProducer shop = new TransactionMQProducer("shop");
    shop.setUseTLS(true);
    shop.setTransactionListener(new CommitsWhenChecked());
    byte[] body = new byte[3 << 20];
    new Random(1).nextBytes(body);
    start(shop).sendMessageInTransaction(new Message(topic, body), null);

    DefaultMQPushConsumer consumer = member("*");
    consumer.setUseTLS(true);
    assertThat(consume(consumer).await(1).get(0).getBody()).isEqualTo(body);

    DefaultMQProducer plain = start(new DefaultMQProducer("plain"));
    assertThatThrownBy(() -> plain.fetchPublishMessageQueues(topic))
        .hasStackTraceContaining("requires TLS");
  }
}

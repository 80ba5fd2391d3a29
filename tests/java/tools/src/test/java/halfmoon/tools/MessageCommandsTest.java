package halfmoon.tools;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.util.concurrent.atomic.AtomicReference;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.junit.jupiter.api.Test;

class MessageCommandsTest extends OnHalfmoon {
  private static final String PARKED = "TRANS_CHECK_MAX_TIME_TOPIC";
  private static final String BY_ID = "queryMsgById" + (Mqadmin.IS_5 ? " -t orders" : "");

  @Test
  void sendsAndReadsWithoutHoldingAnything() {
    assertThat(mqadmin.run("sendMessage -t orders -p hello -k order-1 -c paid -b broker-a -i 1"))
        .contains("broker-a 1 SEND_OK");
    assertThat(mqadmin.run("printMsg -t orders")).contains("BODY: hello");
    assertThat(mqadmin.run("consumeMessage -t orders")).contains("BODY: hello");
    assertThat(mqadmin.run("queryMsgByOffset -t orders -b broker-a -i 1 -o 0"))
        .contains("Keys: [order-1]");
    assertThat(mqadmin.run("checkMsgSendRT -t orders -a 4"))
        .contains("true")
        .doesNotContain("false");
    assertThat(mqadmin.fail("deleteTopic -c DefaultCluster -t orders"))
        .contains("unread messages")
        .doesNotContain("unconsumed");
  }

  @Test
  void findsAMessageAndSaysWhatBecameOfIt() throws Exception {
    SendResult paid = send("order-1", 0);
    var other = order("order-2");
    other.setTags("cancelled");
    SendResult cancelled = shop.send(other, queue(0));
    shipping();
    awaitShippingAt(0, 2);

    assertThat(mqadmin.run("queryMsgByKey -t orders -k order-1"))
        .contains(paid.getMsgId() + " 0 0");
    assertThat(mqadmin.run(BY_ID + " -i %s", paid.getOffsetMsgId()))
        .contains("Keys: [order-1]", "consumerGroup=shipping, trackType=CONSUMED,");
    assertThat(mqadmin.run("queryMsgByUniqueKey -t orders -i %s", cancelled.getMsgId()))
        .contains("Keys: [order-2]", "trackType=CONSUMED_BUT_FILTERED");
  }

  @Test
  void hasOneConsumerTakeAMessageAgain() throws Exception {
    SendResult sent = send("order-1", 0);
    String member = shipping().buildMQClientId();
    awaitShippingAt(0, 1);
    assertThat(mqadmin.run(BY_ID + " -i %s -g shipping -d %s", sent.getOffsetMsgId(), member))
        .contains("CR_SUCCESS");
    assertThat(shipped).containsExactly("order-1", "order-1");
  }

  @Test
  void showsATrace() throws Exception {
    String id =
        clients.start(new DefaultMQProducer("traced", true, null)).send(order("x")).getMsgId();
    eventually(
        "the trace",
        () -> assertThat(mqadmin.run("queryMsgTraceById -i %s", id)).contains("Pub traced"));
  }

  @Test
  void findsAParkedTransactionAndHasItCheckedAgain() throws Exception {
    mqadmin.run("updateBrokerConfig -b %s -k transactionTimeOut -v 100", address);
    mqadmin.run("updateBrokerConfig -b %s -k transactionCheckInterval -v 100", address);
    mqadmin.run("updateBrokerConfig -b %s -k transactionCheckMax -v 2", address);
    var verdict = new AtomicReference<>(LocalTransactionState.UNKNOW);
    var checkout = clients.transactional("checkout", key -> verdict.get(), key -> verdict.get());
    String id = checkout.sendMessageInTransaction(order("order-1"), null).getMsgId();
    await("parking", () -> mqadmin.attempt("queryMsgByKey -t %s -k order-1", PARKED).contains(id));
    assertThat(mqadmin.run("queryMsgByUniqueKey -t %s -i %s", PARKED, id))
        .contains("REAL_TOPIC=orders");
    assertThat(mqadmin.attempt("queryMsgByKey -t orders -k order-1")).doesNotContain(id);

    shipping();
    verdict.set(LocalTransactionState.COMMIT_MESSAGE);
    assertThat(admin.resumeCheckHalfMessage(PARKED, id)).isTrue();
    eventually("the delivery", () -> assertThat(shipped).containsExactly("order-1"));
    assertThat(admin.resumeCheckHalfMessage("orders", id)).isFalse();
    assertThatThrownBy(() -> admin.queryMessage(PARKED, id, 1, 0, Long.MAX_VALUE))
        .hasMessageContaining("no message");
  }
}

package halfmoon.tools;

import static halfmoon.support.Await.await;
import static halfmoon.tools.OnHalfmoon.order;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import halfmoon.support.Halfmoon;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.remoting.RPCHook;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/**
 * The stock client and {@code mqadmin} on a broker that has users and requires TLS, whose
 * certificate they verify. {@code make test-security} runs it.
 */
class SecuredClients {
  private static Halfmoon halfmoon;
  private static Clients shop;
  private static Clients warehouse;

  @BeforeAll
  static void secure(@TempDir Path home) throws Exception {
    halfmoon =
        Halfmoon.start(
            List.of("messageDelayLevel=1s", "transactionTimeOut=1000"),
            List.of("--tls", "required"));
    String authority = halfmoon.dataDir().resolve("tls/ca.pem").toString();
    halfmoon.export("HALFMOON_TLS_CA", authority);
    String secret = halfmoon.cli("user", "add", "root", "--admin").strip();
    halfmoon.export("HALFMOON_USER", "root");
    halfmoon.export("HALFMOON_SECRET", secret);
    halfmoon.cli("topic", "create", "orders", "--queues", "2");

    System.setProperty("tls.enable", "true");
    System.setProperty("tls.test.mode.enable", "false");
    System.setProperty("tls.client.authServer", "true");
    System.setProperty("tls.client.trustCertPath", authority);
    Path conf = Files.createDirectory(home.resolve("conf"));
    Path logging = Path.of(System.getProperty("rocketmq.home.dir"), "conf/logback_tools.xml");
    Files.copy(logging, conf.resolve("logback_tools.xml"));
    Files.writeString(conf.resolve("tools.yml"), "accessKey: root\nsecretKey: '" + secret + "'\n");
    System.setProperty("rocketmq.home.dir", home.toString());

    shop = user("shop", "publish --topic orders");
    warehouse = user("warehouse", "subscribe --topic orders --group shipping");
  }

  @AfterAll
  static void stop() {
    shop.close();
    warehouse.close();
    halfmoon.close();
  }

  @Test
  void withTheLeastGrantsTransactionsChecksAndRetriesWork() throws Exception {
    List<String> deliveries = new CopyOnWriteArrayList<>();
    warehouse.consumer(
        "shipping",
        "orders",
        consumer -> {},
        message ->
            deliveries.add(message.getKeys() + "#" + message.getReconsumeTimes())
                && (!message.getKeys().equals("flaky") || message.getReconsumeTimes() > 0));
    var checkout =
        shop.transactional(
            "checkout",
            key ->
                key.equals("lost")
                    ? LocalTransactionState.UNKNOW
                    : LocalTransactionState.COMMIT_MESSAGE,
            key ->
                key.equals("lost")
                    ? LocalTransactionState.COMMIT_MESSAGE
                    : LocalTransactionState.UNKNOW);
    for (String key : List.of("订单", "lost", "flaky")) {
      checkout.sendMessageInTransaction(order(key), null);
    }
    shop.start(new DefaultMQProducer("bulk", shop.signer))
        .send(List.of(order("first"), order("second")));

    var expected = List.of("订单#0", "lost#0", "flaky#0", "flaky#1", "first#0", "second#0");
    await("every delivery", () -> deliveries.containsAll(expected));
    assertThat(halfmoon.log()).doesNotContain("refused");
  }

  @Test
  void aRefusedProducerIsToldWhy() throws Exception {
    var reader = warehouse.start(new DefaultMQProducer("reader", warehouse.signer));
    assertThatThrownBy(() -> reader.send(order("forbidden")))
        .hasStackTraceContaining("halfmoon user grant warehouse publish --topic orders");
  }

  @Test
  void mqadminSignsInAndItsActsAreAuditedUnderItsUser() throws Exception {
    Mqadmin mqadmin = new Mqadmin(halfmoon);
    mqadmin.run("updateTopic -c DefaultCluster -t refunds -r 2 -w 2");
    assertThat(mqadmin.run("topicList")).contains("refunds");
    String sent = mqadmin.run("sendMessage -t refunds -p paid -k refund-1").strip();
    String id = sent.substring(sent.lastIndexOf(' ') + 1);
    assertThat(mqadmin.run("queryMsgByKey -t refunds -k refund-1")).contains(id);
    assertThat(mqadmin.run("queryMsgByUniqueKey -t refunds -i %s", id)).contains("refund-1");
    assertThat(halfmoon.cli("audit")).containsPattern("root +configure topic +refunds");
  }

  private static Clients user(String name, String grant) throws Exception {
    String secret = halfmoon.cli("user", "add", name).strip();
    halfmoon.cli(("user grant " + name + " " + grant).split(" "));
    RPCHook signer = new AclClientRPCHook(new SessionCredentials(name, secret));
    return new Clients(halfmoon, signer);
  }
}

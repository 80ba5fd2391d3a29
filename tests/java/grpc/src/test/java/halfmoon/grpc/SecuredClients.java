package halfmoon.grpc;

import static halfmoon.grpc.Sdk.body;
import static halfmoon.grpc.Sdk.message;
import static halfmoon.support.Await.await;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.junit.jupiter.api.Test;

/** The SDK on a broker that has users and requires TLS. {@code make test-security} runs it. */
class SecuredClients {
  @Test
  void withTheLeastGrantsTransactionsChecksAndRetriesWork() throws Exception {
    try (Sdk sdk = new Sdk("--tls=required")) {
      sdk.broker.export("HALFMOON_TLS_CA", sdk.broker.dataDir().resolve("tls/ca.pem").toString());
      sdk.broker.export("HALFMOON_SECRET", sdk.broker.cli("user", "add", "root", "--admin"));
      sdk.broker.export("HALFMOON_USER", "root");
      sdk.broker.cli("topic", "create", "orders", "--queues", "1");

      signAs(sdk, "warehouse", "subscribe --topic orders --group shipping");
      Set<String> deliveries = ConcurrentHashMap.newKeySet();
      sdk.pushConsumer(
          "shipping",
          "orders",
          order -> {
            deliveries.add(body(order) + "#" + order.getDeliveryAttempt());
            return order.getDeliveryAttempt() > 1 ? ConsumeResult.SUCCESS : ConsumeResult.FAILURE;
          });
      Producer reader = sdk.producer("orders");
      var refusal =
          assertThrows(ClientException.class, () -> reader.send(message("orders", "no").build()));
      assertTrue(refusal.getMessage().contains("publish --topic orders"), refusal.getMessage());

      signAs(sdk, "shop", "publish --topic orders");
      Producer shop = sdk.producer("orders", half -> TransactionResolution.COMMIT);
      Transaction committed = shop.beginTransaction();
      shop.send(message("orders", "committed").build(), committed);
      committed.commit();
      shop.send(message("orders", "checked").build(), shop.beginTransaction());
      await("both retries", () -> deliveries.containsAll(Set.of("committed#2", "checked#2")));
    }
  }

  private static void signAs(Sdk sdk, String user, String grant) throws IOException {
    sdk.signAs(user, sdk.broker.cli("user", "add", user).strip());
    sdk.broker.cli(("user grant " + user + " " + grant).split(" "));
  }
}

package halfmoon.grpc;

import static halfmoon.support.Await.await;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import halfmoon.support.Shards;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.Transaction;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.junit.jupiter.api.Test;

/** The SDK on two shards, of which it is told one. */
class ShardsTest {
  @Test
  void transactionsAreCheckedAndDeliveredOnEachShard() throws Exception {
    Shards shards = Shards.start("--first-check=1s", "--check-interval=1s");
    try (Sdk sdk = new Sdk(shards.east());
        shards) {
      sdk.broker.cli("topic", "create", "orders", "--queues", "1");
      Producer producer = sdk.producer("orders", half -> TransactionResolution.COMMIT);
      for (String body : List.of("asked", "asked", "told", "told")) {
        Transaction transaction = producer.beginTransaction();
        producer.send(Sdk.message("orders", body).build(), transaction);
        if (body.equals("told")) {
          transaction.commit();
        }
      }
      List<String> bodies = new CopyOnWriteArrayList<>();
      sdk.pushConsumer(
          "shipping",
          "orders",
          message -> {
            bodies.add(Sdk.body(message));
            return ConsumeResult.SUCCESS;
          });
      await("four orders", () -> bodies.size() >= 4);
      await("no lag", () -> sdk.broker.cli("group", "list", "--json").contains("\"lag\":0,"));
      assertEquals(List.of("asked", "asked", "told", "told"), bodies.stream().sorted().toList());
      String west = sdk.broker.cli("topic", "show", "orders", "--shard", "west", "--json");
      assertTrue(west.contains("\"messages\":2,"), west);
    }
  }
}

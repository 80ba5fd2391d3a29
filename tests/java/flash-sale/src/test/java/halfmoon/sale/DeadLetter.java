package halfmoon.sale;

import static halfmoon.support.Await.await;

import com.google.gson.Gson;
import halfmoon.support.Halfmoon;
import java.io.IOException;
import java.util.List;

/** An open dead letter of the warehouse's, as {@code halfmoon dlq list --json} prints it. */
record DeadLetter(String id, String topic, String tag, List<String> keys, int deliveries) {
  static List<DeadLetter> list(Halfmoon broker) throws IOException {
    String json = broker.cli("dlq", "list", Warehouse.GROUP, "--json");
    return List.of(new Gson().fromJson(json, DeadLetter[].class));
  }

  static void awaitFirst(Halfmoon broker) {
    await("a dead letter", () -> !list(broker).isEmpty());
  }

  Label label() {
    return new Label(id, topic, tag, String.join(" ", keys));
  }
}

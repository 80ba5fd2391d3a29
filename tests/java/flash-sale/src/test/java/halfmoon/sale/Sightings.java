package halfmoon.sale;

import static halfmoon.support.Await.await;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;

/** A record of each time that the broker showed a client an order, as a check or a delivery. */
final class Sightings {
  /** Copied at once, because the client reuses the message for its own retries. */
  private record Sighting(Label label, int retries) {}

  private final Map<Order, List<Sighting>> byOrder = new ConcurrentHashMap<>();
  private volatile long latest = System.nanoTime();

  void add(MessageExt message) {
    latest = System.nanoTime();
    byOrder
        .computeIfAbsent(Order.from(message), order -> new CopyOnWriteArrayList<>())
        .add(new Sighting(Label.of(message), message.getReconsumeTimes()));
  }

  List<Order> orders() {
    return List.copyOf(byOrder.keySet());
  }

  int count(Order order) {
    return of(order).size();
  }

  /** The retry count that each sighting carried, oldest first. */
  List<Integer> retries(Order order) {
    return of(order).stream().map(Sighting::retries).toList();
  }

  /** The distinct labels under which the order was seen. There should be one. */
  List<Label> labels(Order order) {
    return of(order).stream().map(Sighting::label).distinct().toList();
  }

  /** Waits for a stretch, starting no earlier than now, in which none of these grows. */
  static void awaitSilence(Sightings... watched) {
    long start = System.nanoTime();
    await(
        "the broker to fall silent",
        () -> {
          long latest = Stream.of(watched).mapToLong(each -> each.latest).reduce(start, Math::max);
          return System.nanoTime() - latest > Timers.SILENCE.toNanos();
        });
  }

  private List<Sighting> of(Order order) {
    return byOrder.getOrDefault(order, List.of());
  }
}

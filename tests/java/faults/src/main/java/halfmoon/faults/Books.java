package halfmoon.faults;

import java.util.ArrayList;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.ConcurrentLinkedQueue;
import org.apache.rocketmq.client.producer.LocalTransactionState;

/** What the application did and was told, and the audit of that against what the cluster holds. */
final class Books {
  record Place(int queue, long offset) {}

  /** By a message's key, what its local transaction did. One that never ran has no entry. */
  final Map<String, Boolean> isCommitted = new ConcurrentHashMap<>();

  /** The keys whose send has not returned, so that their local transaction may yet run. */
  final Set<String> underWay = ConcurrentHashMap.newKeySet();

  final Set<String> consumed = ConcurrentHashMap.newKeySet();
  private final Map<Place, String> seenAt = new ConcurrentHashMap<>();
  private final ConcurrentLinkedQueue<String> faults = new ConcurrentLinkedQueue<>();

  static boolean isTransaction(String key) {
    return key.startsWith("order-");
  }

  LocalTransactionState verdict(String key) {
    if (underWay.contains(key)) {
      return LocalTransactionState.UNKNOW;
    }
    return isCommitted.getOrDefault(key, false)
        ? LocalTransactionState.COMMIT_MESSAGE
        : LocalTransactionState.ROLLBACK_MESSAGE;
  }

  /** Notes that an acknowledgement or a delivery put this message in this place. */
  void saw(Place place, String key) {
    var earlier = seenAt.putIfAbsent(place, key);
    if (earlier != null && !earlier.equals(key)) {
      faults.add(place + " held " + earlier + ", and then " + key);
    }
    if (isTransaction(key) && !isCommitted.getOrDefault(key, false)) {
      faults.add(key + " was delivered without a commit");
    }
  }

  List<String> commits() {
    return isCommitted.keySet().stream().filter(isCommitted::get).toList();
  }

  /** Every broken promise, given all that the topic holds in the end. */
  List<String> audit(Map<Place, String> topic) {
    topic.forEach(this::saw);
    var found = new ArrayList<>(faults);
    var places = new HashMap<String, Set<Place>>();
    topic.forEach((place, key) -> places.computeIfAbsent(key, k -> new HashSet<>()).add(place));
    for (var key : commits()) {
      var published = places.getOrDefault(key, Set.of());
      if (published.size() != 1) {
        found.add(key + " was committed, and is published at " + published);
      }
    }
    seenAt.forEach(
        (place, key) -> {
          if (!topic.containsKey(place)) {
            found.add(key + " was at " + place + ", and is lost");
          }
        });
    return found;
  }
}

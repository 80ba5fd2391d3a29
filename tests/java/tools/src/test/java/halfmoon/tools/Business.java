package halfmoon.tools;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.apache.rocketmq.client.producer.LocalTransactionState.COMMIT_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.ROLLBACK_MESSAGE;
import static org.apache.rocketmq.client.producer.LocalTransactionState.UNKNOW;

import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.FutureTask;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/**
 * A shop that sells throughout a migration. An order's number decides its fate: some roll back,
 * some lose their verdict, some fail once in shipping, and some fail until shipping is repaired.
 */
final class Business {
  /** For each committed order, the broker that took it. */
  final Map<Integer, String> committed = new ConcurrentHashMap<>();

  final Set<Integer> shipped = ConcurrentHashMap.newKeySet();
  volatile boolean isRepaired;
  volatile boolean answersChecks = true;

  private final TransactionMQProducer checkout;
  private final FutureTask<Void> selling = new FutureTask<>(this::sell);
  private volatile boolean isOpen = true;

  Business(Clients clients) throws MQClientException {
    checkout =
        clients.transactional(
            "checkout",
            key -> Integer.parseInt(key) % 5 == 0 ? UNKNOW : verdict(Integer.parseInt(key)),
            key -> answersChecks ? verdict(Integer.parseInt(key)) : UNKNOW);
    new Thread(selling, "selling").start();
  }

  /** Stops selling, and fails if any send did. */
  void close() throws Exception {
    isOpen = false;
    selling.get();
  }

  static Message order(int number) {
    return new Message("orders", "paid", String.valueOf(number), body(number).getBytes(UTF_8));
  }

  static int number(MessageExt order) {
    return Integer.parseInt(order.getKeys());
  }

  static boolean isPoison(int number) {
    return number % 23 == 1;
  }

  Set<Integer> takenBy(String broker) {
    return committed.keySet().stream()
        .filter(number -> committed.get(number).equals(broker))
        .collect(Collectors.toSet());
  }

  boolean ship(MessageExt order) {
    int number = number(order);
    boolean isIntact =
        order.getTopic().equals("orders")
            && new String(order.getBody(), UTF_8).equals(body(number));
    boolean stumbles = number % 7 == 0 && order.getReconsumeTimes() == 0;
    if (!isIntact || stumbles || (isPoison(number) && !isRepaired)) {
      return false;
    }
    shipped.add(number);
    return true;
  }

  /** Every other one is long enough for the client to compress it. */
  private static String body(int number) {
    return ("order " + number).repeat(number % 2 == 0 ? 1 : 1000);
  }

  private static LocalTransactionState verdict(int number) {
    return number % 3 == 0 ? ROLLBACK_MESSAGE : COMMIT_MESSAGE;
  }

  private Void sell() throws Exception {
    for (int number = 1; isOpen; number++) {
      var result = checkout.sendMessageInTransaction(order(number), null);
      if (verdict(number) == COMMIT_MESSAGE) {
        committed.put(number, result.getMessageQueue().getBrokerName());
      }
      Thread.sleep(5);
    }
    return null;
  }
}

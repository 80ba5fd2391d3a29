package halfmoon.faults;

import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** A stock producer that sends without end: mostly transactions, of which some keep silent. */
final class Seller extends Thread implements TransactionListener {
  static final String TOPIC = "orders";
  private static final AtomicLong NUMBERS = new AtomicLong();

  final TransactionMQProducer producer = new TransactionMQProducer("checkout");
  final AtomicInteger errors = new AtomicInteger();

  /** When the latest commit that the cluster acknowledged was begun, by {@link System#nanoTime}. */
  volatile long lastCommitBegan = System.nanoTime();

  volatile Exception lastError;
  private volatile boolean isClosing;
  private final Books books;
  private long quietSince = System.nanoTime();
  private long longestWait;

  Seller(String name, String nameServers, Books books) throws MQClientException {
    super(name);
    this.books = books;
    configure(producer, name, nameServers);
    producer.setTransactionListener(this);
    producer.start();
  }

  /** Only the pace of a stock client is changed, so that rounds can be short. */
  static void configure(ClientConfig client, String name, String nameServers) {
    client.setInstanceName(name);
    client.setNamesrvAddr(nameServers);
    client.setPollNameServerInterval(500);
    client.setHeartbeatBrokerInterval(2000);
  }

  static Message message(String key) {
    return new Message(TOPIC, "", key, key.repeat(16).getBytes());
  }

  void note(SendResult result, String key) {
    books.saw(new Books.Place(result.getMessageQueue().getQueueId(), result.getQueueOffset()), key);
  }

  /** Counts waits and errors afresh. */
  synchronized void startClock() {
    quietSince = System.nanoTime();
    longestWait = 0;
    errors.set(0);
  }

  /** The longest time without an acknowledgement since {@link #startClock}. */
  synchronized long longestWaitMillis() {
    return TimeUnit.NANOSECONDS.toMillis(longestWait);
  }

  private synchronized void noteAcknowledged() {
    long now = System.nanoTime();
    longestWait = Math.max(longestWait, now - quietSince);
    quietSince = now;
  }

  @Override
  public void run() {
    while (!isClosing) {
      try {
        Thread.sleep(15);
        sell(NUMBERS.incrementAndGet());
      } catch (Exception error) {
        lastError = error;
        errors.incrementAndGet();
      }
    }
  }

  private void sell(long number) throws Exception {
    if (number % 7 == 0) {
      note(producer.send(message("plain-" + number)), "plain-" + number);
      noteAcknowledged();
      return;
    }
    var key = "order-" + number;
    long began = System.nanoTime();
    books.underWay.add(key);
    try {
      producer.sendMessageInTransaction(message(key), null);
    } finally {
      books.underWay.remove(key);
    }
    if (books.isCommitted.getOrDefault(key, false)) {
      lastCommitBegan = began;
    }
  }

  @Override
  public LocalTransactionState executeLocalTransaction(Message half, Object unused) {
    noteAcknowledged();
    var luck = ThreadLocalRandom.current();
    boolean commits = luck.nextInt(5) > 0;
    books.isCommitted.put(half.getKeys(), commits);
    if (luck.nextInt(10) == 0) {
      return LocalTransactionState.UNKNOW;
    }
    return commits ? LocalTransactionState.COMMIT_MESSAGE : LocalTransactionState.ROLLBACK_MESSAGE;
  }

  @Override
  public LocalTransactionState checkLocalTransaction(MessageExt half) {
    return books.verdict(half.getKeys());
  }

  /** Stops selling. It still answers checks. */
  void close() throws InterruptedException {
    isClosing = true;
    join();
  }
}

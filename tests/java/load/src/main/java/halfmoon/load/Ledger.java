package halfmoon.load;

import java.nio.ByteBuffer;
import java.util.BitSet;
import java.util.concurrent.Semaphore;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import org.apache.rocketmq.common.message.Message;

/** Numbers a run's operations, and audits that each is completed exactly once. */
final class Ledger {
  static final String TAG = "java";
  private static final int BODY_BYTES = 1024;

  /** Longer than a broker takes to check back on a lost verdict. */
  private static final int PATIENCE_SECONDS = 70;

  /** One-way sends are held back by nothing else. */
  private static final int MAX_INCOMPLETE = 4000;

  private final Semaphore room = new Semaphore(MAX_INCOMPLETE);
  private final BitSet done = new BitSet();
  private int begun;
  private int completed;
  private int duplicated;

  /** A message with a tag, a key and a random body that starts with its number. */
  static Message message(String topic, int number) {
    byte[] body = new byte[BODY_BYTES];
    ThreadLocalRandom.current().nextBytes(body);
    return new Message(topic, TAG, key(number), ByteBuffer.wrap(body).putInt(number).array());
  }

  static String key(int number) {
    return "order-" + number;
  }

  static int number(Message message) {
    return ByteBuffer.wrap(message.getBody()).getInt();
  }

  int begin() throws InterruptedException, TimeoutException {
    if (!room.tryAcquire(PATIENCE_SECONDS, TimeUnit.SECONDS)) {
      throw new TimeoutException("nothing is being delivered");
    }
    synchronized (this) {
      return begun++;
    }
  }

  synchronized void complete(int number) {
    if (done.get(number)) {
      duplicated++;
      return;
    }
    done.set(number);
    completed++;
    room.release();
  }

  /** Waits for the stragglers, and says how many never came. */
  int missing() throws InterruptedException {
    if (room.tryAcquire(MAX_INCOMPLETE, PATIENCE_SECONDS, TimeUnit.SECONDS)) {
      room.release(MAX_INCOMPLETE);
    }
    synchronized (this) {
      return begun - completed;
    }
  }

  synchronized int completed() {
    return completed;
  }

  synchronized int duplicated() {
    return duplicated;
  }
}

package halfmoon.support;

import java.time.Duration;
import java.util.concurrent.Callable;
import org.awaitility.Awaitility;
import org.awaitility.core.ConditionFactory;
import org.awaitility.core.ThrowingRunnable;

/** Waiting by polling, with a deadline that only a fault reaches, however slow the machine. */
public final class Await {
  private static final Duration DEADLINE = Duration.ofMinutes(2);

  private Await() {}

  /** Waits until the condition holds; {@code what} names it in the failure. */
  public static void await(String what, Callable<Boolean> condition) {
    patiently(what).until(condition);
  }

  /** Waits until the assertions pass, and otherwise fails with their last complaint. */
  public static void eventually(String what, ThrowingRunnable assertions) {
    patiently(what).untilAsserted(assertions);
  }

  private static ConditionFactory patiently(String what) {
    return Awaitility.await(what)
        .atMost(DEADLINE)
        .pollDelay(Duration.ZERO)
        .pollInterval(Duration.ofMillis(50))
        .pollInSameThread()
        .dontCatchUncaughtExceptions();
  }
}

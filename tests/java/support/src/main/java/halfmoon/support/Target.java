package halfmoon.support;

import java.io.IOException;
import java.util.List;
import java.util.Locale;

/** The broker that a suite is run against, as {@code -Dbroker=halfmoon|apache} chooses. */
public enum Target {
  HALFMOON,
  APACHE;

  public static final Target CHOSEN =
      valueOf(System.getProperty("broker", "halfmoon").toUpperCase(Locale.ROOT));

  /** How often both brokers check a transaction; a hurried one does so each second. */
  public static final int MAX_CHECKS = 15;

  /** A hurried broker's delay levels: the second is 4 s, and every retry waits for 1 s. */
  private static final String DELAY_LEVELS = "1s 4s" + " 1s".repeat(16);

  /** Starts it with no settings. */
  public Broker startPlain() throws IOException {
    return this == HALFMOON ? Halfmoon.start() : Apache.start("5");
  }

  /** Starts it with every feature on, a first check after 2 s, and other waits cut to seconds. */
  public Broker startHurried() throws IOException {
    return switch (this) {
      case HALFMOON ->
          Halfmoon.start(
              List.of(),
              List.of("--first-check=2s", "--check-interval=1s", "--delay-levels=" + DELAY_LEVELS));
      case APACHE ->
          Apache.start(
              "5",
              "transactionTimeOut=2000",
              "transactionCheckInterval=1000",
              "transactionOpBatchInterval=100",
              "messageDelayLevel=" + DELAY_LEVELS,
              "enablePropertyFilter=true",
              "traceTopicEnable=true",
              "recallMessageEnable=true",
              // Otherwise it refuses any send that a busy machine keeps waiting for 200 ms.
              "brokerFastFailureEnable=false");
    };
  }
}

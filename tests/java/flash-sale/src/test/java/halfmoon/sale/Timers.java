package halfmoon.sale;

import halfmoon.support.Broker;
import halfmoon.support.Halfmoon;
import java.io.IOException;
import java.time.Duration;
import java.util.List;
import org.apache.rocketmq.client.ClientConfig;

/**
 * Shortens hours of waiting to seconds. The limits of 15 checks and 16 retries stay the defaults.
 */
final class Timers {
  /** Long enough for any check or retry that is still owed to show itself. */
  static final Duration SILENCE = Duration.ofSeconds(4);

  private Timers() {}

  static Halfmoon startBroker() throws IOException {
    return Halfmoon.start(
        List.of("transactionTimeOut=2000", "transactionCheckInterval=500"),
        List.of("--delay-levels", "500ms ".repeat(18).strip()));
  }

  /** Connects a client that notices new topics, and a restarted broker, within a second. */
  static <C extends ClientConfig> C connect(Broker broker, C client) {
    client.setPollNameServerInterval(1000);
    client.setHeartbeatBrokerInterval(1000);
    return broker.connect(client);
  }
}

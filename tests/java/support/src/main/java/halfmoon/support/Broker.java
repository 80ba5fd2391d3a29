package halfmoon.support;

import java.util.UUID;
import org.apache.rocketmq.client.ClientConfig;

/** A name server and broker on loopback that a test owns. Closing it ends their processes. */
public interface Broker extends AutoCloseable {
  /** The name server's address, as clients take it. */
  String nameServer();

  /** The broker's own address, as routes give it. */
  String brokerAddress();

  /** Points a client here, with connections of its own, as if it were a separate process. */
  default <C extends ClientConfig> C connect(C client) {
    client.setNamesrvAddr(nameServer());
    client.setClientIP(Ports.LOOPBACK);
    client.setInstanceName(UUID.randomUUID().toString());
    return client;
  }

  @Override
  void close();
}

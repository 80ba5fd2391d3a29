package halfmoon.support;

import java.util.UUID;
import org.apache.rocketmq.client.ClientConfig;

/** A name server and broker on loopback that a test owns. Closing it ends their processes. */
public abstract class Broker implements AutoCloseable {
  final Ports ports;

  Broker(Ports ports) {
    this.ports = ports;
  }

  /** The name server's address, as clients take it. */
  public String nameServer() {
    return Ports.address(ports.nameServer());
  }

  /** The broker's own address, as routes give it. */
  public String brokerAddress() {
    return Ports.address(ports.broker());
  }

  /** Points a client here, with connections of its own, as if it were a separate process. */
  public <C extends ClientConfig> C connect(C client) {
    client.setNamesrvAddr(nameServer());
    client.setClientIP(Ports.LOOPBACK);
    client.setInstanceName(UUID.randomUUID().toString());
    return client;
  }

  @Override
  public abstract void close();
}

package halfmoon.support;

import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.concurrent.ThreadLocalRandom;
import java.util.stream.IntStream;

/** A run of free loopback ports, with room for the broker's neighbours at minus 2 and plus 1. */
record Ports(int nameServer, int http, int grpc, int broker) {
  static final String LOOPBACK = "127.0.0.1";

  /** Stays below the ephemeral range, so no outgoing connection takes a port during a restart. */
  static Ports free() {
    int first =
        ThreadLocalRandom.current()
            .ints(100, 12_000, 32_000)
            .filter(start -> IntStream.range(start, start + 6).allMatch(Ports::isFree))
            .findFirst()
            .orElseThrow(() -> new IllegalStateException("found no six free ports in a row"));
    return new Ports(first, first + 1, first + 3, first + 4);
  }

  static String address(int port) {
    return LOOPBACK + ":" + port;
  }

  static boolean accepts(int port) {
    try (Socket socket = new Socket(LOOPBACK, port)) {
      return socket.isConnected();
    } catch (IOException refused) {
      return false;
    }
  }

  private static boolean isFree(int port) {
    try (ServerSocket socket = new ServerSocket(port, 1, InetAddress.getByName(LOOPBACK))) {
      return socket.isBound();
    } catch (IOException taken) {
      return false;
    }
  }
}

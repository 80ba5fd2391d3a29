package halfmoon.support;

import static halfmoon.support.Await.await;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;

/** Two shards of one node each, named east and west. */
public record Shards(Halfmoon east, Halfmoon west) implements AutoCloseable {
  /** Starts them with these flags, and waits until each has the other in its routes. */
  public static Shards start(String... flags) throws IOException {
    Path secret = Files.writeString(Folders.scratch("shards").resolve("secret"), "s".repeat(32));
    Ports ports = Ports.free();
    int eastPort = ports.nameServer();
    int westPort = ports.http();
    List<String> common = new ArrayList<>(List.of(flags));
    common.add("--cluster-secret-file=" + secret);
    common.add("--shards=east=" + Ports.address(eastPort) + ",west=" + Ports.address(westPort));
    Shards shards = new Shards(node("east", eastPort, common), node("west", westPort, common));
    for (Halfmoon node : List.of(shards.east, shards.west)) {
      await("the other shard", () -> node.log().contains("is in the routes"));
    }
    return shards;
  }

  private static Halfmoon node(String name, int port, List<String> common) throws IOException {
    List<String> flags = new ArrayList<>(common);
    flags.addAll(List.of("--broker-name=" + name, "--cluster-port=" + port));
    return Halfmoon.start(List.of(), flags);
  }

  @Override
  public void close() {
    east.close();
    west.close();
  }
}

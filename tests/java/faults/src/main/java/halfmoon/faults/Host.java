package halfmoon.faults;

import com.alibaba.fastjson2.JSON;
import com.alibaba.fastjson2.JSONObject;
import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.TimeUnit;

/**
 * A machine with one node on it: a network namespace with a link to the clients and another to the
 * other nodes. This program runs in namespaces of its own, which take all of that with them.
 */
final class Host {
  private static final HttpClient HTTP =
      HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
  private static final String SETTINGS =
      "--listen 0.0.0.0 --allow-anonymous --cluster 10.2.0.1,10.2.0.2,10.2.0.3"
          // Short, so that rounds are; and a log so small that a node which is away needs a
          // snapshot.
          + " --cluster-drain 3s --cluster-log-size 1MiB --first-check 2s --check-interval 1s"
          + " --max-checks 1000";

  private final int number;
  private final Path binary;
  private final Path folder;
  private Process node;

  private Host(int number, Path binary, Path folder) {
    this.number = number;
    this.binary = binary;
    this.folder = folder;
  }

  static List<Host> three(Path binary, Path folder) throws Exception {
    Files.writeString(folder.resolve("secret"), "a secret for three hosts that nobody can reach");
    run("mount -t tmpfs tmpfs /run");
    run("ip link set lo up");
    for (String bridge : List.of("clients", "nodes")) {
      run("ip link add %s up type bridge", bridge);
    }
    run("ip address add 10.1.0.100/24 dev clients");
    var hosts = new ArrayList<Host>();
    for (int number = 1; number <= 3; number++) {
      var host = new Host(number, binary, folder);
      run("ip netns add %s", host);
      run("ip -n %s link set lo up", host);
      host.link("clients", host.address());
      host.link("nodes", host.nodeAddress());
      hosts.add(host);
    }
    return hosts;
  }

  private void link(String bridge, String address) throws Exception {
    run(
        "ip link add %s%d up master %s type veth peer %s netns %s",
        bridge, number, bridge, bridge, this);
    run("ip -n %s address add %s/24 dev %s", this, address, bridge);
    run("ip -n %s link set %s up", this, bridge);
  }

  /** As clients reach it. */
  String address() {
    return "10.1.0." + number;
  }

  String nodeAddress() {
    return "10.2.0." + number;
  }

  void start() throws IOException {
    var command =
        new ArrayList<>(List.of("ip", "netns", "exec", toString(), binary.toString(), "serve"));
    command.addAll(
        List.of((SETTINGS + " --cluster-secret-file secret --data-dir " + this).split(" ")));
    node =
        new ProcessBuilder(command)
            .directory(folder.toFile())
            .redirectOutput(Redirect.DISCARD)
            .redirectError(Redirect.appendTo(folder.resolve(this + ".log").toFile()))
            .start();
  }

  void printEndOfLog() throws IOException {
    var lines = Files.readAllLines(folder.resolve(this + ".log"));
    System.out.println("\nThe end of " + folder.resolve(this + ".log"));
    lines.stream().skip(Math.max(0, lines.size() - 30)).forEach(System.out::println);
  }

  boolean isRunning() {
    return node.isAlive();
  }

  void kill() throws InterruptedException {
    node.destroyForcibly().waitFor();
  }

  void stop() throws InterruptedException {
    node.destroy();
    if (!node.waitFor(1, TimeUnit.MINUTES) || node.exitValue() != 0) {
      throw new AssertionError(this + " did not stop cleanly");
    }
  }

  void signal(String name) throws Exception {
    run("kill -%s %d", name, node.pid());
  }

  void wipe() throws Exception {
    run(List.of("rm", "-r", folder.resolve(toString()).toString()));
  }

  /** Packets then vanish without a word, as when a switch fails. */
  void unplug(String bridge) throws Exception {
    run("ip link set %s%d nomaster", bridge, number);
  }

  void plug(String bridge) throws Exception {
    run("ip link set %s%d master %s", bridge, number, bridge);
  }

  /** Loses what this host sends to {@code other}, and nothing else. */
  void cut(Host other) throws Exception {
    run("ip -n %s neigh replace %s lladdr 02:00:00:00:00:99 dev nodes", this, other.nodeAddress());
  }

  void mend(Host other) throws Exception {
    run("ip -n %s neigh delete %s dev nodes", this, other.nodeAddress());
  }

  JSONObject get(String path) throws Exception {
    var address = URI.create("http://" + address() + ":9877/api/" + path);
    var request = HttpRequest.newBuilder(address).timeout(Duration.ofSeconds(3)).build();
    var response = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
    if (response.statusCode() != 200) {
      throw new IOException(response.body());
    }
    return JSON.parseObject(response.body());
  }

  /** Runs a {@code halfmoon} command against this node. */
  String command(String words) throws Exception {
    var command = new ArrayList<>(List.of(binary.toString()));
    command.addAll(List.of((words + " --api " + address() + ":9877").split(" ")));
    return run(command);
  }

  private static void run(String format, Object... values) throws Exception {
    run(List.of(format.formatted(values).split(" ")));
  }

  private static String run(List<String> command) throws Exception {
    var process = new ProcessBuilder(command).redirectErrorStream(true).start();
    var output = new String(process.getInputStream().readAllBytes());
    if (process.waitFor() != 0) {
      throw new IOException(command + " failed: " + output);
    }
    return output;
  }

  @Override
  public String toString() {
    return "host" + number;
  }
}

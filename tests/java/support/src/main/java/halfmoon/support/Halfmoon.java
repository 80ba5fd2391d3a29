package halfmoon.support;

import static halfmoon.support.Await.await;

import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/** The Halfmoon binary, serving on free loopback ports from a data directory of its own. */
public final class Halfmoon extends Broker {
  private static final Path BINARY =
      Folders.REPOSITORY.resolve(
          System.getenv().getOrDefault("HALFMOON_BIN", "target/debug/halfmoon"));

  private final Path folder;
  private final List<String> flags;
  private final Map<String, String> variables = new HashMap<>();
  private volatile Process process;

  private Halfmoon(Path folder, List<String> flags) {
    super(Ports.free());
    this.folder = folder;
    this.flags = flags;
  }

  /** Starts it with these {@code key=value} lines as its {@code broker.conf}. */
  public static Halfmoon start(String... brokerConf) throws IOException {
    return start(List.of(brokerConf), List.of());
  }

  /** Starts it with a {@code broker.conf} and further flags for {@code halfmoon serve}. */
  public static Halfmoon start(List<String> brokerConf, List<String> flags) throws IOException {
    if (!Files.isExecutable(BINARY)) {
      throw new IOException(BINARY + " is missing; run `cargo build` or set HALFMOON_BIN");
    }
    Halfmoon halfmoon = new Halfmoon(Folders.scratch("halfmoon"), flags);
    Files.write(halfmoon.folder.resolve("broker.conf"), brokerConf);
    Runtime.getRuntime().addShutdownHook(new Thread(halfmoon::kill));
    halfmoon.restart();
    return halfmoon;
  }

  /** Sends SIGKILL, as {@code kill -9} does, and waits for the process to go. */
  public void kill() {
    if (process != null) {
      process.destroyForcibly().onExit().join();
    }
  }

  /** Kills it if it is running, then serves again on the same ports and data. */
  public void restart() throws IOException {
    kill();
    Path log = folder.resolve("halfmoon.log");
    List<String> arguments = new ArrayList<>(List.of("serve", "-c", "broker.conf"));
    arguments.addAll(List.of("--data-dir", "data", "--listen", Ports.LOOPBACK));
    arguments.addAll(List.of("--namesrv-port", String.valueOf(ports.nameServer())));
    arguments.addAll(List.of("--broker-port", String.valueOf(ports.broker())));
    arguments.addAll(List.of("--grpc-port", String.valueOf(ports.grpc())));
    arguments.addAll(List.of("--http-port", String.valueOf(ports.http())));
    arguments.addAll(flags);
    process =
        command(arguments)
            .redirectErrorStream(true)
            .redirectOutput(Redirect.appendTo(log.toFile()))
            .start();
    await("Halfmoon to listen", () -> !process.isAlive() || Ports.accepts(ports.nameServer()));
    if (!process.isAlive()) {
      throw new IOException("halfmoon serve stopped:\n" + Files.readString(log));
    }
  }

  /** Runs a command against this broker and returns its output. It must succeed. */
  public String cli(String... arguments) throws IOException {
    Path errors = Files.createTempFile(folder, "cli-", ".log");
    ProcessBuilder command = command(List.of(arguments)).redirectError(errors.toFile());
    command.environment().put("HALFMOON_API", api());
    command.environment().put("HALFMOON_SERVER", nameServer());
    command.environment().putAll(variables);
    Process cli = command.start();
    cli.getOutputStream().close();
    String output = new String(cli.getInputStream().readAllBytes(), StandardCharsets.UTF_8);
    int status = cli.onExit().join().exitValue();
    String complaint = Files.readString(errors);
    Files.delete(errors);
    if (status != 0) {
      throw new IOException(command.command() + " exited with " + status + ":\n" + complaint);
    }
    return output;
  }

  /** Sets an environment variable for later commands. */
  public void export(String name, String value) {
    variables.put(name, value);
  }

  /** Its data directory. */
  public Path dataDir() {
    return folder.resolve("data");
  }

  /** What it has logged so far. */
  public String log() throws IOException {
    return Files.readString(folder.resolve("halfmoon.log"));
  }

  /** The address of the HTTP API. */
  public String api() {
    return Ports.address(ports.http());
  }

  /** The address that gRPC clients are given. */
  public String grpc() {
    return Ports.address(ports.grpc());
  }

  @Override
  public void close() {
    kill();
    Folders.delete(dataDir());
  }

  private ProcessBuilder command(List<String> arguments) {
    ProcessBuilder command = new ProcessBuilder(BINARY.toString()).directory(folder.toFile());
    command.command().addAll(arguments);
    // The developer's own settings must not reach a test.
    command.environment().keySet().removeIf(name -> name.startsWith("HALFMOON_"));
    return command;
  }
}

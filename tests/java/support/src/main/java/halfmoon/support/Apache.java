package halfmoon.support;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;

/** A real Apache RocketMQ name server and broker, run by {@code scripts/apache-rocketmq}. */
public final class Apache extends Broker {
  private final Path folder;
  private final Process script;

  private Apache(Ports ports, Path folder, Process script) {
    super(ports);
    this.folder = folder;
    this.script = script;
  }

  /** Starts version "4" or "5" with these {@code key=value} lines in its {@code broker.conf}. */
  public static Apache start(String version, String... brokerConf) throws IOException {
    Ports ports = Ports.free();
    Path folder = Folders.scratch("apache");
    Path errors = folder.resolve("script.log");
    ProcessBuilder command =
        new ProcessBuilder(
            Folders.REPOSITORY.resolve("scripts/apache-rocketmq").toString(),
            version,
            folder.toString(),
            String.valueOf(ports.nameServer()),
            String.valueOf(ports.broker()));
    command.command().addAll(List.of(brokerConf));
    // The script's input stays open for as long as this JVM lives, and it stops when that closes.
    Process script = command.redirectError(errors.toFile()).start();
    if (!"ready".equals(script.inputReader().readLine())) {
      throw new IOException("Apache RocketMQ did not start:\n" + Files.readString(errors));
    }
    return new Apache(ports, folder, script);
  }

  @Override
  public void close() {
    script.destroy();
    script.onExit().join();
    Folders.delete(folder.resolve("store"));
  }
}

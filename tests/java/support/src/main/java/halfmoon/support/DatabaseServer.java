package halfmoon.support;

import java.io.IOException;
import java.lang.ProcessBuilder.Redirect;
import java.net.URI;

/** A throwaway PostgreSQL or MariaDB server, run by {@code scripts/database}. */
public record DatabaseServer(String jdbcUrl, Process script) implements AutoCloseable {
  /** Starts "postgres" or "mariadb". */
  public static DatabaseServer start(String kind) throws IOException {
    String path = Folders.REPOSITORY.resolve("scripts/database").toString();
    ProcessBuilder command = new ProcessBuilder(path, kind, String.valueOf(Ports.free().broker()));
    Process script = command.redirectError(Redirect.INHERIT).start();
    String line = script.inputReader().readLine();
    if (line == null) {
      throw new IOException(kind + " did not start");
    }
    URI url = URI.create(line);
    String scheme = kind.equals("postgres") ? "postgresql" : kind;
    String login = "?user=" + url.getUserInfo().replace(":", "&password=");
    String address = Ports.address(url.getPort());
    return new DatabaseServer("jdbc:" + scheme + "://" + address + url.getPath() + login, script);
  }

  @Override
  public void close() {
    script.destroy();
    script.onExit().join();
  }
}

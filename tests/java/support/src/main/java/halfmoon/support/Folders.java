package halfmoon.support;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Comparator;
import java.util.stream.Stream;

/** Where tests find the repository and keep brokers' files. Maven passes both places in. */
final class Folders {
  static final Path REPOSITORY = Path.of(System.getProperty("halfmoon.root")).normalize();

  private Folders() {}

  /** A new folder under the module's {@code target}, where logs outlive a failed test. */
  static Path scratch(String prefix) throws IOException {
    Path parent = Files.createDirectories(Path.of(System.getProperty("halfmoon.scratch")));
    return Files.createTempDirectory(parent, prefix + "-");
  }

  static void delete(Path folder) {
    if (Files.notExists(folder)) {
      return;
    }
    try (Stream<Path> paths = Files.walk(folder)) {
      for (Path path : paths.sorted(Comparator.reverseOrder()).toList()) {
        Files.delete(path);
      }
    } catch (IOException e) {
      throw new UncheckedIOException(e);
    }
  }
}

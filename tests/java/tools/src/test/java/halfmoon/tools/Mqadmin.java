package halfmoon.tools;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import halfmoon.support.Broker;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.util.List;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** The real {@code mqadmin}, run in this JVM. It prints its errors and always ends normally. */
record Mqadmin(Broker cluster) {
  static final boolean IS_5 = System.getProperty("rocketmq.version").startsWith("5");
  private static final String STACK_TRACE = "\n at ";

  /** Runs a command that must succeed, and gives its output with single spaces. */
  String run(String command, Object... values) {
    String output = attempt(command, values);
    assertThat(output).as(command).doesNotContain(STACK_TRACE, "usage:").isNotBlank();
    return output;
  }

  /** Runs a command that must fail, and gives its output. */
  String fail(String command, Object... values) {
    String output = attempt(command, values);
    assertThat(output).as(command).contains(STACK_TRACE);
    return output;
  }

  String attempt(String command, Object... values) {
    PrintStream out = System.out;
    PrintStream err = System.err;
    ByteArrayOutputStream output = new ByteArrayOutputStream();
    try (PrintStream capture = new PrintStream(output, true, UTF_8)) {
      System.setOut(capture);
      System.setErr(capture);
      forgetCommands();
      MQAdminStartup.main((command.formatted(values) + " -n " + cluster.nameServer()).split(" "));
    } finally {
      System.setOut(out);
      System.setErr(err);
    }
    return output.toString(UTF_8).replaceAll("[ \t]+", " ");
  }

  /** Some commands keep a client that they have shut down, as they expect the process to end. */
  private static void forgetCommands() {
    try {
      Field all = MQAdminStartup.class.getDeclaredField(IS_5 ? "SUB_COMMANDS" : "subCommandList");
      all.setAccessible(true);
      ((List<?>) all.get(null)).clear();
    } catch (ReflectiveOperationException e) {
      throw new IllegalStateException(e);
    }
  }
}

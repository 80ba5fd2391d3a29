package halfmoon.load;

import halfmoon.load.Workloads.Step;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.stream.Stream;

/**
 * Loads a broker through the stock client, and prints a report in the form of {@code halfmoon bench
 * --json}. Arguments: NAME_SERVER TOPIC MODE WARM_UP_SECONDS SECONDS.
 */
public final class Load {
  private static final int THREADS = 64;

  private Load() {}

  private record Reading(long millis, long cpuMillis, int completed) {
    static Reading of(Ledger ledger) {
      var cpu = ProcessHandle.current().info().totalCpuDuration().orElseThrow();
      return new Reading(System.currentTimeMillis(), cpu.toMillis(), ledger.completed());
    }
  }

  public static void main(String[] arguments) {
    orExit(Load::run, arguments);
  }

  /** The client's threads would keep a failed run alive. */
  static <T> void orExit(Step<T> step, T input) {
    try {
      step.run(input);
    } catch (Exception failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  private static void run(String[] arguments) throws Exception {
    var ledger = new Ledger();
    var operation = new Workloads(arguments[0], arguments[1], ledger).start(arguments[2]);
    // A push consumer can take many seconds to start, and that must not be measured.
    operation.run(ledger.begin());
    if (ledger.missing() > 0) {
      throw new IllegalStateException("the first message was not delivered");
    }
    Step<AtomicBoolean> repeat =
        stop -> {
          while (!stop.get()) {
            operation.run(ledger.begin());
          }
        };
    var stop = new AtomicBoolean();
    List<Thread> threads =
        Stream.generate(() -> new Thread(() -> orExit(repeat, stop))).limit(THREADS).toList();
    threads.forEach(Thread::start);

    Thread.sleep(Long.parseLong(arguments[3]) * 1000);
    var from = Reading.of(ledger);
    Thread.sleep(Long.parseLong(arguments[4]) * 1000);
    var to = Reading.of(ledger);
    stop.set(true);
    for (Thread thread : threads) {
      thread.join();
    }

    int missing = ledger.missing();
    double millis = to.millis - from.millis;
    System.out.printf(
        Locale.ROOT,
        """
        {"per_second": %f, "counted": %d, "load_cores": %f, "window_ms": [%d, %d],
         "audit": {"missing": %d, "duplicated": %d}}
        """,
        (to.completed - from.completed) * 1000.0 / millis,
        ledger.completed(),
        (to.cpuMillis - from.cpuMillis) / millis,
        from.millis,
        to.millis,
        missing,
        ledger.duplicated());
    Runtime.getRuntime().halt(missing + ledger.duplicated() == 0 ? 0 : 1);
  }
}

package halfmoon.faults;

import com.alibaba.fastjson2.JSONObject;
import halfmoon.faults.Books.Place;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.TimeUnit;
import java.util.function.BiConsumer;
import java.util.function.Predicate;
import java.util.stream.Collectors;
import java.util.stream.LongStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/**
 * Puts three nodes through one fault after another while transactions run, and audits the result.
 *
 * <p>Each host has a seller that knows only that host, and one more knows all three. Arguments: the
 * binary, a folder to work in, the number of rounds, and a seed for the order of the faults.
 */
public final class Faults {
  private enum Fault {
    KILL_LEADER,
    KILL_FOLLOWER,
    KILL_ALL,
    PAUSE_LEADER,
    PAUSE_FOLLOWER,
    PART_LEADER_FROM_NODES,
    PART_FOLLOWER_FROM_NODES,
    UNPLUG_LEADER,
    DEAFEN_LEADER,
    CUT_ONE_LINK,
    WIPE_LEADER,
    WIPE_FOLLOWER,
    RESTART_LEADER,
    TRANSFER;

    /** Whether the others must notice by themselves that the leader is gone. */
    boolean isFailover() {
      return name().contains("LEADER") && this != RESTART_LEADER;
    }
  }

  /** The longest that a seller on a host which was spared had to wait, and their failed sends. */
  private record Outage(Fault fault, long millis, int errors) {}

  private final Books books = new Books();
  private final List<Host> hosts;
  private final String nameServers;
  private final Map<Host, Seller> sellers = new HashMap<>();
  private final List<Outage> outages = new ArrayList<>();
  private Seller roamer;

  private Faults(List<Host> hosts) {
    this.hosts = hosts;
    nameServers = hosts.stream().map(it -> it.address() + ":9876").collect(Collectors.joining(";"));
  }

  public static void main(String[] arguments) {
    try {
      var folder = Files.createDirectories(Path.of(arguments[1]).toAbsolutePath());
      System.out.println("seed " + arguments[3] + ", logs in " + folder);
      var faults = new Faults(Host.three(Path.of(arguments[0]).toAbsolutePath(), folder));
      try {
        faults.run(Integer.parseInt(arguments[2]), new Random(Long.parseLong(arguments[3])));
      } catch (Exception | AssertionError failure) {
        for (var host : faults.hosts) {
          host.printEndOfLog();
        }
        throw failure;
      }
    } catch (Exception | AssertionError failure) {
      failure.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
    Runtime.getRuntime().halt(0);
  }

  private void run(int rounds, Random random) throws Exception {
    for (var host : hosts) {
      host.start();
    }
    awaitHealth().command("topic create orders --queues 4");
    consume(
        "warehouse",
        (place, key) -> {
          books.saw(place, key);
          books.consumed.add(key);
        });
    for (var host : hosts) {
      sellers.put(host, new Seller(host.toString(), host.address() + ":9876", books));
    }
    roamer = new Seller("roamer", nameServers, books);
    everySeller().forEach(Thread::start);

    var deck = new ArrayList<Fault>();
    for (int round = 1; round <= rounds; round++) {
      if (deck.isEmpty()) {
        deck.addAll(List.of(Fault.values()));
        Collections.shuffle(deck, random);
      }
      var fault = deck.remove(0);
      var leader = awaitHealth();
      var followers = others(leader);
      var follower = followers.get(random.nextInt(followers.size()));
      System.out.printf(
          "%s round %3d  %-24s leader %s, follower %s: ",
          Instant.now().truncatedTo(ChronoUnit.MILLIS), round, fault, leader, follower);
      var outage = play(fault, leader, follower);
      System.out.printf("%4d ms, %d errors%n", outage.millis(), outage.errors());
      outages.add(outage);
    }
    audit();
  }

  /** Does the harm, waits for commits in spite of it, and undoes it. */
  private Outage play(Fault fault, Host leader, Host follower) throws Exception {
    var victim = fault.name().contains("FOLLOWER") ? follower : leader;
    Outage outage;
    switch (fault) {
      case KILL_LEADER, KILL_FOLLOWER, WIPE_LEADER, WIPE_FOLLOWER -> {
        victim.kill();
        outage = awaitCommits(fault, others(victim));
        if (fault.name().startsWith("WIPE")) {
          victim.wipe();
        }
        victim.start();
      }
      case KILL_ALL -> {
        for (var host : hosts) {
          host.signal("KILL");
        }
        for (var host : hosts) {
          host.kill();
          host.start();
        }
        outage = awaitCommits(fault, hosts);
      }
      case PAUSE_LEADER, PAUSE_FOLLOWER -> {
        victim.signal("STOP");
        outage = awaitCommits(fault, others(victim));
        victim.signal("CONT");
      }
      case PART_LEADER_FROM_NODES, PART_FOLLOWER_FROM_NODES, UNPLUG_LEADER -> {
        victim.unplug("nodes");
        long cutAt = System.nanoTime();
        if (fault == Fault.UNPLUG_LEADER) {
          victim.unplug("clients");
        }
        outage = awaitCommits(fault, others(victim));
        Thread.sleep(Math.max(0, 1500 - outage.millis()));
        require(sellers.get(victim).lastCommitBegan - cutAt < 0, victim + " acknowledged alone");
        victim.plug("nodes");
        victim.plug("clients");
      }
      case DEAFEN_LEADER, CUT_ONE_LINK -> {
        var unheard = fault == Fault.CUT_ONE_LINK ? List.of(follower) : others(leader);
        for (var host : unheard) {
          host.cut(leader);
        }
        // Long enough for the follower to stand for election.
        Thread.sleep(fault == Fault.CUT_ONE_LINK ? 2500 : 0);
        outage = awaitCommits(fault, others(fault == Fault.CUT_ONE_LINK ? follower : leader));
        for (var host : unheard) {
          host.mend(leader);
        }
      }
      case RESTART_LEADER, TRANSFER -> outage = playPlanned(fault, leader, follower);
      default -> throw new AssertionError(fault);
    }
    return outage;
  }

  /** No client that knows of another node may see an error. */
  private Outage playPlanned(Fault fault, Host leader, Host follower) throws Exception {
    var spared = everySeller();
    if (fault == Fault.RESTART_LEADER) {
      spared.remove(sellers.get(leader));
    }
    spared.forEach(Seller::startClock);
    if (fault == Fault.RESTART_LEADER) {
      leader.stop();
      leader.start();
    } else {
      leader.command("cluster transfer " + follower.nodeAddress());
    }
    require(awaitHealth() != leader, "the leader did not change");
    for (var seller : spared) {
      require(seller.errors.get() == 0, seller.getName() + " saw " + seller.lastError);
    }
    return outageOf(fault, spared);
  }

  /** Waits for a commit that is begun from now on, through each of these hosts. */
  private Outage awaitCommits(Fault fault, List<Host> through) throws Exception {
    long since = System.nanoTime();
    var spared = through.stream().map(sellers::get).toList();
    spared.forEach(Seller::startClock);
    await("commits", () -> spared.stream().allMatch(it -> it.lastCommitBegan - since > 0));
    return outageOf(fault, spared);
  }

  private static Outage outageOf(Fault fault, List<Seller> spared) {
    long millis = spared.stream().mapToLong(Seller::longestWaitMillis).max().orElseThrow();
    return new Outage(fault, millis, spared.stream().mapToInt(it -> it.errors.get()).sum());
  }

  /** Waits until all three vote and all sellers sell, and gives the leader. */
  private Host awaitHealth() throws Exception {
    var leader = new Host[1];
    long since = System.nanoTime();
    await(
        "three healthy nodes",
        () -> {
          hosts.forEach(host -> require(host.isRunning(), host + " has exited"));
          var nodes = hosts.get(0).get("cluster").getList("nodes", JSONObject.class);
          for (int index = 0; index < nodes.size(); index++) {
            var node = nodes.get(index);
            var role = node.getString("role");
            if (role.equals("learner")
                || node.get("trouble") != null
                || node.get("lag") == null
                || node.getLong("lag") > 20) {
              throw new IllegalStateException(nodes.toString());
            } else if (role.equals("leader")) {
              leader[0] = hosts.get(index);
            }
          }
          return nodes.size() == 3
              && everySeller().stream().allMatch(it -> it.lastCommitBegan - since > 0);
        });
    return leader[0];
  }

  private void audit() throws Exception {
    var leader = awaitHealth();
    for (var seller : everySeller()) {
      seller.close();
    }
    // What a relay was still holding would otherwise open a transaction later.
    Thread.sleep(1000);
    await("every verdict", () -> leader.get("transactions").getJSONArray("items").isEmpty());
    await("the warehouse", () -> books.consumed.containsAll(books.commits()));

    var ends = new ArrayList<Place>();
    for (var queue : roamer.producer.fetchPublishMessageQueues(Seller.TOPIC)) {
      long end = roamer.producer.send(Seller.message("end"), queue).getQueueOffset();
      ends.add(new Place(queue.getQueueId(), end));
    }
    var topic = new ConcurrentHashMap<Place, String>();
    consume("audit", topic::put);
    for (var end : ends) {
      await(
          "all of " + end,
          () ->
              LongStream.rangeClosed(0, end.offset())
                  .allMatch(at -> topic.containsKey(new Place(end.queue(), at))));
    }
    var broken = books.audit(topic);
    require(
        broken.isEmpty(),
        broken.size() + " broken promises: " + broken.stream().limit(20).toList());

    System.out.print(leader.command("cluster verify"));
    System.out.println("How long a client of a node that was spared went without an answer:");
    for (var fault : Fault.values()) {
      summarize(fault.name(), fault::equals);
    }
    summarize("Every failover", Fault::isFailover);
    int commits = books.commits().size();
    System.out.printf(
        "%d commits, each published once; %d rollbacks, none delivered%n",
        commits, books.isCommitted.size() - commits);
  }

  private void summarize(String title, Predicate<Fault> counts) {
    var rounds = outages.stream().filter(it -> counts.test(it.fault())).toList();
    var waits = rounds.stream().map(Outage::millis).sorted().toList();
    if (!waits.isEmpty()) {
      System.out.printf(
          "%-24s %3d rounds, median %4d ms, worst %4d ms, %d errors%n",
          title,
          waits.size(),
          waits.get(waits.size() / 2),
          waits.get(waits.size() - 1),
          rounds.stream().mapToInt(Outage::errors).sum());
    }
  }

  /** A cold JVM on a busy machine can miss the client's own time-outs, which fails its start. */
  private void consume(String group, BiConsumer<Place, String> note) throws Exception {
    await("the consumer " + group, () -> startConsumer(group, note));
  }

  private boolean startConsumer(String group, BiConsumer<Place, String> note) throws Exception {
    var consumer = new DefaultMQPushConsumer(group);
    Seller.configure(consumer, group, nameServers);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(Seller.TOPIC, "*");
    consumer.registerMessageListener(
        (MessageListenerConcurrently)
            (messages, context) -> {
              messages.forEach(
                  it -> note.accept(new Place(it.getQueueId(), it.getQueueOffset()), it.getKeys()));
              return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
            });
    consumer.start();
    return true;
  }

  private List<Host> others(Host host) {
    return hosts.stream().filter(other -> other != host).toList();
  }

  private List<Seller> everySeller() {
    var all = new ArrayList<>(sellers.values());
    if (roamer != null) {
      all.add(roamer);
    }
    return all;
  }

  private static void await(String what, Callable<Boolean> condition) throws InterruptedException {
    Exception last = null;
    long deadline = System.nanoTime() + TimeUnit.MINUTES.toNanos(1);
    for (; System.nanoTime() - deadline < 0; Thread.sleep(50)) {
      try {
        if (condition.call()) {
          return;
        }
      } catch (Exception notYet) {
        last = notYet;
      }
    }
    throw new AssertionError("waited in vain for " + what, last);
  }

  private static void require(boolean holds, String otherwise) {
    if (!holds) {
      throw new AssertionError(otherwise);
    }
  }
}

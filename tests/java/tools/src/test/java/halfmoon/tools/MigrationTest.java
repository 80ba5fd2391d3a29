package halfmoon.tools;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import halfmoon.support.Apache;
import halfmoon.support.Halfmoon;
import java.io.IOException;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Consumer;
import java.util.regex.Pattern;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageQueue;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Test;

/** The steps of docs/migration.md, from the Apache release that matches the client, under load. */
class MigrationTest {
  private static final String OLD = "broker-a";
  private static final String NEW = "halfmoon-a";
  private static final String LEVELS = "messageDelayLevel=1s 1s 1s 1s 1s 15s";
  private static final String FIRST_CHECK = "transactionTimeOut=1000";
  private static final String CHECK_INTERVAL = "transactionCheckInterval=1000";
  private static final String MAX_CHECKS = "transactionCheckMax=1000";

  private final Apache apache =
      Apache.start(
          Mqadmin.IS_5 ? "5" : "4",
          LEVELS,
          FIRST_CHECK,
          CHECK_INTERVAL,
          MAX_CHECKS,
          // Or it turns sends away whenever the machine is busy.
          "brokerFastFailureEnable=false",
          "osPageCacheBusyTimeOutMills=60000");
  private final Mqadmin mqadmin = new Mqadmin(apache);
  private final Clients clients = new Clients(apache);
  private final Set<Integer> watched = ConcurrentHashMap.newKeySet();
  private final Set<Integer> reported = ConcurrentHashMap.newKeySet();
  private Halfmoon halfmoon;
  private Business business;
  private String watcher;

  MigrationTest() throws IOException {}

  @AfterEach
  void stop() {
    clients.close();
    apache.close();
    if (halfmoon != null) {
      halfmoon.close();
    }
  }

  @Test
  void nothingIsLostAndNoSendFails() throws Exception {
    runOnApache();
    refuseTheOldBrokersNameAndAddress();
    join();
    moveProducers();
    drain();

    int logged = halfmoon.log().length();
    apache.close();
    awaitOrders(NEW, business.takenBy(NEW).size() + 100);
    business.close();
    audit();
    eventually(
        "one warning about the name server",
        () -> assertThat(halfmoon.log().substring(logged)).containsOnlyOnce("cannot register"));
  }

  /** With a group that retries, one that broadcasts, and one that goes offline. */
  private void runOnApache() throws Exception {
    mqadmin.run("updateTopic -c DefaultCluster -t orders -r 4 -w 4");
    await("the route", () -> mqadmin.attempt("topicRoute -t orders").contains("queueDatas"));
    watcher = watch("screens", watched, MigrationTest::broadcast).buildMQClientId();
    DefaultMQPushConsumer reports = watch("reports", reported, consumer -> {});
    awaitWatcherOn(OLD);
    business = new Business(clients);
    clients.consumer("shipping", "orders", it -> it.setMaxReconsumeTimes(2), business::ship);
    awaitOrders(OLD, 200);
    await(
        "reports to have offsets",
        () -> progress("reports").matches("(?s).*orders \\S+ 3 \\d+ [1-9].*"));
    reports.shutdown();
  }

  private void refuseTheOldBrokersNameAndAddress() throws Exception {
    try (Halfmoon namesake = Halfmoon.start("namesrvAddr=" + apache.nameServer())) {
      eventually("a warning", () -> assertThat(namesake.log()).contains("different --broker-name"));
      assertThat(mqadmin.run("clusterList")).doesNotContain(namesake.brokerAddress());
    }
    var settings = List.of("namesrvAddr=" + apache.nameServer(), "brokerName=" + NEW);
    try (Halfmoon copy = Halfmoon.start(settings, List.of("--advertise", apache.brokerAddress()))) {
      eventually("a warning", () -> assertThat(copy.log()).contains("different --advertise"));
      assertThat(mqadmin.run("clusterList")).doesNotContain(NEW);
    }
  }

  private void join() throws Exception {
    String nameServers = "namesrvAddr=" + apache.nameServer();
    halfmoon =
        Halfmoon.start(
            nameServers, "brokerName=" + NEW, LEVELS, FIRST_CHECK, CHECK_INTERVAL, MAX_CHECKS);
    await("registration", () -> mqadmin.attempt("clusterList").contains(halfmoon.brokerAddress()));
    String[] ends = {halfmoon.brokerAddress(), apache.brokerAddress()};
    assertThatThrownBy(() -> halfmoon.cli("migrate", "prepare", "--from", ends[0], "--to", ends[1]))
        .hasMessageContaining("give --from the Apache broker");

    mqadmin.run("updateSubGroup -b %s -g paused -s false", apache.brokerAddress());
    halfmoon.cli("group", "create", "paused");
    assertThat(migrate("prepare")).contains("Checked 4 groups and created 1 topic.");
    assertThat(migrate("prepare")).contains("created 0 topics");
    assertThat(mqadmin.run("getConsumerConfig -g paused"))
        .contains(NEW, "consumeEnable = false")
        .doesNotContain("consumeEnable = true");
    awaitWatcherOn(NEW);
    assertThat(business.takenBy(NEW)).isEmpty();
    assertThat(progress("reports")).contains("orders " + NEW + " 3 0 0");
  }

  /** The old broker is left with some of everything that has to drain. */
  private void moveProducers() throws Exception {
    mqadmin.run("updateTopicPerm -b %s -t orders -p 6", halfmoon.brokerAddress());
    awaitOrders(NEW, 50);
    business.answersChecks = false;
    awaitOrders(OLD, business.takenBy(OLD).size() + 50);

    DefaultMQProducer reminders = clients.start(new DefaultMQProducer("reminders"));
    sendToOldBroker(reminders, -1, order -> order.setDelayTimeLevel(6));
    if (Mqadmin.IS_5) {
      sendToOldBroker(reminders, -2, order -> order.getProperties().put("TIMER_DELAY_SEC", "15"));
      eventually(
          "the timer", () -> assertThat(migrate("status")).containsPattern("timers +- +- +1"));
    }
    eventually(
        "everything that remains",
        () ->
            assertThat(migrate("status").replaceAll(" +", " "))
                .contains("halves", "delays and waiting retries", "writable queues orders - 4")
                .contains("unconsumed orders reports", "dead letters - shipping", "not drained"));
    mqadmin.run("updateTopicPerm -b %s -t orders -p 4", apache.brokerAddress());
  }

  private void drain() throws Exception {
    business.answersChecks = true;
    watch("reports", reported, consumer -> {});
    assertThat(migrate("dead-letters"))
        .containsPattern("Carried over \\d+ dead letters? of shipping");
    eventually(
        "the old broker to drain",
        () -> {
          migrate("dead-letters");
          assertThat(migrate("status")).contains("has drained");
        });
    mqadmin.run("wipeWritePerm -b %s", OLD);
    assertThat(migrate("dead-letters")).contains("No dead letter is left");
    assertThat(migrate("status", "--json")).contains("\"drained\":true", "\"parked\":0");
  }

  /** Clients carry on with the routes that they have, although the name server has gone too. */
  private void audit() throws Exception {
    Set<Integer> all = business.committed.keySet();
    Set<Integer> poison = all.stream().filter(Business::isPoison).collect(Collectors.toSet());
    eventually("the dead letters", () -> assertThat(deadLetters()).isEqualTo(poison));
    assertThat(business.takenBy(OLD)).containsAnyElementsOf(poison);
    business.isRepaired = true;
    halfmoon.cli("dlq", "replay", "shipping", "--all", "--yes");

    eventually("shipping", () -> assertThat(business.shipped).isEqualTo(all));
    eventually("reports", () -> assertThat(reported).isEqualTo(all));
    eventually("screens", () -> assertThat(watched).isEqualTo(all));
    System.out.printf(
        "%d orders on Apache RocketMQ, %d on Halfmoon, %d dead letters%n",
        business.takenBy(OLD).size(), business.takenBy(NEW).size(), poison.size());
  }

  private Set<Integer> deadLetters() throws IOException {
    return Pattern.compile("\"keys\":\\[\"(\\d+)\"]")
        .matcher(halfmoon.cli("dlq", "list", "shipping", "--json"))
        .results()
        .map(key -> Integer.valueOf(key.group(1)))
        .collect(Collectors.toSet());
  }

  private void sendToOldBroker(DefaultMQProducer producer, int number, Consumer<Message> delay)
      throws Exception {
    Message order = Business.order(number);
    delay.accept(order);
    producer.send(order, new MessageQueue("orders", OLD, 0));
    business.committed.put(number, OLD);
  }

  private String migrate(String step, String... flags) throws IOException {
    String ends = "--from " + apache.brokerAddress() + " --to " + halfmoon.brokerAddress();
    return halfmoon.cli(
        String.join(" ", "migrate", step, ends, String.join(" ", flags)).split(" "));
  }

  private String progress(String group) {
    return mqadmin.attempt("consumerProgress -g %s", group);
  }

  private void awaitOrders(String broker, int count) {
    await(count + " orders on " + broker, () -> business.takenBy(broker).size() >= count);
  }

  private void awaitWatcherOn(String broker) {
    eventually(
        "the broadcast consumer to read from " + broker,
        () ->
            assertThat(mqadmin.attempt("consumerStatus -g screens -i %s", watcher))
                .contains("orders " + broker + " 0", "orders " + broker + " 1")
                .contains("orders " + broker + " 2", "orders " + broker + " 3"));
  }

  private DefaultMQPushConsumer watch(
      String group, Set<Integer> seen, Consumer<DefaultMQPushConsumer> configure) throws Exception {
    return clients.consumer(
        group,
        "orders",
        configure,
        order -> {
          seen.add(Business.number(order));
          return true;
        });
  }

  /** The two releases keep the enum in different packages. */
  private static void broadcast(DefaultMQPushConsumer consumer) {
    consumer.setMessageModel(
        Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
  }
}

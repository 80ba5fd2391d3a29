package halfmoon.sale;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;

import halfmoon.sale.Ledger.Outcome;
import halfmoon.support.Halfmoon;
import java.io.IOException;
import java.sql.SQLException;
import java.util.HashSet;
import java.util.List;
import java.util.Queue;
import java.util.Set;
import java.util.UUID;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.MessageExt;

/** One flash sale on a broker of its own: the steps that tests take, and what they assert. */
final class Sale implements AutoCloseable {
  /** Something that happens on a buyer's thread just before the order, while others are buying. */
  interface Interruption {
    void before(int buyer) throws IOException;
  }

  private static final List<Integer> SEVENTEEN_DELIVERIES =
      IntStream.rangeClosed(0, 16).boxed().toList();

  final Halfmoon broker = Timers.startBroker();

  private final int stock;
  private final Ledger ledger;
  private final UnluckyCheckout checkout;
  private final UnluckyWarehouse warehouse;
  private final Sightings checks;
  private final Sightings deliveries;
  private final ExecutorService crowd = Executors.newFixedThreadPool(16);
  private final Queue<Order> placed = new ConcurrentLinkedQueue<>();
  private final AtomicInteger turnedAway = new AtomicInteger();

  Sale(int stock) throws IOException, SQLException, MQClientException {
    this.stock = stock;
    String database = "jdbc:h2:mem:" + UUID.randomUUID() + ";DB_CLOSE_DELAY=-1;LOCK_TIMEOUT=60000";
    ledger = Ledger.create(database, stock);
    checkout =
        new UnluckyCheckout(
            Timers.connect(broker, new TransactionMQProducer(Checkout.GROUP)), ledger);
    warehouse =
        new UnluckyWarehouse(
            Timers.connect(broker, new DefaultMQPushConsumer(Warehouse.GROUP)), ledger);
    checks = checkout.checks;
    deliveries = warehouse.deliveries;
    warehouse.open();
    checkout.open();
  }

  void serveBuyers(int from, int to) throws Exception {
    serveBuyers(from, to, buyer -> {});
  }

  /** Returns when each of these buyers has placed an order, however many attempts that took. */
  void serveBuyers(int from, int to, Interruption interruption) throws Exception {
    List<Callable<Void>> visits =
        IntStream.range(from, to)
            .<Callable<Void>>mapToObj(
                buyer ->
                    () -> {
                      interruption.before(buyer);
                      await(
                          "buyer " + buyer + " to place an order",
                          () -> tryToPlace(Order.by(buyer)));
                      return null;
                    })
            .toList();
    for (Future<Void> visit : crowd.invokeAll(visits)) {
      visit.get();
    }
  }

  /**
   * Keeps the unshippable order in the warehouse's hands, part way through its retries. If a crash
   * took the reply to its failure report, the client would send a copy of its own as well, and no
   * broker could tell that the two are one. The orders that ship late do run that risk.
   */
  void holdTheUnshippableOrder() {
    warehouse.hold(true);
  }

  void releaseTheUnshippableOrder() {
    warehouse.hold(false);
  }

  /** Waits until the counts are so high that a broker which forgot them would overshoot. */
  void awaitChecksAndRetriesUnderWay() {
    await(
        "retries of the unshippable order",
        () -> deliveries.count(unshippable()) >= UnluckyWarehouse.HELD_DELIVERY);
    awaitChecksOfUnansweredOrders(3);
  }

  /** Waits until the broker has done all that it will do by itself. */
  void awaitTheEnd(int fewestChecks) {
    awaitChecksOfUnansweredOrders(fewestChecks);
    eventually(
        "every sale but one to be shipped",
        () -> assertThat(unshipped()).containsExactly(unshippable()));
    DeadLetter.awaitFirst(broker);
    Sightings.awaitSilence(checks, deliveries);
  }

  void awaitBuyerTurnedAway() {
    int before = turnedAway.get();
    await("a buyer to find the broker down", () -> turnedAway.get() > before);
  }

  void assertSoldOut() throws SQLException {
    assertThat(ledger.orders(Outcome.SOLD)).hasSize(stock);
    assertThat(ledger.orders(Outcome.SOLD_OUT)).isNotEmpty();
  }

  /** Lost verdicts were asked for, answers were heeded, and unanswered orders were given up on. */
  void assertChecks(int fewestChecks) throws SQLException {
    assertThat(placed(Luck.NEVER_ANSWERS))
        .isNotEmpty()
        .allSatisfy(order -> assertThat(checks.count(order)).isBetween(fewestChecks, 15));
    assertThat(checks.orders())
        .containsAll(placed(Luck.LOSES_VERDICT))
        .filteredOn(order -> !Luck.NEVER_ANSWERS.befalls(order))
        .allSatisfy(order -> assertThat(checks.count(order)).isLessThan(fewestChecks));

    // A stalled machine may get a few orders checked needlessly, but not most of them.
    for (Outcome outcome : List.of(Outcome.SOLD, Outcome.SOLD_OUT)) {
      List<Order> orders = ledger.orders(outcome);
      assertThat(orders).as("%s orders", outcome).anyMatch(Luck.LOSES_VERDICT::befalls);
      assertThat(orders.stream().filter(order -> checks.count(order) > 0).count())
          .as("%s orders that were checked", outcome)
          .isLessThan(orders.size() / 2);
    }
  }

  /** With the broker up throughout, nothing is delivered more often than it must be. */
  void assertExactDeliveries() throws SQLException {
    for (Order order : ledger.orders(Outcome.SOLD)) {
      List<Integer> expected =
          switch (Luck.of(order)) {
            case UNSHIPPABLE -> SEVENTEEN_DELIVERIES;
            case SHIPS_LATE -> List.of(0, 1, 2, 3);
            default -> List.of(0);
          };
      assertThat(deliveries.retries(order)).as("deliveries of %s", order).isEqualTo(expected);
    }
  }

  /** Across a crash other orders may be delivered again, so only this count is exact. */
  void assertRetriesCarriedOn() {
    assertThat(deliveries.retries(unshippable())).isEqualTo(SEVENTEEN_DELIVERIES);
  }

  /** Finds the one dead letter with the command line, repairs the warehouse, and replays it. */
  void replayTheDeadLetter() throws IOException {
    Order order = unshippable();
    List<DeadLetter> letters = DeadLetter.list(broker);
    assertThat(letters).map(DeadLetter::label).hasSize(1).isEqualTo(deliveries.labels(order));
    assertThat(letters.get(0).deliveries()).isEqualTo(17);
    int failedDeliveries = deliveries.count(order);

    warehouse.repair();
    broker.cli("dlq", "replay", Warehouse.GROUP, letters.get(0).id(), "--yes");
    eventually("the last order to be shipped", () -> assertThat(unshipped()).isEmpty());
    assertThat(DeadLetter.list(broker)).isEmpty();

    assertThat(broker.cli("dlq", "replay", Warehouse.GROUP, "--all", "--yes")).isNotBlank();
    Sightings.awaitSilence(checks, deliveries);
    assertThat(deliveries.retries(order).stream().skip(failedDeliveries))
        .as("one more delivery, with a fresh budget")
        .containsExactly(0);
  }

  /** The promise itself: the topic holds each committed sale exactly once, and nothing else. */
  void audit() throws Exception {
    List<Order> sold = ledger.orders(Outcome.SOLD);
    List<MessageExt> topic = Audit.read(broker, Order.TOPIC);

    assertThat(topic).map(Order::from).containsExactlyInAnyOrderElementsOf(sold);
    assertThat(deliveries.orders()).containsExactlyInAnyOrderElementsOf(sold);
    assertThat(ledger.shipments()).containsExactlyInAnyOrderElementsOf(sold);
    for (MessageExt message : topic) {
      Order order = Order.from(message);
      Label label = new Label(message.getMsgId(), Order.TOPIC, Order.TAG, order.id());
      assertThat(Label.of(message)).isEqualTo(label);
      assertThat(deliveries.labels(order)).containsExactly(label);
    }
  }

  @Override
  public void close() {
    crowd.shutdownNow();
    checkout.close();
    warehouse.close();
    broker.close();
  }

  private boolean tryToPlace(Order order) {
    try {
      checkout.place(order);
      placed.add(order);
      return true;
    } catch (MQClientException e) {
      turnedAway.incrementAndGet();
      return false;
    }
  }

  private void awaitChecksOfUnansweredOrders(int fewest) {
    eventually(
        fewest + " checks of each unanswered order",
        () ->
            assertThat(placed(Luck.NEVER_ANSWERS))
                .map(checks::count)
                .allMatch(count -> count >= fewest));
  }

  private List<Order> placed(Luck luck) {
    return placed.stream().filter(luck::befalls).toList();
  }

  private Order unshippable() {
    return placed(Luck.UNSHIPPABLE).get(0);
  }

  private Set<Order> unshipped() throws SQLException {
    Set<Order> orders = new HashSet<>(ledger.orders(Outcome.SOLD));
    ledger.shipments().forEach(orders::remove);
    return orders;
  }
}

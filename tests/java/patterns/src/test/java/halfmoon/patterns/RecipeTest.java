package halfmoon.patterns;

import static halfmoon.support.Await.await;
import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import halfmoon.support.DatabaseServer;
import halfmoon.support.Halfmoon;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Path;
import java.sql.Connection;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicInteger;
import javax.sql.DataSource;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Nested;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestInstance;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;
import org.mariadb.jdbc.MariaDbDataSource;
import org.postgresql.ds.PGSimpleDataSource;
import org.sqlite.SQLiteDataSource;

/** The recipe on each database, with the stock client and a real broker. */
@Timeout(600)
class RecipeTest {
  @Nested
  class OnPostgres extends Scenarios {
    @Override
    DataSource open(Path folder) throws Exception {
      server = DatabaseServer.start("postgres");
      PGSimpleDataSource source = new PGSimpleDataSource();
      source.setUrl(server.jdbcUrl());
      return source;
    }

    @Test
    void anErrorThatTheWorkSwallowsSendsNothing() throws Exception {
      Records.Work careless =
          transaction -> {
            deposit(transaction);
            assertThrows(SQLException.class, () -> run(transaction, "SELECT 1 / 0"));
          };
      assertThrows(SQLException.class, () -> producer(database).send(order("lost"), careless));
      assertSettledAs(0);
    }
  }

  @Nested
  class OnMariaDb extends Scenarios {
    @Override
    DataSource open(Path folder) throws Exception {
      server = DatabaseServer.start("mariadb");
      return new MariaDbDataSource(server.jdbcUrl());
    }
  }

  @Nested
  class OnSqlite extends Scenarios {
    @Override
    DataSource open(Path folder) {
      SQLiteDataSource source = new SQLiteDataSource();
      source.setUrl("jdbc:sqlite:" + folder.resolve("shop.db") + "?busy_timeout=120000");
      return source;
    }
  }

  /** The Rust client's tests hold it to the same value, so the two can share a group. */
  @Test
  void aRecordHasTheSameIdInJavaAndRust() {
    MessageExt message = new MessageExt();
    message.setTopic("orders");
    message.setMsgId("ID-17");
    message.setTags("paid");
    message.setKeys(List.of("a", "b"));
    message.setBody("né".getBytes(UTF_8));
    assertEquals("228877abfd04b325870ae80cb5aa1ac4", new Inbox(null, "billing").recordOf(message));
  }

  @Test
  void aMessageWithoutAnIdHasTheSameRecordInItsRetry() {
    MessageExt message = new MessageExt();
    message.setBody("paid".getBytes(UTF_8));
    message.setMsgId("first position");
    Inbox inbox = new Inbox(null, "billing");
    String first = inbox.recordOf(message);

    message.setMsgId("later position");
    assertNotEquals(first, inbox.recordOf(message));
    MessageAccessor.setOriginMessageId(message, "first position");
    assertEquals(first, inbox.recordOf(message));
  }

  @TestInstance(TestInstance.Lifecycle.PER_CLASS)
  abstract static class Scenarios {
    private final List<Runnable> shutdowns = new CopyOnWriteArrayList<>();
    DatabaseServer server;
    DataSource database;
    private Halfmoon broker;

    abstract DataSource open(Path folder) throws Exception;

    @BeforeAll
    void createTables(@TempDir Path folder) throws Exception {
      database = open(folder);
      try (Connection connection = database.getConnection()) {
        run(connection, Records.TABLE);
        run(connection, "CREATE TABLE account (balance BIGINT)");
        run(connection, "INSERT INTO account VALUES (0)");
      }
    }

    @BeforeEach
    void startBroker() throws Exception {
      broker =
          Halfmoon.start(
              "transactionTimeOut=300",
              "transactionCheckInterval=300",
              "transactionCheckMax=10000",
              "messageDelayLevel=1s");
      broker.cli("topic", "create", "orders");
      try (Connection connection = database.getConnection()) {
        run(connection, "UPDATE account SET balance = 0");
      }
    }

    @AfterEach
    void stopBroker() {
      shutdowns.forEach(Runnable::run);
      shutdowns.clear();
      broker.close();
    }

    @AfterAll
    void stopDatabase() {
      if (server != null) {
        server.close();
      }
    }

    @Test
    void aMessageIsSentIfAndOnlyIfItsTransactionCommits() throws Exception {
      DatabaseProducer producer = producer(database);
      producer.send(order("kept"), RecipeTest::deposit);
      SQLException soldOut = new SQLException("sold out");
      Records.Work refusal =
          transaction -> {
            deposit(transaction);
            throw soldOut;
          };
      var failure = assertThrows(SQLException.class, () -> producer.send(order("no"), refusal));
      assertEquals(soldOut, failure.getCause());
      assertSettledAs(1);
    }

    @Test
    void aCheckWaitsForARunningTransaction() throws Exception {
      AtomicInteger connections = new AtomicInteger();
      producer(Hooked.onConnect(database, connections::incrementAndGet))
          .send(
              order("slow"),
              transaction -> {
                deposit(transaction);
                await("a check", () -> connections.get() > 1);
                long end = System.nanoTime() + 700_000_000;
                await("the time for a wrong answer", () -> System.nanoTime() > end);
                assertTrue(hasUnsettled(), "the check did not wait");
              });
      assertSettledAs(1);
    }

    @Test
    void aCheckThatComesFirstBarsTheTransaction() throws Exception {
      Thread sender = Thread.currentThread();
      Runnable stall =
          () -> {
            if (Thread.currentThread() == sender) {
              await("the check's verdict", () -> !hasUnsettled());
            }
          };
      DatabaseProducer producer = producer(Hooked.onConnect(database, stall));
      assertThrows(SQLException.class, () -> producer.send(order("late"), RecipeTest::deposit));
      assertSettledAs(0);
    }

    @Test
    void aCommitWhoseAnswerIsLostIsFoundOut() throws Exception {
      producer(Hooked.losingAnswersToCommits(database)).send(order("sold"), RecipeTest::deposit);
      assertSettledAs(1);
    }

    @Test
    void aVerdictThatDiesWithTheBrokerIsRecovered() throws Exception {
      producer(database)
          .send(
              order("sold"),
              transaction -> {
                deposit(transaction);
                broker.kill();
              });
      broker.restart();
      producer(database).send(order("next"), RecipeTest::deposit);
      assertSettledAs(2);
    }

    @Test
    void redeliveriesTakeEffectOnceAndAReusedIdHidesNothing() throws Exception {
      TransactionMQProducer plain = broker.connect(new TransactionMQProducer("plain"));
      shutdowns.add(plain::shutdown);
      plain.start();
      Message reused = order("first");
      String id = plain.send(reused).getMsgId();
      assertEquals(id, plain.send(reused).getMsgId());
      reused.setBody("second".getBytes(UTF_8));
      assertEquals(id, plain.send(reused).getMsgId());
      Message twice = order("two sales with one message object");
      DatabaseProducer producer = producer(database);
      producer.send(twice, transaction -> {});
      producer.send(twice, transaction -> {});

      Inbox inbox = new Inbox(new Records(database), "billing");
      AtomicInteger finished = new AtomicInteger();
      DefaultMQPushConsumer consumer = broker.connect(new DefaultMQPushConsumer("billing"));
      consumer.subscribe("orders", "*");
      MessageListenerConcurrently commitAndFailOnce =
          (messages, context) -> {
            try {
              inbox.once(messages.get(0), RecipeTest::deposit);
            } catch (SQLException failure) {
              return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            if (messages.get(0).getReconsumeTimes() == 0) {
              return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            finished.incrementAndGet();
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
          };
      consumer.registerMessageListener(commitAndFailOnce);
      shutdowns.add(consumer::shutdown);
      consumer.start();

      await("every redelivery", () -> finished.get() >= 5);
      assertEquals(4, balance());
    }

    @Test
    void aRivalWaitsAndThenFindsTheMessageDone() throws Exception {
      Records records = new Records(database);
      CompletableFuture<Boolean> rival = new CompletableFuture<>();
      Runnable race =
          () -> {
            try {
              rival.complete(records.once("race", RecipeTest::deposit));
            } catch (SQLException failure) {
              rival.completeExceptionally(failure);
            }
          };
      records.once(
          "race",
          transaction -> {
            deposit(transaction);
            new Thread(race).start();
            long end = System.nanoTime() + 300_000_000;
            await("the rival to begin", () -> System.nanoTime() > end);
          });
      assertFalse(rival.get());
      assertEquals(1, balance());
    }

    DatabaseProducer producer(DataSource source) throws Exception {
      TransactionMQProducer producer = broker.connect(new TransactionMQProducer("shop"));
      DatabaseProducer bound = new DatabaseProducer(producer, new Records(source));
      producer.setSendMsgTimeout(60_000);
      shutdowns.add(producer::shutdown);
      producer.start();
      return bound;
    }

    /** The topic has as many messages as the account has deposits. */
    void assertSettledAs(int sales) throws Exception {
      await("every verdict", () -> !hasUnsettled());
      assertEquals(sales, balance());
      TransactionMQProducer reader = broker.connect(new TransactionMQProducer("reader"));
      shutdowns.add(reader::shutdown);
      reader.start();
      assertEquals(sales, messagesIn(reader));
    }

    @SuppressWarnings("deprecation") // Its successor is in the admin tools, not in the client.
    private static long messagesIn(TransactionMQProducer reader) throws Exception {
      long messages = 0;
      for (var queue : reader.fetchPublishMessageQueues("orders")) {
        messages += reader.maxOffset(queue);
      }
      return messages;
    }

    private boolean hasUnsettled() {
      try {
        return broker.cli("txn", "list", "--json").contains("offset_id");
      } catch (IOException failure) {
        throw new UncheckedIOException(failure);
      }
    }

    private long balance() throws SQLException {
      try (Connection connection = database.getConnection();
          Statement statement = connection.createStatement();
          ResultSet rows = statement.executeQuery("SELECT balance FROM account")) {
        rows.next();
        return rows.getLong(1);
      }
    }
  }

  private static Message order(String body) {
    return new Message("orders", "paid", "order-17", body.getBytes(UTF_8));
  }

  private static void deposit(Connection transaction) throws SQLException {
    run(transaction, "UPDATE account SET balance = balance + 1");
  }

  private static void run(Connection connection, String sql) throws SQLException {
    try (Statement statement = connection.createStatement()) {
      statement.execute(sql);
    }
  }
}

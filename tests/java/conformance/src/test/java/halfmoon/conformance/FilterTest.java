package halfmoon.conformance;

import static halfmoon.support.Await.await;
import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;
import static org.assertj.core.api.Assertions.catchThrowable;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.concurrent.Callable;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.assertj.core.api.SoftAssertions;
import org.junit.jupiter.api.Test;

/** Tag and SQL92 filters. */
class FilterTest extends Scenario {
  private static final int CHECK_CLIENT_CONFIG = 46;
  private static final Path TABLE =
      Path.of(System.getProperty("halfmoon.root"), "protocol/tests/sql_filters.txt");

  @Test
  void tagsSelectMessagesAndTheOffsetPassesTheRest() throws Exception {
    for (String tag : List.of("paid", "created", "shipped", "Paid")) {
      producer.send(message(tag, "TAGS", tag));
    }
    send("untagged");
    consume(member("paid || shipped")).expect("paid", "shipped");
    awaitOffset(queue(0), 5);
  }

  @Test
  void aSqlFilterSelectsMessagesAndTheirRetries() throws Exception {
    Inbox inbox = new Inbox();
    DefaultMQPushConsumer consumer = sqlMember("amount BETWEEN 10 AND 99");
    consumer.registerMessageListener(inbox.succeedingIf(m -> m.getReconsumeTimes() == 1));
    start(consumer);
    for (String amount : List.of("9", "many", "100", "10")) {
      producer.send(message(amount, "amount", amount));
    }
    inbox.expect("10", "10");
  }

  @Test
  void aConsumerWithBadSqlDoesNotStart() {
    assertThat(refusalOf(() -> consume(sqlMember("amount >"))))
        .isEqualTo(SUBSCRIPTION_PARSE_FAILED);
  }

  @Test
  void theTableOfSqlOutcomesHolds() throws Exception {
    List<String> lines =
        Files.readAllLines(TABLE).stream().filter(line -> line.matches("[^#].*")).toList();
    Message message = message("subject");
    for (String pair : lines.get(0).split(" ")) {
      MessageAccessor.putProperty(message, pair.split("=")[0], pair.split("=")[1]);
    }
    Pulls pulls = store(message);

    SoftAssertions rows = new SoftAssertions();
    for (String line : lines.subList(1, lines.size())) {
      String[] row = line.split(" +", 2);
      rows.assertThat(outcome(pulls, row[1])).as(row[1]).isEqualTo(row[0]);
    }
    rows.assertAll();
  }

  @Test
  void differsAtTheEdgesOfTheSqlGrammar() throws Exception {
    Pulls pulls = store(message("subject", "n", 5));

    assertThat(outcome(pulls, nested(64))).isEqualTo("true");
    assertThat(outcome(pulls, nested(65))).isEqualTo(differing("refused", "true"));
    assertThat(outcome(pulls, "n = 5 ADN n = 6")).isEqualTo(differing("refused", "true"));
    assertThat(outcome(pulls, "n > 0.0")).isEqualTo(differing("true", "refused"));
  }

  @Test
  void differsInRefusingAPullWithBadSql() throws Exception {
    Pulls pulls = store(message("subject", "n", 5));
    Callable<Boolean> pull = () -> pulls.selects(queue(0), "n != 5");
    if (ON_HALFMOON) {
      assertThat(refusalOf(pull)).isEqualTo(SUBSCRIPTION_PARSE_FAILED);
    } else {
      assertThat(pull.call()).as("Apache selects everything").isTrue();
    }
  }

  @Test
  @OnDefaultSettings
  void differsInAllowingSqlByDefault() throws Exception {
    producer.send(message("wanted", "n", 5));
    if (ON_HALFMOON) {
      consume(sqlMember("n = 5")).expect("wanted");
    } else {
      assertThatThrownBy(() -> consume(sqlMember("n = 5"))).hasMessageContaining("not support");
    }
  }

  @Test
  void differsInKeepingWhatMixedSubscriptionsPassOver() throws Exception {
    useTwoQueues();
    Inbox deadLetters = deadLetters();
    Inbox paid = consumeOneQueue(0, "paid");
    Inbox shipped = consumeOneQueue(1, "shipped");
    for (int queueId : new int[] {0, 1}) {
      for (String tag : List.of("paid", "shipped", "unwanted")) {
        producer.send(message(tag + " in " + queueId, "TAGS", tag), queue(queueId));
      }
    }
    awaitOffset(queue(0), 3);
    awaitOffset(queue(1), 3);

    if (ON_HALFMOON) {
      paid.expect("paid in 0");
      shipped.expect("shipped in 1");
      assertThat(deadLetters.settled(2)).containsExactlyInAnyOrder("shipped in 0", "paid in 1");
    } else {
      deadLetters.expect();
      assertThat(paid.bodies()).isSubsetOf("paid in 0");
      assertThat(shipped.bodies()).isSubsetOf("shipped in 1");
    }
  }

  private Inbox consumeOneQueue(int queueId, String tags) throws MQClientException {
    DefaultMQPushConsumer consumer = member(tags);
    consumer.setAllocateMessageQueueStrategy(claiming(id -> id == queueId));
    return consume(consumer);
  }

  private DefaultMQPushConsumer sqlMember(String sql) throws MQClientException {
    DefaultMQPushConsumer consumer = newConsumer(group);
    consumer.subscribe(topic, MessageSelector.bySql(sql));
    return consumer;
  }

  private Pulls store(Message message) throws Exception {
    producer.send(message);
    Pulls pulls = new Pulls(this);
    // The client sends no SQL until a heartbeat has told it the broker's version.
    await("a heartbeat", () -> catchThrowable(() -> pulls.selects(queue(0), "TRUE")) == null);
    await("the message", () -> pulls.selects(queue(0), "TRUE"));
    return pulls;
  }

  /** Tells the table's outcomes apart by which forms of the filter select the message. */
  private String outcome(Pulls pulls, String sql) throws Exception {
    String check =
        """
        {"clientId":"c","group":"%s","subscriptionData":
          {"topic":"%s","expressionType":"SQL92","subString":"%s"}}"""
            .formatted(group, topic, sql.replace("\"", "\\\""));
    int verdict = request(CHECK_CLIENT_CONFIG, check);
    if (verdict != 0) {
      assertThat(verdict).isEqualTo(SUBSCRIPTION_PARSE_FAILED);
      return "refused";
    }
    if (pulls.selects(queue(0), sql)) {
      return "true";
    }
    if (pulls.selects(queue(0), "NOT (" + sql + ")")) {
      return "false";
    }
    return pulls.selects(queue(0), "(" + sql + ") OR TRUE") ? "unknown" : "fails";
  }

  private static String nested(int depth) {
    return "(".repeat(depth) + "n = 5" + ")".repeat(depth);
  }
}

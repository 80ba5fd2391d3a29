package halfmoon.tools;

import static org.assertj.core.api.Assertions.assertThat;

import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/**
 * The calls that rocketmq-dashboard and rocketmq-exporter make, after a known amount of traffic.
 */
class MonitoringTest extends OnHalfmoon {
  private static final String DEAD_LETTERS = "%DLQ%shipping";
  private static final String DECIMAL = "\\d+(\\.\\d+)?";

  private final long startedAt = System.currentTimeMillis();
  private String member;
  private String poisonId;

  /**
   * Five messages of 14 bytes: a batch of two, a poison, a delay and a half that is rolled back.
   */
  @BeforeEach
  void traffic() throws Exception {
    shop.send(List.of(order("sale-1"), order("sale-2")), queue(0));
    poisonId = send("poison", 0).getMsgId();
    var delayed = order("sale-3");
    delayed.setDelayTimeLevel(4);
    shop.send(delayed);
    var rollback = LocalTransactionState.ROLLBACK_MESSAGE;
    clients
        .transactional("checkout", key -> rollback, key -> rollback)
        .sendMessageInTransaction(order("sale-4"), null);
    member = shipping().buildMQClientId();
    awaitShippingAt(0, 3);
  }

  @Test
  void countersAreExact() throws Exception {
    assertThat(count("TOPIC_PUT_NUMS", "orders")).isEqualTo(5);
    assertThat(count("TOPIC_PUT_SIZE", "orders")).isEqualTo(5 * 14);
    assertThat(count("TOPIC_PUT_NUMS", "RMQ_SYS_TRANS_HALF_TOPIC")).isEqualTo(1);
    assertThat(count("TOPIC_PUT_NUMS", "SCHEDULE_TOPIC_XXXX")).isEqualTo(1);
    assertThat(count("GROUP_GET_NUMS", "orders@shipping")).isEqualTo(3);
    assertThat(count("GROUP_GET_SIZE", "orders@shipping")).isEqualTo(3 * 14);
    assertThat(count("GROUP_GET_NUMS", "orders@billing")).isEqualTo(0);
    assertThat(count("SNDBCK_PUT_NUMS", "orders@shipping")).isEqualTo(1);
    assertThat(count("BROKER_PUT_NUMS", "DefaultCluster")).isEqualTo(5);
    assertThat(count("BROKER_GET_NUMS", "DefaultCluster")).isEqualTo(3);
  }

  @Test
  void everyFigureThatTheExporterParsesHasItsForm() throws Exception {
    Map<String, String> figures = admin.fetchBrokerRuntimeStats(address).getTable();
    String integers =
        "bootTimestamp brokerVersion commitLogMinOffset commitLogMaxOffset dispatchMaxBuffer"
            + " dispatchBehindBytes earliestMessageTimeStamp startAcceptSendRequestTimeStamp"
            + " pageCacheLockTimeMills getMessageEntireTimeMax putMessageEntireTimeMax"
            + " putMessageTimesTotal putMessageSizeTotal remainTransientStoreBufferNumbs";
    expect(figures, "", integers, "\\d+");
    for (String total : List.of("msgPutTotal", "msgGetTotal")) {
      expect(figures, total, "YesterdayMorning TodayMorning TodayNow", "\\d+");
    }
    for (String pool : List.of("send", "pull", "query")) {
      expect(figures, pool + "ThreadPoolQueue", "Size Capacity HeadWaitTimeMills", "0");
    }
    expect(figures, "", "commitLogDiskRatio consumeQueueDiskRatio", "0\\.\\d+");
    String rates = "putTps getFoundTps getMissTps getTotalTps getTransferedTps getTransferredTps";
    expect(figures, "", rates, String.join(" ", DECIMAL, DECIMAL, DECIMAL));
    String capacity = "Total : %s GiB, Free : %s GiB\\.".formatted(DECIMAL, DECIMAL);
    expect(figures, "", "commitLogDirCapacity", capacity);
    assertThat(figures)
        .containsEntry("remainHowManyDataToFlush", "0 B")
        .containsEntry("putMessageDistributeTime", "null")
        .containsEntry("putMessageAverageSize", "14")
        .containsEntry("msgPutTotalTodayNow", "5")
        .containsEntry("msgGetTotalTodayNow", "3");
    assertThat(Double.parseDouble(figures.get("putTps").split(" ")[2])).isPositive();
    assertThat(Long.parseLong(figures.get("earliestMessageTimeStamp")))
        .isBetween(startedAt, System.currentTimeMillis());
    long records =
        Long.parseLong(figures.get("commitLogMaxOffset"))
            - Long.parseLong(figures.get("commitLogMinOffset"));
    assertThat(records).as("five messages and a dead letter").isEqualTo(6);
  }

  @Test
  void topicAndGroupPagesAreFilled() throws Exception {
    assertThat(admin.fetchAllTopicList().getTopicList()).contains("orders", DEAD_LETTERS);
    assertThat(admin.fetchTopicsByCLuster("DefaultCluster").getTopicList()).contains("orders");
    assertThat(admin.getUserTopicConfig(address, false, 30_000).getTopicConfigTable())
        .containsOnlyKeys("orders");
    assertThat(admin.examineTopicConfig(address, "orders").getReadQueueNums()).isEqualTo(2);
    assertThat(admin.queryTopicConsumeByWho("orders").getGroupList()).containsExactly("shipping");
    assertThat(admin.getAllSubscriptionGroup(address, 30_000).getSubscriptionGroupTable())
        .containsOnlyKeys("shipping");

    var progress = admin.examineConsumeStats("shipping", "orders").getOffsetTable();
    assertThat(progress).containsOnlyKeys(queue(0), queue(1));
    var newest = admin.examineTopicStats("orders").getOffsetTable().get(queue(0));
    assertThat(progress.get(queue(0)).getLastTimestamp())
        .isGreaterThanOrEqualTo(startedAt)
        .isEqualTo(newest.getLastUpdateTimestamp());
    assertThat(admin.examineConsumeStats("shipping", "%RETRY%shipping").getOffsetTable())
        .hasSize(1);
    assertThat(admin.getConsumerRunningInfo("shipping", member, false).getStatusTable())
        .containsKey("orders");
  }

  @Test
  void aDeadLetterCanBeFoundAndResent() throws Exception {
    MessageExt letter = admin.viewMessage(DEAD_LETTERS, poisonId);
    assertThat(mqadmin.run("printMsg -t %s -b 0", DEAD_LETTERS)).contains("body of poison");
    String topic = letter.getProperty("RETRY_TOPIC");
    String original = letter.getProperty("ORIGIN_MESSAGE_ID");
    var result = admin.consumeMessageDirectly("shipping", member, topic, original);
    assertThat(result.getConsumeResult().name()).isEqualTo("CR_LATER");
    assertThat(shipped).containsExactlyInAnyOrder("sale-1", "sale-2", "poison", "poison");
  }

  private long count(String name, String key) throws Exception {
    var counter = admin.viewBrokerStatsData(address, name, key);
    long sum = counter.getStatsDay().getSum();
    assertThat(counter.getStatsHour().getSum()).isEqualTo(sum);
    assertThat(counter.getStatsHour().getTps() > 0).isEqualTo(sum > 0);
    assertThat(counter.getStatsMinute().getSum()).isLessThanOrEqualTo(sum);
    return sum;
  }

  private static void expect(Map<String, String> figures, String start, String ends, String form) {
    for (String end : ends.split(" ")) {
      assertThat(figures.get(start + end)).as(start + end).matches(form);
    }
  }
}

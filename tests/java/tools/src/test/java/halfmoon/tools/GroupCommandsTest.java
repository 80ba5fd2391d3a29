package halfmoon.tools;

import static halfmoon.support.Await.await;
import static halfmoon.support.Await.eventually;
import static org.assertj.core.api.Assertions.assertThat;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;

class GroupCommandsTest extends OnHalfmoon {
  @Test
  void setsALimitThatSixteenTakesAwayAgain() throws Exception {
    mqadmin.run("updateSubGroup -c DefaultCluster -g billing -r 3 -s false");
    assertThat(mqadmin.run("getConsumerConfig -g billing"))
        .contains("retryMaxTimes = 3", "consumeEnable = false");
    assertThat(halfmoon.cli("group", "show", "billing", "--json")).contains("\"max_retries\":3");

    mqadmin.run("updateSubGroup -b %s -g billing", address);
    assertThat(halfmoon.cli("group", "show", "billing", "--json"))
        .contains("\"max_retries\":null", "\"retry_delays_ms\":null");
  }

  @Test
  @EnabledIfSystemProperty(named = "rocketmq.version", matches = "5.*")
  void setsALadderThatSurvivesBeingReadAndWrittenBack() throws Exception {
    mqadmin.run(
        "updateSubGroup -c DefaultCluster -g billing -p %s",
        "{\"type\":\"EXPONENTIAL\",\"exponentialRetryPolicy\":{\"initial\":500,\"max\":1500}}");
    var settings = admin.examineSubscriptionGroupConfig(address, "billing");
    admin.createAndUpdateSubscriptionGroupConfig(address, settings);
    assertThat(halfmoon.cli("group", "show", "billing", "--json"))
        .contains("\"retry_delays_ms\":[500,1000,1500]");
  }

  @Test
  void showsProgress() throws Exception {
    for (String key : new String[] {"first", "second", "third"}) {
      send(key, 0);
    }
    admin.updateConsumeOffset(address, "billing", queue(0), 1);

    assertThat(mqadmin.run("consumerProgress -g billing"))
        .contains("orders broker-a 0 3 1 2 ", "Diff Total: 2");
    assertThat(mqadmin.run("consumerProgress")).containsPattern("billing 0 OFFLINE +0 2");
    assertThat(mqadmin.run("brokerConsumeStats -b %s", address))
        .contains("orders billing broker-a 0 3 1 2 20", "Diff Total: 2");
    mqadmin.run("cloneGroupOffset -s billing -d auditing -t orders");
    eventually("the clone", () -> assertThat(offset("auditing", 0)).isEqualTo(1));
  }

  @Test
  void showsWhoIsConnected() throws Exception {
    String member = shipping().buildMQClientId();
    send("first", 0);
    awaitShippingAt(0, 1);

    assertThat(mqadmin.run("consumerConnection -g shipping"))
        .contains(member, "127.0.0.1:", "JAVA V", "orders", "paid", "CONSUME_PASSIVELY");
    assertThat(mqadmin.run("consumerStatus -g shipping -i %s -s", member))
        .contains("#Consumer MQ Detail#", "orders broker-a 0", "#Consumer jstack#");
    assertThat(mqadmin.fail("consumerStatus -g shipping -i nobody")).contains("not online");
    assertThat(mqadmin.fail("consumerConnection -g billing")).contains("CODE: 206");

    String producer = shop.buildMQClientId();
    await("a heartbeat", () -> mqadmin.attempt("producer -b %s", address).contains(producer));
    assertThat(mqadmin.run("producerConnection -g shop -t orders")).contains(producer, "JAVA V");
  }

  @Test
  void resetsARunningGroup() throws Exception {
    send("first", 0);
    shipping();
    awaitShippingAt(0, 1);
    assertThat(mqadmin.run("resetOffsetByTime -g shipping -t orders -s 1"))
        .contains("broker-a 0 0");
    eventually("a second delivery", () -> assertThat(shipped).containsExactly("first", "first"));
  }

  @Test
  void movesAStoppedGroupForwardsOnlyWithForce() throws Exception {
    send("first", 0);
    send("second", 0);
    admin.updateConsumeOffset(address, "billing", queue(0), 0);
    mqadmin.run("resetOffsetByTime -g billing -t orders -s now -f false");
    assertThat(offset("billing", 0)).isEqualTo(0);
    assertThat(mqadmin.run("skipAccumulatedMessage -g billing -t orders")).contains("broker-a 0 2");
    assertThat(offset("billing", 0)).isEqualTo(2);
  }

  @Test
  @EnabledIfSystemProperty(named = "rocketmq.version", matches = "5.*")
  void resetsOneQueue() throws Exception {
    send("first", 0);
    send("second", 1);
    mqadmin.run("resetOffsetByTime -g billing -t orders -s 1 -b %s -q 1 -o 1", address);
    assertThat(new long[] {offset("billing", 0), offset("billing", 1)}).containsExactly(0, 1);
  }

  @Test
  void deletesAGroupOnlyOnceNothingIsOwed() throws Exception {
    send("first", 0);
    admin.updateConsumeOffset(address, "billing", queue(0), 0);
    assertThat(mqadmin.fail("deleteSubGroup -c DefaultCluster -g billing"))
        .contains("1 unconsumed message", "halfmoon group delete billing --force");

    mqadmin.run("skipAccumulatedMessage -g billing -t orders");
    mqadmin.run("deleteSubGroup -c DefaultCluster -g billing");
    assertThat(mqadmin.run("topicList")).doesNotContain("billing");
  }
}

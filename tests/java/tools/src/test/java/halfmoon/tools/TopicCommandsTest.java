package halfmoon.tools;

import static org.assertj.core.api.Assertions.assertThat;

import java.nio.file.Files;
import java.nio.file.Path;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;
import org.junit.jupiter.api.io.TempDir;

class TopicCommandsTest extends OnHalfmoon {
  @Test
  void showsATopic() throws Exception {
    send("first", 1);
    send("second", 1);
    admin.updateConsumeOffset(address, "billing", queue(1), 1);

    assertThat(mqadmin.run("topicList").lines()).contains("orders", "%RETRY%billing");
    assertThat(mqadmin.run("topicList -c")).contains("DefaultCluster orders billing");
    assertThat(mqadmin.run("topicClusterList -t orders").lines()).contains("DefaultCluster");
    assertThat(mqadmin.run("topicRoute -t orders")).contains(address, "\"readQueueNums\":2");
    assertThat(mqadmin.run("topicRoute -t DefaultCluster")).contains(address);
    assertThat(mqadmin.run("topicStatus -t orders"))
        .contains("broker-a 0 0 0 \n", "broker-a 1 0 2 20");
  }

  @Test
  void changesPermissionsAndQueues() throws Exception {
    mqadmin.run("updateTopicPerm -b %s -t orders -p 4", address);
    assertThat(mqadmin.run("topicRoute -t orders")).contains("\"perm\":4");
    mqadmin.run("updateTopic -b %s -t orders -r 3 -w 1 -o true", address);
    assertThat(mqadmin.run("topicRoute -t orders"))
        .contains("\"perm\":6", "\"readQueueNums\":3", "\"writeQueueNums\":1");
    assertThat(mqadmin.fail("updateTopic -b %s -t SCHEDULE_TOPIC_XXXX", address))
        .contains("reserves");
  }

  @Test
  @EnabledIfSystemProperty(named = "rocketmq.version", matches = "5.*")
  void keepsTheMessageTypeAndRefusesAttributesThatItWouldNotHonour() throws Exception {
    mqadmin.run("updateTopic -b %s -t orders -a +message.type=TRANSACTION", address);
    mqadmin.run("updateTopicPerm -b %s -t orders -p 4", address);
    assertThat(mqadmin.fail("updateTopic -b %s -t orders -a +cleanup.policy=COMPACTION", address))
        .contains("cleanup.policy=COMPACTION cannot be applied");
    assertThat(admin.examineTopicConfig(address, "orders").toString())
        .contains("message.type=TRANSACTION", "perm=R--");
  }

  @Test
  void deletesOrShrinksATopicOnlyOnceNothingIsOwed() throws Exception {
    send("first", 1);
    admin.updateConsumeOffset(address, "billing", queue(1), 0);
    assertThat(mqadmin.fail("updateTopic -b %s -t orders -r 1 -w 1", address))
        .contains("1 unconsumed message");
    assertThat(mqadmin.fail("deleteTopic -c DefaultCluster -t orders"))
        .contains("1 unconsumed message", "halfmoon topic delete orders --force");

    mqadmin.run("skipAccumulatedMessage -g billing -t orders");
    mqadmin.run("deleteTopic -c DefaultCluster -t orders");
    assertThat(mqadmin.run("topicList").lines()).doesNotContain("orders");
    assertThat(halfmoon.cli("audit", "--json")).contains("delete", "orders", "rocketmq");
  }

  @Test
  void exportsApplicationsTopicsAndGroups(@TempDir Path folder) throws Exception {
    mqadmin.run("updateSubGroup -c DefaultCluster -g billing -r 5");
    mqadmin.run("exportMetadata -c DefaultCluster -f %s", folder);
    assertThat(Files.readString(folder.resolve("metadata.json")))
        .contains("\"topicName\":\"orders\"", "\"groupName\":\"billing\"", "\"retryMaxTimes\":5")
        .doesNotContain("TRACE_TOPIC", "REPLY_TOPIC", "%RETRY%");
  }
}

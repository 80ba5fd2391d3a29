package halfmoon.tools;

import static org.assertj.core.api.Assertions.assertThat;
import static org.assertj.core.api.Assertions.assertThatThrownBy;

import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Properties;
import org.apache.rocketmq.remoting.netty.NettyClientConfig;
import org.apache.rocketmq.remoting.netty.NettyRemotingClient;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class BrokerCommandsTest extends OnHalfmoon {
  @Test
  void showsTheBrokerAndItsTraffic(@TempDir Path folder) throws Exception {
    send("first", 0);
    send("second", 0);
    shipping();
    awaitShippingAt(0, 2);

    assertThat(mqadmin.run("clusterList")).contains("DefaultCluster broker-a 0 " + address + " V5");
    assertThat(mqadmin.run("clusterList -m")).contains("DefaultCluster broker-a 0 0 2 2");
    assertThat(mqadmin.run("brokerStatus -b %s", address)).contains("putMessageTimesTotal : 2\n");
    assertThat(mqadmin.run("statsAll -t orders"))
        .containsPattern("orders shipping 0 \\S+ \\S+ 2 2");
    mqadmin.run("exportMetrics -c DefaultCluster -f %s", folder);
    assertThat(Files.readString(folder.resolve("metrics.json")))
        .contains("\"topicSize\":1", "\"groupSize\":1", "JAVA%V");
  }

  @Test
  void changesOnlyAFewSettingsAndOnlyUntilARestart() throws Exception {
    mqadmin.run("updateBrokerConfig -c DefaultCluster -k transactionCheckMax -v 3");
    Properties mixed = new Properties();
    mixed.setProperty("transactionCheckMax", "4");
    mixed.setProperty("storePathRootDir", "elsewhere");
    assertThatThrownBy(() -> admin.updateBrokerConfig(address, mixed))
        .hasMessageContainingAll("CODE: 16", "storePathRootDir");
    assertThat(mqadmin.fail("updateBrokerConfig -b %s -k transactionCheckMax -v 0", address))
        .contains("from 1 to");
    assertThat(mqadmin.run("getBrokerConfig -b %s", address))
        .contains("transactionCheckMax = 3\n", "messageDelayLevel = 1s 1s 1s 1h", "SYNC_FLUSH")
        .doesNotContainIgnoringCase("path");
    assertThat(mqadmin.run("getNamesrvConfig")).contains("listenPort");

    halfmoon.restart();
    assertThat(mqadmin.run("getBrokerConfig -c DefaultCluster"))
        .contains("transactionCheckMax = 15\n");
  }

  @Test
  void leavesProducersRoutesButNotRetries() throws Exception {
    assertThat(mqadmin.run("wipeWritePerm -b broker-b")).contains("OK, 0");
    assertThat(mqadmin.run("topicRoute -t orders")).contains("\"perm\":6");
    assertThat(mqadmin.run("wipeWritePerm -b broker-a")).contains("OK, 3");
    assertThat(mqadmin.run("topicRoute -t orders")).contains("\"perm\":4");
    assertThat(mqadmin.run("topicRoute -t %s", "%RETRY%billing")).contains("\"perm\":6");
    assertThat(mqadmin.run("addWritePerm -b broker-a")).contains("OK, 3");
    assertThat(mqadmin.run("topicRoute -t orders")).contains("\"perm\":6");
    mqadmin.run("updateBrokerConfig -b %s -k brokerPermission -v 4", address);
    assertThat(mqadmin.run("topicRoute -t orders")).contains("\"perm\":4");
  }

  @Test
  void refusesDangerousRequestsAndLogsAnUnknownOneOnce() throws Exception {
    NettyRemotingClient remoting = new NettyRemotingClient(new NettyClientConfig());
    remoting.start();
    try {
      for (int code : new int[] {50, 54, 103, 104, 217, 301, 318, 322, 355, 902, 1009, 2004}) {
        assertThat(answer(remoting, code)).as("request %d", code).isEqualTo(16);
      }
      assertThat(new int[] {answer(remoting, 7777), answer(remoting, 7777)}).containsOnly(3);
      assertThat(halfmoon.log()).containsOnlyOnce("code=7777");
    } finally {
      remoting.shutdown();
    }
  }

  private int answer(NettyRemotingClient remoting, int code) throws Exception {
    RemotingCommand request = RemotingCommand.createRequestCommand(code, null);
    return remoting.invokeSync(address, request, 30_000).getCode();
  }
}

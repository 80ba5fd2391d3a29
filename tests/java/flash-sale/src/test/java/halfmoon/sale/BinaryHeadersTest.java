package halfmoon.sale;

import static org.assertj.core.api.Assertions.assertThat;

import org.apache.rocketmq.remoting.protocol.RemotingCommand;
import org.apache.rocketmq.remoting.protocol.SerializeType;
import org.junit.jupiter.api.Test;

/** A smaller sale, with the client writing binary headers in place of JSON. */
class BinaryHeadersTest {
  @Test
  void theSaleRunsTheSame() throws Exception {
    System.setProperty("rocketmq.serialize.type", "ROCKETMQ");
    assertThat(RemotingCommand.getSerializeTypeConfigInThisServer())
        .as("the client reads this setting once, so this class needs a JVM to itself")
        .isEqualTo(SerializeType.ROCKETMQ);

    FlashSaleTest.run(300, 200);
  }
}

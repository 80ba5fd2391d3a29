package halfmoon.sale;

import static org.assertj.core.api.Assertions.assertThat;

import halfmoon.support.Broker;
import java.util.ArrayList;
import java.util.List;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Reads a whole topic, unfiltered, from offset 0 to the end of each queue. */
@SuppressWarnings("deprecation") // No other consumer can tell where a queue ends.
final class Audit {
  private Audit() {}

  static List<MessageExt> read(Broker broker, String topic) throws Exception {
    var auditor = broker.connect(new DefaultMQPullConsumer("auditor"));
    auditor.start();
    try {
      List<MessageExt> messages = new ArrayList<>();
      for (MessageQueue queue : auditor.fetchSubscribeMessageQueues(topic)) {
        PullResult page = auditor.pull(queue, "*", 0, 32);
        while (page.getPullStatus() == PullStatus.FOUND) {
          messages.addAll(page.getMsgFoundList());
          page = auditor.pull(queue, "*", page.getNextBeginOffset(), 32);
        }
        assertThat(page.getPullStatus()).as("end of %s", queue).isEqualTo(PullStatus.NO_NEW_MSG);
      }
      return messages;
    } finally {
      auditor.shutdown();
    }
  }
}

package halfmoon.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

/** The client's oldest consumer: deprecated, but the only one that makes one request at a time. */
@SuppressWarnings("deprecation")
final class Pulls {
  private final org.apache.rocketmq.client.consumer.DefaultMQPullConsumer consumer;

  Pulls(Scenario scenario) throws MQClientException {
    consumer = new org.apache.rocketmq.client.consumer.DefaultMQPullConsumer("pulls");
    consumer.setHeartbeatBrokerInterval(500);
    scenario.connect(consumer).start();
    scenario.atEnd(consumer::shutdown);
  }

  /** Whether a SQL92 filter selects any of the queue's first messages. */
  boolean selects(MessageQueue queue, String sql) throws Exception {
    PullStatus status =
        consumer
            .pull(queue, MessageSelector.bySql(sql), 0, 32, Scenario.TIMEOUT_MILLIS)
            .getPullStatus();
    assertThat(status).isIn(PullStatus.FOUND, PullStatus.NO_MATCHED_MSG, PullStatus.NO_NEW_MSG);
    return status == PullStatus.FOUND;
  }

  PullResult pull(MessageQueue queue, long offset) throws Exception {
    return consumer.pull(queue, "*", offset, 2, Scenario.TIMEOUT_MILLIS);
  }
}

package halfmoon.conformance;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.assertj.core.api.Assertions.assertThat;

import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;

/** Requests whose replies return through the broker. */
class RequestReplyTest extends Scenario {
  @BeforeEach
  void startResponder() throws Exception {
    DefaultMQProducer responder = start(new DefaultMQProducer("responder"));
    DefaultMQPushConsumer consumer = member("*");
    MessageListenerConcurrently listener =
        (requests, context) -> {
          byte[] answer = ("re: " + text(requests.get(0))).getBytes(UTF_8);
          try {
            responder.send(MessageUtil.createReplyMessage(requests.get(0), answer));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
          } catch (Exception failure) {
            throw new IllegalStateException(failure);
          }
        };
    consumer.registerMessageListener(listener);
    start(consumer);
  }

  @Test
  void eachRequesterGetsItsOwnReply() throws Exception {
    DefaultMQProducer other = start(new DefaultMQProducer(producer.getProducerGroup()));
    assertThat(text(producer.request(message("price"), TIMEOUT_MILLIS))).isEqualTo("re: price");
    assertThat(text(other.request(message("stock"), TIMEOUT_MILLIS))).isEqualTo("re: stock");
  }

  @Test
  void aReplyReachesACallback() throws Exception {
    CompletableFuture<Message> reply = new CompletableFuture<>();
    RequestCallback callback =
        new RequestCallback() {
          @Override
          public void onSuccess(Message message) {
            // Some 5.x clients also call this, with nothing, once the request is sent.
            if (message != null) {
              reply.complete(message);
            }
          }

          @Override
          public void onException(Throwable failure) {
            reply.completeExceptionally(failure);
          }
        };
    producer.request(message("price"), callback, TIMEOUT_MILLIS);
    assertThat(text(reply.get())).isEqualTo("re: price");
  }
}

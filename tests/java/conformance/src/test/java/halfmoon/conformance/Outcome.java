package halfmoon.conformance;

import java.util.concurrent.CompletableFuture;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;

/** The result of an asynchronous send. */
final class Outcome extends CompletableFuture<SendResult> implements SendCallback {
  @Override
  public void onSuccess(SendResult result) {
    complete(result);
  }

  @Override
  public void onException(Throwable failure) {
    completeExceptionally(failure);
  }
}

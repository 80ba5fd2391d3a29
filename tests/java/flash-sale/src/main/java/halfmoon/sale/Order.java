package halfmoon.sale;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.util.UUID;
import org.apache.rocketmq.common.message.Message;

/** One attempt by a buyer to get the item on sale, and the message that announces it. */
record Order(String id, int buyer) {
  static final String TOPIC = "orders";
  static final String TAG = "sold";

  private static final Gson JSON = new Gson();

  /**
   * Each attempt has an id of its own. A send that seemed to fail may have left a half message
   * behind, and the check for that one must not find a later attempt's sale.
   */
  static Order by(int buyer) {
    return new Order(UUID.randomUUID().toString(), buyer);
  }

  static Order from(Message message) {
    return JSON.fromJson(new String(message.getBody(), UTF_8), Order.class);
  }

  Message toMessage() {
    return new Message(TOPIC, TAG, id, JSON.toJson(this).getBytes(UTF_8));
  }
}

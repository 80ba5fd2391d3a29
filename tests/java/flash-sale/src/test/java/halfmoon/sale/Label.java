package halfmoon.sale;

import org.apache.rocketmq.common.message.MessageExt;

/** What identifies a message to an application. It must be the same at every step of its life. */
record Label(String id, String topic, String tag, String keys) {
  static Label of(MessageExt message) {
    return new Label(message.getMsgId(), message.getTopic(), message.getTags(), message.getKeys());
  }
}

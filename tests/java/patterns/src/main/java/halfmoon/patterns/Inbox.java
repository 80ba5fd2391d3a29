package halfmoon.patterns;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.sql.SQLException;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Objects;
import java.util.stream.Stream;
import org.apache.rocketmq.common.message.MessageExt;

/** Lets each message take effect once for a consumer group, however often it is delivered. */
public final class Inbox {
  private final Records records;
  private final String group;

  public Inbox(Records records, String group) {
    this.records = records;
    this.group = group;
  }

  /** Runs {@code work} unless the message has taken effect, and says whether it did. */
  public boolean once(MessageExt message, Records.Work work) throws SQLException {
    return records.once(recordOf(message), work);
  }

  /** Clients reuse ids, so a message is its topic, id, tag, keys and body together. */
  String recordOf(MessageExt message) {
    List<byte[]> parts = new ArrayList<>();
    String id = idOf(message);
    Stream.of("consumed", group, message.getTopic(), id, message.getTags(), message.getKeys())
        .forEach(text -> parts.add(Objects.toString(text, "").getBytes(UTF_8)));
    parts.add(message.getBody());
    try {
      MessageDigest digest = MessageDigest.getInstance("SHA-256");
      for (byte[] part : parts) {
        digest.update(ByteBuffer.allocate(8).putLong(part.length).array());
        digest.update(part);
      }
      return HexFormat.of().formatHex(digest.digest(), 0, 16);
    } catch (NoSuchAlgorithmException impossible) {
      throw new AssertionError("every Java platform has SHA-256", impossible);
    }
  }

  /** A message may go without an id. Its first position then stands in, which a retry keeps. */
  private static String idOf(MessageExt message) {
    return Stream.of("UNIQ_KEY", "ORIGIN_MESSAGE_ID")
        .map(message::getProperty)
        .filter(Objects::nonNull)
        .findFirst()
        .orElseGet(message::getMsgId);
  }
}

package halfmoon.conformance;

import static org.assertj.core.api.Assertions.assertThat;

import java.time.Duration;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

/** Delay levels and timers. */
class DelayTest extends Scenario {
  @Test
  void aDelayLevelHoldsAMessageBack() throws Exception {
    Inbox inbox = consume();
    Message message = message("late");
    message.setDelayTimeLevel(2);
    long before = System.currentTimeMillis();
    SendResult sent = producer.send(message);

    MessageExt received = inbox.expect("late").get(0);
    assertThat(inbox.timeOf(0)).isGreaterThanOrEqualTo(before + 4000);
    assertThat(received.getMsgId()).isEqualTo(sent.getMsgId());
    assertThat(received.getTopic()).isEqualTo(topic);
  }

  @ParameterizedTest
  @ValueSource(strings = {"TIMER_DELAY_SEC", "TIMER_DELAY_MS", "TIMER_DELIVER_MS"})
  void aTimerHoldsAMessageBack(String property) throws Exception {
    Inbox inbox = consume();
    long due = System.currentTimeMillis() + 5000;
    Map<String, Long> values =
        Map.of("TIMER_DELAY_SEC", 5L, "TIMER_DELAY_MS", 5000L, "TIMER_DELIVER_MS", due);
    producer.send(message("late", property, values.get(property)));

    inbox.expect("late");
    assertThat(inbox.timeOf(0)).isGreaterThanOrEqualTo(due - differing(0, 1000));
  }

  @Test
  void aTimerInThePastDeliversAtOnce() throws Exception {
    producer.send(message("overdue", "TIMER_DELIVER_MS", 1000));
    consume().expect("overdue");
  }

  @Test
  void aTimerThatIsNoNumberIsRefused() {
    Message message = message("never", "TIMER_DELAY_MS", "soon");
    assertThat(refusalOf(() -> producer.send(message))).isEqualTo(MESSAGE_ILLEGAL);
  }

  @Test
  void differsInKeepingTimersToTheMillisecond() throws Exception {
    Inbox inbox = consume();
    long second = (System.currentTimeMillis() / 1000 + 15) * 1000;
    for (int millis : new int[] {503, 501, 502}) {
      producer.send(message(String.valueOf(millis), "TIMER_DELIVER_MS", second + millis));
    }

    if (ON_HALFMOON) {
      inbox.expect("501", "502", "503");
      assertThat(inbox.timeOf(0)).isGreaterThanOrEqualTo(second + 501);
    } else {
      assertThat(inbox.await(3))
          .extracting(message -> message.getProperty("TIMER_OUT_MS"))
          .containsOnly(String.valueOf(second));
    }
  }

  @Test
  void differsInTakingTimersAYearAhead() throws Exception {
    producer.send(inDays(2));
    if (ON_HALFMOON) {
      assertThat(producer.send(inDays(365)).getSendStatus()).isEqualTo(SendStatus.SEND_OK);
    }
    assertThat(refusalOf(() -> producer.send(inDays(differing(367, 4)))))
        .isEqualTo(MESSAGE_ILLEGAL);

    send("now");
    consume().expect("now");
  }

  private Message inDays(int days) {
    return message("far off", "TIMER_DELAY_SEC", Duration.ofDays(days).toSeconds());
  }
}

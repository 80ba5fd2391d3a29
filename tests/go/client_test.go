package clienttest

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAMessageArrivesAsItWasSent(t *testing.T) {
	s := begin(t, 1)
	message := s.message("订单 7").WithTag("paid").WithKeys([]string{"order-7", "user-9"})
	message.WithProperty("city", "北京")
	s.send(s.message("unwanted").WithTag("shipped"))
	sent := s.send(message)

	byTag := consumer.MessageSelector{Type: consumer.TAG, Expression: "created || paid"}
	received := s.consume(s.topic, byTag, succeed).expect("订单 7")[0]
	assert.Equal(t, sent.MsgID, received.MsgId)
	assert.Equal(t, sent.OffsetMsgID, received.OffsetMsgId)
	assert.Equal(t, int64(1), received.QueueOffset)
	assert.Equal(t, []string{"order-7", "user-9"}, strings.Fields(received.GetKeys()))
	assert.Equal(t, "北京", received.GetProperty("city"))
}

func TestDiffersInMatchingTagsBeyondASCII(t *testing.T) {
	s := begin(t, 1)
	s.send(s.message("已付").WithTag("已付"))
	s.send(s.message("paid").WithTag("paid"))

	byTag := consumer.MessageSelector{Type: consumer.TAG, Expression: "已付 || paid"}
	received := s.consume(s.topic, byTag, succeed)
	if os.Getenv("BROKER") == "apache" {
		// It trusts the client's hash of the tag, which is not Java's.
		received.expect("paid")
	} else {
		received.expect("已付", "paid")
	}
}

func TestEveryKindOfSendIsDeliveredToATopicThatItCreates(t *testing.T) {
	s := begin(t, 1)
	s.topic += "-new"
	compressed := strings.Repeat("compressible ", 1000)
	s.send(s.message(compressed))
	require.NoError(t, s.producer.SendOneWay(context.Background(), s.message("one-way")))
	outcome := make(chan error, 1)
	report := func(_ context.Context, _ *primitive.SendResult, err error) { outcome <- err }
	require.NoError(t, s.producer.SendAsync(context.Background(), report, s.message("async")))
	require.NoError(t, <-outcome)

	s.awaitTopic(s.topic)
	s.consume(s.topic, everything, succeed).expect(compressed, "one-way", "async")
}

func TestABatchBecomesConsecutiveMessages(t *testing.T) {
	s := begin(t, 1)
	s.send(s.message("0"), s.message("1"), s.message("2"))

	ids := map[string]bool{}
	for _, received := range s.consume(s.topic, everything, succeed).expect("0", "1", "2") {
		assert.Equal(t, string(received.Body), fmt.Sprint(received.QueueOffset))
		ids[received.MsgId] = true
	}
	assert.Len(t, ids, 3)
}

func TestADelayLevelHoldsAMessageBack(t *testing.T) {
	s := begin(t, 1)
	due := time.Now().Add(4 * time.Second).Truncate(time.Millisecond)
	received := s.consume(s.topic, everything, func(message *primitive.MessageExt) consumer.ConsumeResult {
		assert.False(t, time.Now().Before(due))
		return succeed(message)
	})
	s.send(s.message("late").WithDelayTimeLevel(2))
	received.expect("late")
}

// A script's messages each say what their local transaction and their first check answer.
type script struct {
	checks inbox
	asked  sync.Map
}

func (*script) ExecuteLocalTransaction(message *primitive.Message) primitive.LocalTransactionState {
	return verdict(strings.Fields(string(message.Body))[0])
}

func (sc *script) CheckLocalTransaction(half *primitive.MessageExt) primitive.LocalTransactionState {
	// Apache may ask again before it has noted an answer, and would then deliver twice.
	if _, again := sc.asked.LoadOrStore(string(half.Body), true); again {
		return primitive.UnknowState
	}
	sc.checks.add(half)
	return verdict(strings.Fields(string(half.Body))[1])
}

func verdict(word string) primitive.LocalTransactionState {
	return map[string]primitive.LocalTransactionState{
		"commit":   primitive.CommitMessageState,
		"rollback": primitive.RollbackMessageState,
		"unknown":  primitive.UnknowState,
	}[word]
}

func TestOnlyCommittedTransactionsAreDelivered(t *testing.T) {
	s := begin(t, 1)
	listener := &script{}
	sender, err := rocketmq.NewTransactionProducer(listener, s.producerOptions()...)
	require.NoError(t, err)
	s.start(sender)
	ids := map[string]string{}
	for _, body := range []string{"commit unknown", "rollback unknown", "unknown rollback", "unknown commit"} {
		sent, err := sender.SendMessageInTransaction(context.Background(), s.message(body))
		require.NoError(t, err)
		ids[body] = sent.MsgID
	}

	received := s.consume(s.topic, everything, succeed).expect("commit unknown", "unknown commit")
	checks := listener.checks.all()
	assert.Subset(t, bodies(checks), []string{"unknown rollback", "unknown commit"})
	for _, message := range append(received, checks...) {
		assert.Equal(t, s.topic, message.Topic)
		assert.Equal(t, ids[string(message.Body)], message.TransactionId)
	}
}

func TestAnOrderedConsumerRetriesInPlace(t *testing.T) {
	s := begin(t, 1)
	for _, step := range []string{"created", "paid", "shipped"} {
		s.send(s.message(step))
	}
	failPaidOnce := func(message *primitive.MessageExt) consumer.ConsumeResult {
		if string(message.Body) == "paid" && message.ReconsumeTimes == 0 {
			return consumer.SuspendCurrentQueueAMoment
		}
		return consumer.ConsumeSuccess
	}

	steps := []string{"created", "paid", "paid", "shipped"}
	received := s.consume(s.topic, everything, failPaidOnce, consumer.WithConsumerOrder(true))
	assert.Equal(t, steps, bodies(received.expect(steps...)))
}

func TestRetriesEndInADeadLetter(t *testing.T) {
	s := begin(t, 1)
	sent := s.send(s.message("poison"))
	fail := func(*primitive.MessageExt) consumer.ConsumeResult { return consumer.ConsumeRetryLater }
	attempts := s.consume(s.topic, everything, fail, consumer.WithMaxReconsumeTimes(2))

	assert.Equal(t, sent.MsgID, s.deadLetters().expect("poison")[0].MsgId)
	for count, attempt := range attempts.expect("poison", "poison", "poison") {
		assert.Equal(t, int32(count), attempt.ReconsumeTimes)
		assert.Equal(t, sent.MsgID, attempt.MsgId)
		assert.Equal(t, s.topic, attempt.Topic)
	}
}

func TestASqlFilterSelectsMessages(t *testing.T) {
	s := begin(t, 2)
	for _, amount := range []string{"9", "10", "99", "100"} {
		message := s.message(amount)
		message.WithProperty("amount", amount)
		s.send(message)
	}
	bySQL := consumer.MessageSelector{Type: consumer.SQL92, Expression: "amount BETWEEN 10 AND 99"}
	s.consume(s.topic, bySQL, succeed).expect("10", "99")
}

func TestARequestGetsItsReply(t *testing.T) {
	s := begin(t, 1)
	responder := s.newProducer()
	s.consume(s.topic, everything, func(request *primitive.MessageExt) consumer.ConsumeResult {
		// The client drops the body that is passed here.
		reply, err := consumer.CreateReplyMessage(request, nil)
		if assert.NoError(t, err) {
			reply.Body = append([]byte("re: "), request.Body...)
			// If this fails, the request is repeated.
			_, _ = responder.SendSync(context.Background(), reply)
		}
		return consumer.ConsumeSuccess
	})

	// Apache finds a requester only once it has sent a heartbeat, which may take 30 s.
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		reply, err := s.producer.Request(context.Background(), 3*time.Second, s.message("price"))
		if assert.NoError(t, err) {
			assert.Equal(t, "re: price", string(reply.Body))
		}
	}, deadline, time.Millisecond)
}

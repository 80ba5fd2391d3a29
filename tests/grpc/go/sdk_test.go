// Package sdktest drives Halfmoon with the unmodified RocketMQ 5 Go SDK. Run it with `make grpc-go`.
package sdktest

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	rmq "github.com/apache/rocketmq-clients/golang/v5"
	"github.com/apache/rocketmq-clients/golang/v5/credentials"
	v2 "github.com/apache/rocketmq-clients/golang/v5/protocol/v2"
	"github.com/stretchr/testify/require"
)

const (
	// Only a fault takes this long.
	deadline = 2 * time.Minute
	poll     = 50 * time.Millisecond
)

// Empty unless the broker has users.
var user, secret = os.Getenv("ACCESS_KEY"), os.Getenv("SECRET_KEY")

var api = "http://" + user + ":" + secret + "@" + os.Getenv("API_ADDR") + "/api/"

func config(group string) *rmq.Config {
	return &rmq.Config{
		Endpoint:      os.Getenv("GRPC_ADDR"),
		ConsumerGroup: group,
		Credentials:   &credentials.SessionCredentials{AccessKey: user, AccessSecret: secret},
	}
}

func get[T any](t *testing.T, path string) (value T) {
	response, err := http.Get(api + path)
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusOK, response.StatusCode)
	require.NoError(t, json.NewDecoder(response.Body).Decode(&value))
	return value
}

func start(t *testing.T, client interface {
	Start() error
	GracefulStop() error
}) {
	require.NoError(t, client.Start())
	t.Cleanup(func() { require.NoError(t, client.GracefulStop()) })
}

// take receives and acknowledges count messages with a simple consumer.
func take(t *testing.T, group, topic string, count int) (taken []*rmq.MessageView) {
	everything := map[string]*rmq.FilterExpression{topic: rmq.SUB_ALL}
	consumer, err := rmq.NewSimpleConsumer(config(group), rmq.WithSimpleSubscriptionExpressions(everything))
	require.NoError(t, err)
	start(t, consumer)
	for end := time.Now().Add(deadline); len(taken) < count; {
		require.True(t, time.Now().Before(end), "only %d messages came", len(taken))
		messages, err := consumer.Receive(context.Background(), 16, time.Minute)
		if status, ok := rmq.AsErrRpcStatus(err); ok && status.Code == int32(v2.Code_MESSAGE_NOT_FOUND) {
			continue
		}
		require.NoError(t, err)
		for _, message := range messages {
			require.NoError(t, consumer.Ack(context.Background(), message))
		}
		taken = append(taken, messages...)
	}
	return taken
}

func TestOnlyWhatIsCommittedIsDelivered(t *testing.T) {
	t.Parallel()
	var checked sync.Map
	checker := &rmq.TransactionChecker{Check: func(half *rmq.MessageView) rmq.TransactionResolution {
		checked.Store(string(half.GetBody()), true)
		if strings.HasPrefix(string(half.GetBody()), "commit") {
			return rmq.COMMIT
		}
		return rmq.ROLLBACK
	}}
	producer, err := rmq.NewProducer(config(""), rmq.WithTransactionChecker(checker), rmq.WithTopics("orders"))
	require.NoError(t, err)
	start(t, producer)
	prepare := func(body string) rmq.Transaction {
		transaction, half := producer.BeginTransaction(), &rmq.Message{Topic: "orders", Body: []byte(body)}
		_, err := producer.SendWithTransaction(context.Background(), half, transaction)
		require.NoError(t, err)
		return transaction
	}

	require.NoError(t, prepare("commit").Commit())
	require.NoError(t, prepare("roll back").RollBack())
	prepare("commit when asked")
	slow := prepare("roll back when asked")
	prepare("roll back when asked, for good")
	require.Eventually(t, func() bool {
		_, wasChecked := checked.Load("roll back when asked, for good")
		return wasChecked && len(get[struct{ Items []any }](t, "transactions").Items) == 0
	}, deadline, poll)
	require.Equal(t, 2, get[struct{ Messages int }](t, "topics/orders").Messages)

	// This SDK does not mark its answers to checks, yet the sender's commit must override one.
	require.NoError(t, slow.Commit())
	var bodies []string
	for _, message := range take(t, "shipping", "orders", 3) {
		bodies = append(bodies, string(message.GetBody()))
	}
	require.ElementsMatch(t, []string{"commit", "commit when asked", "roll back when asked"}, bodies)
}

func TestAFailingMessageIsRetriedAndThenADeadLetter(t *testing.T) {
	t.Parallel()
	group := `{"name": "billing", "retries": {"max_retries": 2}}`
	response, err := http.Post(api+"groups", "application/json", strings.NewReader(group))
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Less(t, response.StatusCode, 300)

	var lock sync.Mutex
	attempts := map[string][]int32{}
	listener := &rmq.FuncMessageListener{Consume: func(message *rmq.MessageView) rmq.ConsumerResult {
		lock.Lock()
		defer lock.Unlock()
		body := string(message.GetBody())
		attempts[body] = append(attempts[body], message.GetDeliveryAttempt())
		if body == "good" {
			return rmq.SUCCESS
		}
		return rmq.FAILURE
	}}
	consumer, err := rmq.NewPushConsumer(config("billing"), rmq.WithPushMessageListener(listener),
		rmq.WithPushSubscriptionExpressions(map[string]*rmq.FilterExpression{"invoices": rmq.SUB_ALL}))
	require.NoError(t, err)
	require.NoError(t, consumer.Start())
	producer, err := rmq.NewProducer(config(""), rmq.WithTopics("invoices"))
	require.NoError(t, err)
	start(t, producer)
	var id string
	for _, body := range []string{"good", "bad"} {
		receipts, err := producer.Send(context.Background(), &rmq.Message{Topic: "invoices", Body: []byte(body)})
		require.NoError(t, err)
		id = receipts[0].MessageID
	}

	letters := take(t, "undertaker", "%DLQ%billing", 1)
	require.Equal(t, []string{id, "bad"}, []string{letters[0].GetMessageId(), string(letters[0].GetBody())})
	lock.Lock()
	defer lock.Unlock()
	require.Equal(t, map[string][]int32{"good": {1}, "bad": {1, 2, 3}}, attempts)
}

// Package clienttest drives a broker with the unmodified Go client. Run it with `make go-client`.
package clienttest

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/admin"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/require"
)

const (
	// Only a fault takes this long, although the client looks for new routes just every 30 s.
	deadline = 3 * time.Minute
	// How long to go on watching for a message that must not come.
	quiet = 3 * time.Second
)

var (
	everything = consumer.MessageSelector{Type: consumer.TAG, Expression: "*"}
	instances  atomic.Int32
	// Empty unless the broker has users. This client sends a token without signing it.
	credentials = primitive.Credentials{
		AccessKey: os.Getenv("ACCESS_KEY"), SecretKey: os.Getenv("SECRET_KEY"), SecurityToken: "unused",
	}
)

func TestMain(m *testing.M) {
	// Without an address, the client would ask a host on the internet for one.
	if os.Getenv("NAMESRV_ADDR") == "" {
		log.Fatal("NAMESRV_ADDR is not set; run these tests through tests/with_broker.py")
	}
	rlog.SetLogLevel("fatal")
	os.Exit(m.Run())
}

// A scenario has a topic, a consumer group and a producer of its own.
type scenario struct {
	*testing.T
	topic, group string
	producer     rocketmq.Producer
	admin        admin.Admin
}

func begin(t *testing.T, queues int) *scenario {
	t.Parallel()
	s := &scenario{T: t, topic: t.Name(), group: "readers-" + t.Name()}
	var err error
	s.admin, err = admin.NewAdmin(
		admin.WithResolver(primitive.NewEnvResolver()), admin.WithCredentials(credentials))
	require.NoError(t, err)
	if !credentials.IsEmpty() {
		// Its admin signs nothing until this has been called.
		_, err = s.admin.GetAllSubscriptionGroup(context.Background(), os.Getenv("BROKER_ADDR"), deadline)
		require.NoError(t, err)
	}
	require.NoError(t, s.admin.CreateTopic(context.Background(),
		admin.WithBrokerAddrCreate(os.Getenv("BROKER_ADDR")), admin.WithTopicCreate(s.topic),
		admin.WithReadQueueNums(queues), admin.WithWriteQueueNums(queues)))
	s.awaitTopic(s.topic)
	s.producer = s.newProducer()
	return s
}

func (s *scenario) awaitTopic(topic string) {
	require.Eventually(s, func() bool {
		_, err := s.admin.FetchPublishMessageQueues(context.Background(), topic)
		return err == nil
	}, deadline, 200*time.Millisecond, "no route for %s", topic)
}

// Gives a client connections of its own, as if it were a separate process.
func newInstance() string {
	return fmt.Sprint("instance-", instances.Add(1))
}

func (s *scenario) producerOptions() []producer.Option {
	return []producer.Option{
		producer.WithNsResolver(primitive.NewEnvResolver()),
		producer.WithCredentials(credentials),
		producer.WithInstanceName(newInstance()),
		producer.WithGroupName("writers-" + s.topic),
		producer.WithSendMsgTimeout(deadline),
	}
}

func (s *scenario) newProducer() rocketmq.Producer {
	sender, err := rocketmq.NewProducer(s.producerOptions()...)
	require.NoError(s, err)
	s.start(sender)
	return sender
}

func (s *scenario) start(client interface {
	Start() error
	Shutdown() error
}) {
	require.NoError(s, client.Start())
	s.Cleanup(func() { require.NoError(s, client.Shutdown()) })
}

func (s *scenario) message(body string) *primitive.Message {
	return primitive.NewMessage(s.topic, []byte(body))
}

func (s *scenario) send(messages ...*primitive.Message) *primitive.SendResult {
	result, err := s.producer.SendSync(context.Background(), messages...)
	require.NoError(s, err)
	require.Equal(s, primitive.SendOK, result.Status)
	return result
}

type listener func(*primitive.MessageExt) consumer.ConsumeResult

func succeed(*primitive.MessageExt) consumer.ConsumeResult { return consumer.ConsumeSuccess }

func (s *scenario) consume(
	topic string, selector consumer.MessageSelector, listen listener, options ...consumer.Option,
) *inbox {
	reader, err := rocketmq.NewPushConsumer(append([]consumer.Option{
		consumer.WithNsResolver(primitive.NewEnvResolver()),
		consumer.WithCredentials(credentials),
		consumer.WithInstance(newInstance()),
		consumer.WithGroupName(s.group),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
	}, options...)...)
	require.NoError(s, err)
	received := &inbox{t: s.T}
	require.NoError(s, reader.Subscribe(topic, selector,
		func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			received.add(batch[0])
			return listen(batch[0]), nil
		}))
	s.start(reader)
	return received
}

func (s *scenario) deadLetters() *inbox {
	topic := "%DLQ%" + s.group
	s.awaitTopic(topic)
	return s.consume(topic, everything, succeed, consumer.WithGroupName("undertakers-"+s.topic))
}

// An inbox holds everything that was handed to a listener, in order.
type inbox struct {
	t        *testing.T
	lock     sync.Mutex
	messages []*primitive.MessageExt
}

func (in *inbox) add(message *primitive.MessageExt) {
	in.lock.Lock()
	defer in.lock.Unlock()
	in.messages = append(in.messages, message)
}

func (in *inbox) all() []*primitive.MessageExt {
	in.lock.Lock()
	defer in.lock.Unlock()
	return in.messages
}

// Waits for these bodies, in any order, and sees that no more follow.
func (in *inbox) expect(wanted ...string) []*primitive.MessageExt {
	in.t.Helper()
	for end := time.Now().Add(deadline); len(in.all()) < len(wanted) && time.Now().Before(end); {
		time.Sleep(50 * time.Millisecond)
	}
	time.Sleep(quiet)
	messages := in.all()
	require.ElementsMatch(in.t, wanted, bodies(messages))
	return messages
}

func bodies(messages []*primitive.MessageExt) (texts []string) {
	for _, message := range messages {
		texts = append(texts, string(message.Body))
	}
	return texts
}

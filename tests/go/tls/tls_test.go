// Package tls is a module of its own, because the Go client gained TLS after its release 2.1.2.
package tls

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/consumer"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/apache/rocketmq-client-go/v2/rlog"
	"github.com/stretchr/testify/require"
)

const topic = "orders"

// commitsWhenChecked loses its first verdict, so that a check has to travel over TLS too.
type commitsWhenChecked struct{}

func (commitsWhenChecked) ExecuteLocalTransaction(*primitive.Message) primitive.LocalTransactionState {
	return primitive.UnkonwnState
}

func (commitsWhenChecked) CheckLocalTransaction(*primitive.MessageExt) primitive.LocalTransactionState {
	return primitive.CommitMessageState
}

func TestATransactionNeedsCredentialsAndTLS(t *testing.T) {
	require.NotEmpty(t, os.Getenv("NAMESRV_ADDR"), "run this through tests/with_broker.py")
	rlog.SetLogLevel("fatal")
	user := primitive.Credentials{AccessKey: os.Getenv("ACCESS_KEY"), SecretKey: os.Getenv("SECRET_KEY")}
	send := func(body string, credentials primitive.Credentials, useTLS bool) error {
		sender, err := rocketmq.NewTransactionProducer(commitsWhenChecked{},
			producer.WithNsResolver(primitive.NewEnvResolver()), producer.WithInstanceName(body),
			producer.WithGroupName("shop"), producer.WithCredentials(credentials), producer.WithTls(useTLS))
		require.NoError(t, err)
		require.NoError(t, sender.Start())
		t.Cleanup(func() { _ = sender.Shutdown() })
		_, err = sender.SendMessageInTransaction(context.Background(), primitive.NewMessage(topic, []byte(body)))
		return err
	}
	require.Error(t, send("plain", user, false))
	guess := primitive.Credentials{AccessKey: "root", SecretKey: "a guess"}
	require.ErrorContains(t, send("guessed", guess, true), "the secret is wrong")
	require.NoError(t, send("paid", user, true))

	reader, err := rocketmq.NewPushConsumer(
		consumer.WithNsResolver(primitive.NewEnvResolver()), consumer.WithGroupName("shipping"),
		consumer.WithConsumeFromWhere(consumer.ConsumeFromFirstOffset),
		consumer.WithCredentials(user), consumer.WithTls(true))
	require.NoError(t, err)
	bodies := make(chan string, 8)
	require.NoError(t, reader.Subscribe(topic, consumer.MessageSelector{},
		func(_ context.Context, batch ...*primitive.MessageExt) (consumer.ConsumeResult, error) {
			bodies <- string(batch[0].Body)
			return consumer.ConsumeSuccess, nil
		}))
	require.NoError(t, reader.Start())
	t.Cleanup(func() { _ = reader.Shutdown() })
	select {
	case body := <-bodies:
		require.Equal(t, "paid", body)
	case <-time.After(time.Minute):
		t.Fatal("the committed message was not delivered")
	}
}

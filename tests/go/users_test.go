package clienttest

import (
	"context"
	"testing"

	"github.com/apache/rocketmq-client-go/v2"
	"github.com/apache/rocketmq-client-go/v2/primitive"
	"github.com/apache/rocketmq-client-go/v2/producer"
	"github.com/stretchr/testify/require"
)

func TestAWrongSecretIsRefusedOnlyIfThereAreUsers(t *testing.T) {
	s := begin(t, 1)
	wrong := producer.WithCredentials(primitive.Credentials{AccessKey: "root", SecretKey: "a guess"})
	sender, err := rocketmq.NewProducer(append(s.producerOptions(), wrong)...)
	require.NoError(t, err)
	s.start(sender)

	_, err = sender.SendSync(context.Background(), s.message("guessed"))
	if credentials.IsEmpty() {
		require.NoError(t, err)
	} else {
		require.ErrorContains(t, err, "the secret is wrong")
	}
}

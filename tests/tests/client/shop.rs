//! The scene of most tests: a broker, a client, a topic and a group.

use futures_util::StreamExt;
use halfmoon_client::{Client, Consumer, ConsumerBuilder, Delivery, Message, Messages, Received};
use halfmoon_protocol::names;
use halfmoon_tests::{Broker, Log, eventually, soon, unique};

pub struct Shop {
    pub client: Client,
    pub topic: String,
    pub group: String,
    pub broker: Broker,
}

impl Shop {
    pub async fn open(queues: u16) -> Self {
        Self::on(Broker::start().await, queues).await
    }

    pub async fn on(broker: Broker, queues: u16) -> Self {
        let (client, topic) = (broker.client().await, unique("orders"));
        client.create_topic(&topic, queues).await.unwrap();
        Self { client, topic, group: unique("billing"), broker }
    }

    pub fn message(&self, body: impl ToString) -> Message {
        Message::new(&self.topic, body.to_string())
    }

    pub async fn send_all(&self, bodies: impl IntoIterator<Item: ToString>) {
        for body in bodies {
            self.client.send(self.message(body)).await.unwrap();
        }
    }

    pub fn consumer(&self) -> ConsumerBuilder {
        self.client.consumer(&self.group).subscribe(&self.topic)
    }

    /// One more member of the group, on a client of its own.
    pub async fn member(&self) -> ConsumerBuilder {
        self.broker.client().await.consumer(&self.group).subscribe(&self.topic)
    }

    pub async fn dead_letters(&self) -> Messages {
        let reader = self.client.consumer(unique("undertaker"));
        reader.subscribe(names::dead_letter_topic(&self.group)).stream().await.unwrap()
    }

    /// The sum of the group's offsets.
    pub async fn committed(&self) -> u64 {
        let queues = self.client.progress(&self.group, &self.topic).await.unwrap();
        queues.iter().filter_map(|queue| queue.committed).sum()
    }

    pub async fn await_committed(&self, sum: u64) {
        eventually("a committed offset", async || self.committed().await == sum).await;
    }

    /// How many messages consumers can see.
    pub async fn published(&self) -> u64 {
        let queues = self.client.progress(&self.group, &self.topic).await.unwrap();
        queues.iter().map(|queue| queue.end).sum()
    }
}

pub fn text(message: &Received) -> String {
    String::from_utf8(message.body().to_vec()).unwrap()
}

pub async fn next(messages: &mut Messages) -> Delivery {
    soon("a message", messages.next()).await.unwrap()
}

/// Receives and acknowledges `count` messages.
pub async fn take(messages: &mut Messages, count: usize) -> Vec<Received> {
    let mut taken = Vec::new();
    for _ in 0..count {
        let message = next(messages).await;
        taken.push(Received::clone(&message));
        message.ack();
    }
    taken
}

pub async fn take_texts(messages: &mut Messages, count: usize) -> Vec<String> {
    take(messages, count).await.iter().map(text).collect()
}

/// Starts a consumer that hands each message to `note` and finishes it.
pub async fn noting(
    consumer: ConsumerBuilder,
    note: impl Fn(&Received) + Send + Sync + 'static,
) -> Consumer {
    let handler = move |message| {
        note(&message);
        async { Ok(()) }
    };
    consumer.handle(handler).await.unwrap()
}

pub async fn logging(consumer: ConsumerBuilder) -> (Consumer, Log<String>) {
    let log = Log::default();
    let writer = log.clone();
    (noting(consumer, move |message| writer.push(text(message))).await, log)
}

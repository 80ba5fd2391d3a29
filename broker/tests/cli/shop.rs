//! Real producers and consumers, for tests that are not async.

use std::time::Duration;

use futures_util::StreamExt;
use halfmoon_client::{Client, Delivery, Message, Messages};
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::harness::Broker;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Shop {
    pub client: Client,
    pub runtime: Runtime,
}

impl Shop {
    pub fn open(broker: &Broker) -> Self {
        let runtime = Runtime::new().unwrap();
        Self {
            client: runtime.block_on(halfmoon_client::connect(&broker.server)).unwrap(),
            runtime,
        }
    }

    pub fn send(&self, message: Message) {
        self.runtime.block_on(self.client.send(message)).unwrap();
    }

    pub fn subscribe(&self, group: &str, topic: &str) -> Messages {
        self.runtime.block_on(self.client.consumer(group).subscribe(topic).stream()).unwrap()
    }

    pub fn next(&self, messages: &mut Messages) -> Delivery {
        let next =
            self.runtime.block_on(async { tokio::time::timeout(PATIENCE, messages.next()).await });
        next.expect("no message came").unwrap()
    }

    /// Consumes `count` messages, and gives their bodies.
    pub fn take(&self, messages: &mut Messages, count: usize) -> Vec<String> {
        let take = |_| {
            let message = self.next(messages);
            let body = String::from_utf8(message.body().to_vec()).unwrap();
            message.ack();
            body
        };
        (0..count).map(take).collect()
    }

    /// Has the group `shipping` give up on the next `count` orders.
    pub fn give_up(&self, count: usize) {
        let mut orders = self.subscribe("shipping", "orders");
        let _inside = self.runtime.enter();
        (0..count).for_each(|_| self.next(&mut orders).give_up());
        self.runtime.block_on(orders.shutdown()).unwrap();
    }
}

pub fn give_up(broker: &Broker, count: usize) {
    Shop::open(broker).give_up(count);
}

/// The first business key of each item in a list.
pub fn keys(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|item| item["keys"][0].as_str().unwrap()).collect()
}

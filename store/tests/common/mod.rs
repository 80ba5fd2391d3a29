//! What the store's tests store.

use halfmoon_protocol::{Message, QueueId, Timestamp, properties};
use halfmoon_store::{Content, Original, Queue, Record, TopicId};

pub const NOW: Timestamp = Timestamp(1_800_000_000_000);

pub fn queue(id: u16) -> Queue {
    Queue { topic: TopicId(1), id: QueueId(id) }
}

pub fn record(keys: &str, body_bytes: usize) -> Record {
    let message = Message {
        topic: "orders".into(),
        properties: [(properties::KEYS, keys)].into_iter().collect(),
        body: vec![7; body_bytes].into(),
        body_crc: 1,
        compression: None,
        flag: -2,
        born_at: Timestamp(3),
        born_host: "127.0.0.1:4000".parse().unwrap(),
    };
    let content = Content::Original(Original { message, due: None, half: None });
    Record { queue: queue(0), stored_at: NOW, redeliveries: 0, content }
}

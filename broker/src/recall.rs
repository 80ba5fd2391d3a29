//! Withdrawing a timer message by the handle that its send returned.

use halfmoon_protocol::Timestamp;
use halfmoon_protocol::remoting::RecallHandle;

use crate::broker::{Broker, Failure};
use crate::reads;
use crate::rules::{Recall, Refusal};

impl Broker {
    /// Gives the id of the message that is now never delivered.
    pub async fn recall(&self, topic: &str, handle: &str) -> Result<String, Failure> {
        let handle = RecallHandle::decode(handle)
            .filter(|handle| handle.topic == topic && handle.broker == self.settings.broker_name);
        let RecallHandle { topic, due, message_id, .. } = handle.ok_or(Refusal::NoRecallHandle)?;
        let id = message_id.clone();
        // A send that was repeated has left several, and all of them are meant.
        let copies = self.read(move |store| {
            let mut copies = Vec::new();
            for found in reads::originals_with_key(store, &id, Timestamp(0)..=due)? {
                let found = found?;
                let is_copy = found.message().id() == Some(&id) && found.message().topic == topic;
                if is_copy && found.original.due == Some(due) && found.original.half.is_none() {
                    copies.push(found.position);
                }
            }
            Ok(copies)
        });
        let copies = copies.await?;
        if copies.is_empty() {
            return Err(Refusal::NotScheduled.into());
        }
        for position in copies {
            self.propose(Recall { position, due }).await?;
        }
        Ok(message_id)
    }
}

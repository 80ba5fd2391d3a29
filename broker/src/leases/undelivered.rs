//! Messages between the grant of their leases and the reply that carries them. However a receive
//! ends on that way, they go back.

use std::sync::Arc;

use halfmoon_protocol::{Name, limits};
use halfmoon_store::Queue;
use tokio::sync::oneshot;

use super::{LeaseUpdate, Leased, Receipt};
use crate::broker::{Broker, Failure};
use crate::reads::{self, Delivery, PageRequest};
use crate::rules::{Granted, UpdateLease};
use crate::writer::Outcomes;

/// A reply ends once its bodies have been unpacked to this much.
const REPLY_BYTES: usize = limits::BODY_BYTES / 4;

impl Broker {
    /// Returns messages that never reached their consumer.
    pub fn give_back(&self, group: &Name, receipts: Vec<Receipt>) -> oneshot::Receiver<Outcomes> {
        let update = LeaseUpdate::GiveBack;
        let back = |receipt| UpdateLease { group: group.clone(), receipt, update }.into();
        self.submit(receipts.into_iter().map(back).collect(), 0)
    }
}

/// Leased messages on their way to a consumer. Those that are still here when it is dropped go back.
pub struct Undelivered {
    pub broker: Arc<Broker>,
    pub group: Name,
    pub leased: Vec<Leased>,
}

impl Drop for Undelivered {
    fn drop(&mut self) {
        if !self.leased.is_empty() {
            let receipts = self.leased.iter().map(|it| it.receipt).collect();
            drop(self.broker.give_back(&self.group, receipts));
        }
    }
}

impl Undelivered {
    /// Adds what was `granted`, reading the messages that are not among the `known`.
    pub async fn add(
        &mut self,
        queue: Queue,
        granted: Granted,
        known: Vec<Delivery>,
    ) -> Result<(), Failure> {
        let (Granted { serial, messages }, mut known) = (granted, known.into_iter());
        for (offset, failures) in messages {
            let delivery = match known.next() {
                None => self
                    .broker
                    .read_page(PageRequest::all(queue, offset, 1))
                    .await?
                    .deliveries
                    .pop(),
                known => known,
            };
            let position = delivery.as_ref().map(|it| it.position).unwrap_or_default();
            let receipt = Receipt { queue, offset, serial, position };
            match delivery {
                Some(delivery) => {
                    let attempt = delivery.redeliveries.saturating_add(failures).saturating_add(1);
                    self.leased.push(Leased { delivery, receipt, attempt });
                }
                // The queue no longer holds it.
                None => drop(self.broker.update_lease(
                    self.group.clone(),
                    receipt,
                    LeaseUpdate::Acknowledge,
                )),
            }
        }
        Ok(())
    }

    /// Undoes any compression. A body that cannot be unpacked becomes a dead letter, and what no
    /// longer fits into one reply is left for the next.
    pub async fn unpacked(mut self) -> Result<Self, Failure> {
        if self.leased.iter().all(|leased| leased.delivery.message().compression.is_none()) {
            return Ok(self);
        }
        let (broker, mut bytes) = (self.broker.clone(), 0);
        let unpack = move |_: &_| {
            self.leased.retain_mut(|Leased { delivery, receipt, .. }| {
                let message = &mut delivery.original.message;
                let update = if bytes >= REPLY_BYTES {
                    LeaseUpdate::GiveBack
                } else if reads::unpack(message).is_ok() {
                    bytes += message.body.len();
                    return true;
                } else {
                    bytes = REPLY_BYTES;
                    LeaseUpdate::Unreadable
                };
                drop(self.broker.update_lease(self.group.clone(), *receipt, update));
                false
            });
            Ok(self)
        };
        broker.read(unpack).await
    }
}

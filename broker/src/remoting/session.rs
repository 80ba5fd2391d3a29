//! What the handlers of one connection share, and how a stored message looks on that connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use halfmoon_protocol::remoting::SysFlag;
use halfmoon_protocol::remoting::record::{Record, ipv4_or_placeholder};
use halfmoon_protocol::{Name, OffsetId, Position, Properties, QueueId, properties};
use halfmoon_store::{Original, Queue};
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::Rejection;
use crate::access::Denied;
use crate::broker::Broker;
use crate::clients::Peer;
use crate::ports::{Advertised, Link};
use crate::reads::Delivery;

/// The region that clients write into their traces. They skip a message that names none.
pub const REGION: &str = "DefaultRegion";
/// Bounds the threads, and the results in memory, that one connection can tie up.
const DISK_READS_AT_ONCE: usize = 4;

pub struct Session {
    pub broker: Arc<Broker>,
    pub peer: Arc<Peer>,
    pub link: Arc<Link>,
    /// The broker's address as this client should dial it.
    pub advertised: String,
    /// The same address, as records and offset ids can carry it.
    pub store_host: SocketAddr,
    pub unsupported_seen: Mutex<HashSet<i16>>,
    /// Until when a failed sign-in is answered without another try, and with what.
    pub unheard: Mutex<Option<(Instant, Denied)>>,
    /// The properties that every delivery gains.
    broker_properties: Properties,
    pub(super) disk_reads: Semaphore,
}

impl Session {
    pub fn new(broker: Arc<Broker>, peer: Arc<Peer>, link: Arc<Link>) -> Self {
        let (settings, local) = (&broker.settings, link.local.ip());
        let own = || Advertised::of(settings, broker.addresses);
        let advertised = link.relay.as_deref().cloned().unwrap_or_else(own);
        let added = [(properties::CLUSTER, &*settings.cluster_name), (properties::REGION, REGION)];
        Self {
            broker_properties: added.into_iter().collect(),
            broker,
            peer,
            link,
            advertised: advertised.to_dial(local),
            store_host: ipv4_or_placeholder(advertised.in_numbers(local)).into(),
            unsupported_seen: Mutex::default(),
            unheard: Mutex::default(),
            disk_reads: Semaphore::new(DISK_READS_AT_ONCE),
        }
    }

    /// Runs `read` where it may wait for the disk.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&halfmoon_store::Store) -> halfmoon_store::Result<T> + Send + 'static,
    ) -> Result<T, Rejection> {
        let _turn = self.disk_reads.acquire().await;
        Ok(self.broker.read(read).await?)
    }

    /// The queue that a request names, if there is one.
    pub fn queue(&self, topic: &str, id: QueueId) -> Option<Queue> {
        self.broker.store.topic(topic)?.queue(id)
    }

    pub fn offset_id(&self, position: Position) -> OffsetId {
        OffsetId { broker: self.store_host, position }
    }

    /// `delivery` as a client reads it from `topic`, which for a redelivery is not its message's own.
    pub fn record(&self, delivery: Delivery, topic: &Name) -> Record {
        let Original { mut message, due, half } = delivery.original;
        if let Some(first) = delivery.first {
            let original_topic = Name::new(message.original_topic());
            message.properties.set(properties::ORIGINAL_TOPIC, &original_topic);
            let first_id = self.offset_id(first).to_string();
            message.properties.set_if_absent(properties::ORIGINAL_OFFSET_ID, &first_id);
        }
        if let Some(due) = due
            && super::send::TIMERS.iter().any(|timer| message.properties.get(timer).is_some())
        {
            message.properties.set(properties::TIMER_SPENT, &due.0.to_string());
        }
        message.properties.append(&self.broker_properties);
        message.topic.clone_from(topic);
        Record {
            message,
            queue: delivery.queue.id,
            offset: delivery.offset,
            position: delivery.position,
            transaction: if half.is_some() { SysFlag::COMMITTED } else { SysFlag::default() },
            stored_at: delivery.published_at,
            store_host: self.store_host,
            redeliveries: delivery.redeliveries,
        }
    }

    /// The body of a response that carries `deliveries`.
    pub fn records(&self, deliveries: Vec<Delivery>, topic: &Name) -> Vec<u8> {
        let records = deliveries.into_iter().map(|delivery| self.record(delivery, topic));
        Record::encode_all(&records.collect::<Vec<_>>())
    }
}

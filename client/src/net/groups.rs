//! The groups that a client is in: what its heartbeats say, and where brokers' requests go.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;

use halfmoon_protocol::remoting::bodies::{self, BrokerQueue};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, Kind, headers};
use halfmoon_protocol::{Name, QueueOffset, properties};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};

use super::Connection;
use crate::{BoxError, JoinError};

/// A broker's question about a transaction.
pub(crate) struct Check {
    pub asker: Arc<Connection>,
    pub header: headers::CheckTransaction,
    pub half: Record,
}

/// News for a consumer.
pub(crate) enum GroupEvent {
    MembersChanged,
    OffsetsReset(Vec<(BrokerQueue, QueueOffset)>),
}

type ConsumerEntry = (bodies::Consumer, mpsc::UnboundedSender<GroupEvent>);

pub(crate) struct Groups {
    pub client: Name,
    /// Asks for routes and heartbeats to be renewed ahead of time.
    pub trouble: Notify,
    producers: Mutex<BTreeMap<Name, mpsc::Sender<Check>>>,
    consumers: Mutex<BTreeMap<Name, ConsumerEntry>>,
}

impl Groups {
    pub(super) fn new(client: Name) -> Self {
        let (trouble, producers, consumers) = Default::default();
        Self { client, trouble, producers, consumers }
    }

    pub fn add_producer(&self, group: &Name, checks: mpsc::Sender<Check>) -> Result<(), JoinError> {
        add(&mut self.producers.lock(), group.clone(), checks)
    }

    pub fn add_consumer(
        &self,
        consumer: bodies::Consumer,
        events: mpsc::UnboundedSender<GroupEvent>,
    ) -> Result<(), JoinError> {
        add(&mut self.consumers.lock(), consumer.group.clone(), (consumer, events))
    }

    /// Forgets the group, and gives the request that tells a broker so.
    pub fn remove_producer(&self, group: &Name) -> Frame {
        self.producers.lock().remove(group);
        self.farewell(Some(group.clone()), None)
    }

    /// Forgets the group, and gives the request that tells a broker so.
    pub fn remove_consumer(&self, group: &Name) -> Frame {
        self.consumers.lock().remove(group);
        self.farewell(None, Some(group.clone()))
    }

    fn farewell(&self, producer_group: Option<Name>, consumer_group: Option<Name>) -> Frame {
        let client = self.client.clone();
        let header = headers::Unregister { client, producer_group, consumer_group };
        Frame::request(request::UNREGISTER, &header)
    }

    pub(super) fn heartbeat(&self) -> Frame {
        let producer = |group: &Name| bodies::Producer { group: group.clone() };
        let producers = self.producers.lock().keys().map(producer).collect();
        let consumers = self.consumers.lock().values().map(|(data, _)| data.clone()).collect();
        let heartbeat = bodies::Heartbeat { client: self.client.clone(), producers, consumers };
        Frame::request(request::HEARTBEAT, &()).with_json(&heartbeat)
    }

    /// Members may have come and gone unannounced while there was no connection.
    pub(super) fn on_reconnect(&self) {
        for (_, events) in self.consumers.lock().values() {
            let _ = events.send(GroupEvent::MembersChanged);
        }
    }

    pub(super) fn on_request(&self, from: &Arc<Connection>, frame: Frame) {
        let handled = match frame.code {
            request::CHECK_TRANSACTION => self.on_check(from, &frame),
            request::MEMBERS_CHANGED => self.on_members_changed(&frame),
            request::OFFSETS_RESET => self.on_offsets_reset(&frame),
            _ if frame.kind == Kind::OneWay => Ok(()),
            code => {
                let why = format!("the Rust client does not serve request {code}");
                from.respond(&frame, Frame::failure(response::NOT_SUPPORTED, why));
                Ok(())
            }
        };
        if let Err(error) = handled {
            tracing::warn!(code = frame.code, %error, "ignored an unreadable request from a broker");
        }
    }

    fn on_check(&self, from: &Arc<Connection>, frame: &Frame) -> Result<(), BoxError> {
        let half = Record::decode(&mut frame.body.clone())?;
        let group = half.message.properties.get(properties::PRODUCER_GROUP).unwrap_or_default();
        if let Some(checks) = self.producers.lock().get(group) {
            // A check that finds the queue full goes unanswered, and the broker asks again.
            let _ = checks.try_send(Check { asker: from.clone(), header: frame.header()?, half });
        }
        Ok(())
    }

    fn on_members_changed(&self, frame: &Frame) -> Result<(), BoxError> {
        let headers::GroupName { group } = frame.header()?;
        self.tell_consumer(&group, GroupEvent::MembersChanged);
        Ok(())
    }

    fn on_offsets_reset(&self, frame: &Frame) -> Result<(), BoxError> {
        let group = frame.fields.get("group").ok_or("it names no group")?;
        let offsets = bodies::parse_offset_table(&frame.body).ok_or("it has no offset table")?;
        self.tell_consumer(group, GroupEvent::OffsetsReset(offsets));
        Ok(())
    }

    fn tell_consumer(&self, group: &str, event: GroupEvent) {
        if let Some((_, events)) = self.consumers.lock().get(group) {
            let _ = events.send(event);
        }
    }
}

fn add<Member>(
    members: &mut BTreeMap<Name, Member>,
    group: Name,
    member: Member,
) -> Result<(), JoinError> {
    match members.entry(group) {
        Entry::Occupied(entry) => Err(JoinError::AlreadyJoined(entry.key().clone())),
        Entry::Vacant(entry) => {
            entry.insert(member);
            Ok(())
        }
    }
}

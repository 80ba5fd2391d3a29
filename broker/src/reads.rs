//! Reading messages for consumers and tools: a page of a queue, one position, or a key.

use std::io;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use halfmoon_protocol::filter::Filter;
use halfmoon_protocol::{Message, Position, QueueOffset, Timestamp, limits, names};
use halfmoon_store::tables::{Sweeps, Topic};
use halfmoon_store::{
    Error, Event, Happening, Original, Queue, QueueEntry, Reader, Record, Result, Store,
};

/// A page ends after this much, though it always has room for one message.
pub const PAGE_BYTES: usize = 512 << 10;
/// How many entries one read looks at for a filter, so that one which matches nothing stays cheap.
const FILTERED_ENTRIES: u64 = 1024;
/// What a compressed body may expand to.
pub const UNPACKED_BYTES: usize = 4 * limits::BODY_BYTES;

/// Undoes a Remoting producer's compression, which few gRPC SDKs could.
pub fn unpack(message: &mut Message) -> io::Result<()> {
    if let Some(codec) = message.compression {
        message.body = halfmoon_client::decompress(codec, &message.body, UNPACKED_BYTES)?.into();
        message.compression = None;
    }
    Ok(())
}

/// A message as it stands at one position.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub position: Position,
    /// For a redelivery, the message's first position.
    pub first: Option<Position>,
    pub queue: Queue,
    pub offset: QueueOffset,
    pub published_at: Timestamp,
    pub redeliveries: u32,
    pub original: Original,
}

impl Delivery {
    /// The record at `position`, with no offset yet.
    pub fn of(reader: &mut Reader<'_>, position: Position, record: Record) -> Result<Self> {
        let Record { queue, stored_at, redeliveries, content } = record;
        let first = content.first();
        let (offset, original) = (QueueOffset(0), reader.original(content)?);
        Ok(Self { position, first, queue, offset, published_at: stored_at, redeliveries, original })
    }

    /// The record at `position`, which something else in the store refers to.
    pub fn at(reader: &mut Reader<'_>, position: Position) -> Result<Self> {
        let record = reader.referred_record(position)?;
        Self::of(reader, position, record)
    }

    /// The same, if what refers to it does not keep it from expiring.
    pub fn unless_expired(reader: &mut Reader<'_>, position: Position) -> Result<Option<Self>> {
        match Self::at(reader, position) {
            Err(Error::Expired) => Ok(None),
            delivery => delivery.map(Some),
        }
    }

    pub fn message(&self) -> &Message {
        &self.original.message
    }

    /// This delivery with its place in its queue, if `history` says that it has one.
    fn published(self, history: &[Event]) -> Option<Self> {
        let (id, offset, published_at) = Event::publication(history)?;
        Some(Self { queue: Queue { id, ..self.queue }, offset, published_at, ..self })
    }
}

/// What a consumer asks of a queue.
#[derive(Clone)]
pub struct PageRequest {
    pub queue: Queue,
    pub from: QueueOffset,
    pub max_messages: usize,
    pub filter: Arc<Filter>,
    /// The different filters that the other members of its group have for this topic.
    pub rivals: Vec<Arc<Filter>>,
}

pub struct Page {
    pub deliveries: Vec<Delivery>,
    /// The records that only a rival wants.
    pub passed_over: Vec<Position>,
    /// One past the last entry that was looked at.
    pub next: QueueOffset,
}

impl PageRequest {
    /// A request without a filter.
    pub fn all(queue: Queue, from: QueueOffset, max_messages: usize) -> Self {
        Self { queue, from, max_messages, filter: Filter::All.into(), rivals: Vec::new() }
    }

    /// Reads from `self.from`, which must be within the queue's `offsets`. If retention trims
    /// them meanwhile, the page ends there, and the next request is below the start.
    pub fn read(&self, mut reader: Reader<'_>, offsets: &Range<QueueOffset>) -> Result<Page> {
        let span = match *self.filter {
            Filter::All => self.max_messages as u64,
            _ => FILTERED_ENTRIES,
        };
        let until = offsets.end.min(QueueOffset(self.from.0 + span));
        let entries = match reader.entries(self.queue, self.from..until) {
            Err(Error::Expired) => Vec::new(),
            entries => entries?,
        };
        let deliveries = Vec::with_capacity(entries.len().min(self.max_messages));
        let mut page = Page { deliveries, passed_over: Vec::new(), next: self.from };
        let mut bytes = 0;
        for QueueEntry { position, tag, published_at } in entries {
            if bytes >= PAGE_BYTES || page.deliveries.len() == self.max_messages {
                break;
            }
            let offset = page.next;
            page.next = offset.next();
            if !self.filter.may_match(tag) && !self.rivals.iter().any(|rival| rival.may_match(tag))
            {
                continue;
            }
            let Some(delivery) = Delivery::unless_expired(&mut reader, position)? else {
                return match reader.entry(self.queue, offset)? {
                    Some(_) => Err(Error::Damaged("a kept record")),
                    None => Ok(Page { next: offset, ..page }),
                };
            };
            let Message { properties, body, .. } = delivery.message();
            bytes += properties.as_wire().len() + body.len();
            if self.filter.matches(properties) {
                page.deliveries.push(Delivery {
                    queue: self.queue,
                    offset,
                    published_at,
                    ..delivery
                });
            } else if self.rivals.iter().any(|rival| rival.matches(properties)) {
                page.passed_over.push(position);
            }
        }
        Ok(page)
    }
}

/// The record at `position`, if it has been published or only waits for its timer. A half that is
/// not committed stays hidden, since applications take a hit as proof that it was.
pub fn view(store: &Store, position: Position) -> Result<Option<Delivery>> {
    let mut reader = store.reader();
    // First, since a record that is still there afterwards had all of its history.
    let history = store.history(position)?;
    if reader.record(position)?.is_none() {
        return Ok(None);
    }
    let Some(delivery) = Delivery::unless_expired(&mut reader, position)? else { return Ok(None) };
    let is_half = delivery.first.is_none() && delivery.original.half.is_some();
    let is_recalled = history.iter().any(|event| event.what == Happening::Recalled);
    let waiting = (!is_half && !is_recalled).then(|| delivery.clone());
    Ok(delivery.published(&history).or(waiting))
}

/// Whether `position` is in the part of the log that retention has dropped.
pub fn is_dropped(store: &Store, position: Position) -> Result<bool> {
    Ok(store.get::<Sweeps>(&())?.unwrap_or_default().has_dropped(position, store.log_start()))
}

/// The originals that have `key` as their id or as a key, newest first, whatever has become of them.
pub fn originals_with_key<'a>(
    store: &'a Store,
    key: &'a str,
    stored: RangeInclusive<Timestamp>,
) -> Result<impl Iterator<Item = Result<Delivery>> + 'a> {
    let mut reader = store.reader();
    let read = move |position: Result<Position>| Delivery::unless_expired(&mut reader, position?);
    let found = store.look_up(key, stored)?.map(read).filter_map(Result::transpose);
    Ok(found.filter(move |found| {
        let Ok(found) = found else { return true };
        found.message().id_and_keys().any(|other| other == key)
    }))
}

/// Looks for the deliveries in one topic that have an id or a key.
pub struct KeyQuery {
    pub topic: Arc<Topic>,
    pub key: String,
    /// When they were published.
    pub period: RangeInclusive<Timestamp>,
    pub max_messages: usize,
}

impl KeyQuery {
    /// Leaves room in a frame for one more message of the largest size.
    pub const RESULT_BYTES: usize = 8 << 20;

    /// The newest matches, including redeliveries if the topic is a retry or dead-letter topic.
    pub fn run(&self, store: &Store) -> Result<Vec<Delivery>> {
        let (mut found, mut bytes) = (Vec::new(), 0);
        for original in originals_with_key(store, &self.key, Timestamp(0)..=*self.period.end())? {
            let original = original?;
            let mut positions = vec![original.position];
            if names::owning_group(&self.topic.name).is_some() {
                let history = store.history(original.position)?;
                positions.extend(history.iter().filter_map(|event| event.what.redelivery()));
            } else if original.queue.topic != self.topic.id {
                continue;
            }
            for position in positions.into_iter().rev() {
                let Some(delivery) = view(store, position)? else { continue };
                if delivery.queue.topic == self.topic.id
                    && self.period.contains(&delivery.published_at)
                {
                    bytes += delivery.message().body.len();
                    found.push(delivery);
                    if found.len() >= self.max_messages || bytes >= Self::RESULT_BYTES {
                        return Ok(found);
                    }
                }
            }
        }
        Ok(found)
    }
}

//! A hash of what a store means, whatever its files look like. Stores that were given the same
//! commands have the same digest, however those were batched, and whenever they were restarted.

use std::hash::{Hash, Hasher};

use halfmoon_protocol::QueueOffset;
use xxhash_rust::xxh3::Xxh3;

use crate::format::keys::Key;
use crate::format::tables::{Counters, Head, IndexSegments, Segments, Table};
use crate::format::{Family, encode_value, history};
use crate::{Result, Store};

/// The tables that describe this store's own files.
const LOCAL_TABLES: [u8; 3] = [Counters::PREFIX, Segments::PREFIX, IndexSegments::PREFIX];
const ENTRIES_AT_ONCE: u64 = 4096;

impl Store {
    /// Reads everything, and means nothing if the store is written to meanwhile.
    pub fn digest(&self) -> Result<u128> {
        let mut hash = Xxh3::new();
        let everything = || Vec::new()..=vec![u8::MAX; 64];
        if let Some(Head { next_position, log_start, next_id, .. }) = self.get::<Counters>(&())? {
            (next_position, log_start, next_id).hash(&mut hash);
        }
        let add_row = |key: &[u8], value: &[u8]| {
            if !key.first().is_some_and(|prefix| LOCAL_TABLES.contains(prefix)) {
                (key, value).hash(&mut hash);
            }
            Ok(())
        };
        self.0.db.scan(Family::Tables, everything(), add_row).collect::<Result<()>>()?;
        let add_kept = |position: &[u8], chunk: &[u8]| {
            (position, chunk).hash(&mut hash);
            Ok(())
        };
        self.0.db.scan(Family::Kept, everything(), add_kept).collect::<Result<()>>()?;

        // A bucket's values, one after another, are its events however batches have cut them up.
        let mut last_bucket = None;
        let add_events = |key: &[u8], events: &[u8]| {
            let (bucket, _batch) = history::BucketKey::decode(key)?;
            if last_bucket.replace(bucket) != Some(bucket) {
                hash.write_u64(bucket);
            }
            hash.update(events);
            Ok(())
        };
        self.0.db.scan(Family::History, everything(), add_events).collect::<Result<()>>()?;

        let mut bytes = Vec::new();
        for record in self.reader().records_from(self.log_start()) {
            let (position, record) = record?;
            bytes.clear();
            record.encode(&mut bytes);
            (position, &bytes).hash(&mut hash);
        }

        for queue in self.filled_queues() {
            let offsets = self.offsets(queue);
            (queue, &offsets).hash(&mut hash);
            for first in (offsets.start.0..offsets.end.0).step_by(ENTRIES_AT_ONCE as usize) {
                let part =
                    QueueOffset(first)..QueueOffset(first + ENTRIES_AT_ONCE).min(offsets.end);
                hash.update(&encode_value(&self.reader().entries(queue, part)?));
            }
        }
        Ok(hash.digest128())
    }
}

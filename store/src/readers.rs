//! Which groups have an offset in each topic. The table is sorted by group, so the writer keeps it
//! the other way round in memory.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::format::keys::{Bounded, GroupId, Key, Queue, TopicId};
use crate::format::tables::{self, Group, Offsets, Table};
use crate::{Catalog, Result, Store, Writer};

pub(crate) struct Readers(BTreeSet<(TopicId, GroupId)>);

impl Readers {
    pub fn load(store: &Store) -> Result<Self> {
        let rows = store.scan::<Offsets>(tables::all());
        let pairs = rows.map(|row| row.map(|((group, queue), _)| (queue.topic, group)));
        pairs.collect::<Result<_>>().map(Self)
    }

    /// Is shown every row that is put, so that no way of storing an offset can be overlooked.
    pub fn observe<T: Table>(&mut self, mut key: &[u8]) {
        if T::PREFIX == Offsets::PREFIX
            && let Some((_, (group, queue))) = <(u8, (GroupId, Queue))>::read(&mut key)
        {
            self.0.insert((queue.topic, group));
        }
    }

    pub fn forget_deleted(&mut self, Catalog { topics, groups, .. }: &Catalog) {
        self.0.retain(|&(topic, group)| {
            topics.numbered(topic).is_some() && groups.numbered(group).is_some()
        });
    }
}

impl Writer {
    /// The groups that have an offset in `topic`, oldest first.
    pub fn readers(&self, topic: TopicId) -> Vec<Arc<Group>> {
        let pairs = self.readers.0.range((topic, GroupId::FIRST)..=(topic, GroupId::LAST));
        pairs.filter_map(|&(_, group)| self.catalog().groups.numbered(group).cloned()).collect()
    }
}

//! Topics and groups, held in memory because nearly every request names one.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use halfmoon_protocol::Name;

use crate::format::keys::{GroupId, TopicId};
use crate::format::tables::{Group, Topic};

#[derive(Clone, Default)]
pub struct Catalog {
    pub topics: Registry<TopicId, Topic>,
    pub groups: Registry<GroupId, Group>,
    /// Rises with every change, so that a copy can tell that it is out of date.
    pub revision: u64,
}

#[derive(Clone)]
pub(crate) enum Change {
    PutTopic(Arc<Topic>),
    DeleteTopic(Arc<Topic>),
    PutGroup(Arc<Group>),
    DeleteGroup(Arc<Group>),
}

impl Catalog {
    pub(crate) fn apply(&mut self, change: Change) {
        self.revision += 1;
        match change {
            Change::PutTopic(topic) => self.topics.put(topic.id, topic.name.clone(), topic),
            Change::DeleteTopic(topic) => self.topics.remove(topic.id, &topic.name),
            Change::PutGroup(group) => self.groups.put(group.id, group.name.clone(), group),
            Change::DeleteGroup(group) => self.groups.remove(group.id, &group.name),
        }
    }
}

/// Things that are found by name or by number.
#[derive(Clone)]
pub struct Registry<Id, Item> {
    by_name: HashMap<Name, Arc<Item>>,
    by_id: HashMap<Id, Arc<Item>>,
}

impl<Id, Item> Default for Registry<Id, Item> {
    fn default() -> Self {
        Self { by_name: HashMap::default(), by_id: HashMap::default() }
    }
}

impl<Id: Copy + Eq + Hash, Item> Registry<Id, Item> {
    pub fn named(&self, name: &str) -> Option<&Arc<Item>> {
        self.by_name.get(name)
    }

    pub fn numbered(&self, id: Id) -> Option<&Arc<Item>> {
        self.by_id.get(&id)
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// Every item, in order of name.
    pub fn sorted(&self) -> Vec<Arc<Item>> {
        let mut items: Vec<_> = self.by_name.iter().collect();
        items.sort_unstable_by_key(|&(name, _)| name);
        items.into_iter().map(|(_, item)| item.clone()).collect()
    }

    fn put(&mut self, id: Id, name: Name, item: Arc<Item>) {
        self.by_name.insert(name, item.clone());
        self.by_id.insert(id, item);
    }

    fn remove(&mut self, id: Id, name: &str) {
        self.by_name.remove(name);
        self.by_id.remove(&id);
    }
}

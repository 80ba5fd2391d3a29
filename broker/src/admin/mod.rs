//! What operators can see and do. Each operation is written once, here, for every front end.
//!
//! An operation reads the store, decides whether the wish is safe, and proposes commands. It takes
//! and returns the types of [`halfmoon_protocol::api`].

mod audit;
mod backup;
mod cluster;
mod content;
mod counts;
mod dead_letters;
mod doctor;
mod error;
mod export;
mod groups;
mod jobs;
mod metrics;
mod owed;
pub(crate) mod progress;
mod retention;
mod search;
mod status;
mod survey;
mod timeline;
mod topics;
mod trace;
mod transactions;
mod users;

use std::net::IpAddr;
use std::sync::Arc;

use halfmoon_protocol::names::is_tools_group;
use halfmoon_protocol::{Message, OffsetId, Position};
use halfmoon_store::Store;
use halfmoon_store::tables::{Group, Topic};

pub use self::error::AdminError;
pub use self::search::DEFAULT_PAGE_ITEMS;
pub use self::users::StoredUsers;
use crate::Settings;
use crate::broker::Broker;

type Result<T> = std::result::Result<T, AdminError>;

/// A cheap clone.
#[derive(Clone)]
pub struct Admin {
    broker: Arc<Broker>,
    /// Where the caller has reached this machine.
    reached: IpAddr,
}

impl Admin {
    pub fn new(broker: Arc<Broker>) -> Self {
        Self { reached: broker.addresses.broker.ip(), broker }
    }

    pub fn reached_at(self, reached: IpAddr) -> Self {
        Self { reached, ..self }
    }

    fn settings(&self) -> &Settings {
        &self.broker.settings
    }

    /// Runs `read` where it may wait for the disk.
    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self, &Store) -> halfmoon_store::Result<T> + Send + 'static,
    ) -> Result<T> {
        let admin = self.clone();
        Ok(self.broker.read(move |store| read(&admin, store)).await?)
    }

    /// The id that applications see, and the offset id of the record at `position`.
    fn ids(&self, position: Position, message: &Message) -> (String, String) {
        let offset_id = self.offset_id(position);
        (message.id().unwrap_or(&offset_id).into(), offset_id)
    }

    fn offset_id(&self, position: Position) -> String {
        OffsetId { broker: self.broker.id_address(self.reached), position }.to_string()
    }

    /// Reads the store once it has every offset that consumers have reported.
    async fn read_current<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Store) -> halfmoon_store::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.broker.write_offsets().await?;
        Ok(self.broker.read(read).await?)
    }

    fn find_topic(&self, name: &str) -> Result<Arc<Topic>> {
        let store = &self.broker.store;
        store.topic(name).ok_or_else(|| {
            let topics = store.catalog().topics.sorted();
            AdminError::not_found("topic", name, topics.iter().map(|topic| &topic.name))
        })
    }

    fn find_group(&self, name: &str) -> Result<Arc<Group>> {
        let store = &self.broker.store;
        store.group(name).ok_or_else(|| {
            let groups = store.catalog().groups.sorted();
            AdminError::not_found("group", name, groups.iter().map(|group| &group.name))
        })
    }
}

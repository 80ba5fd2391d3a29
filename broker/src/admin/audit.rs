//! Writing and reading the audit record.

use halfmoon_protocol::api::{self, Act};
use halfmoon_store::tables::{Actor, Audit, AuditEntry, Deed};
use tracing::info;

use super::{Admin, Result, search};
use crate::rules::{Audited, Command};

impl Admin {
    /// One page of the audit record, newest first.
    pub async fn audit(&self, page: api::PageRequest) -> Result<api::Page<api::AuditEntry>> {
        let limit = search::limit(page)?;
        if self.broker.shards().is_some() {
            return self.audit_until(page.from.unwrap_or(u64::MAX), limit).await;
        }
        self.read(move |_, store| {
            let rows = store.scan_backwards::<Audit>(0..=page.from.unwrap_or(u64::MAX));
            newest_first(rows.map(|row| row.map(describe)), limit, |entry| entry.id)
        })
        .await
    }

    /// A shard's pages go by time, which all shards have in common, and end between two instants.
    async fn audit_until(&self, until: u64, limit: usize) -> Result<api::Page<api::AuditEntry>> {
        self.read(move |_, store| {
            let mut items: Vec<api::AuditEntry> = Vec::new();
            for row in store.scan_backwards::<Audit>(0..=u64::MAX) {
                let entry = describe(row?);
                if items.len() >= limit && items.last().is_some_and(|last| entry.at < last.at) {
                    return Ok(api::Page { items, next: Some(entry.at.0) });
                }
                items.extend((entry.at.0 <= until).then_some(entry));
            }
            Ok(api::Page { items, next: None })
        })
        .await
    }

    /// Applies `command` and records it, in one write.
    pub async fn audited(
        &self,
        actor: Actor,
        act: Act,
        subject: &str,
        detail: String,
        command: impl Into<Command>,
    ) -> Result<()> {
        let deed = Deed { actor, act, subject: subject.into(), detail };
        self.broker.propose(Audited::new(deed.clone(), command)).await?;
        info!(who = ?deed.actor.who, ?act, subject, detail = ?deed.detail, "an operator acted");
        Ok(())
    }
}

/// A page of things that have a `number`.
pub fn newest_first<Item>(
    items: impl Iterator<Item = halfmoon_store::Result<Item>>,
    limit: usize,
    number: impl Fn(Item) -> u64,
) -> halfmoon_store::Result<api::Page<Item>> {
    let mut items = items.take(limit + 1).collect::<halfmoon_store::Result<Vec<_>>>()?;
    let next = items.split_off(limit.min(items.len())).pop().map(number);
    Ok(api::Page { items, next })
}

pub fn describe_actor(Actor { who, address, via, why }: Actor) -> api::Actor {
    api::Actor { who, address, via, why }
}

fn describe((id, AuditEntry { at, deed, job }): (u64, AuditEntry)) -> api::AuditEntry {
    let Deed { actor, act, subject, detail } = deed;
    let (actor, job) = (describe_actor(actor), job.map(|job| job.0));
    api::AuditEntry { id, at, actor, act, subject, detail, job, shard: None }
}

//! How much waits for an operator, from the counts that the rules keep.

use halfmoon_protocol::{Name, api, limits};
use halfmoon_store::Store;
use halfmoon_store::tables::{
    self, DeadLetterCounts, DeadLetters, Row, RunningJobs, TransactionCount, TransactionCounts,
};

use super::{Admin, Result};

impl Admin {
    pub async fn counts(&self) -> Result<api::Counts> {
        self.read(|admin, store| {
            let describe = |(producer_group, count): Row<TransactionCounts>| {
                let TransactionCount { open, checked, parked, conflicts } = count;
                let online = admin.broker.clients.producers(&producer_group).len();
                api::TransactionCounts { producer_group, online, open, checked, parked, conflicts }
            };
            let running = store.scan::<RunningJobs>(tables::all()).map(|row| row.map(|_| 1));
            Ok(api::Counts {
                transactions: transactions(store)?.into_iter().map(describe).collect(),
                dead_letters: dead_letters(store)?,
                running_jobs: running.sum::<halfmoon_store::Result<_>>()?,
            })
        })
        .await
    }
}

/// The producer groups that have unsettled transactions, by name.
pub fn transactions(store: &Store) -> halfmoon_store::Result<Vec<Row<TransactionCounts>>> {
    // Keys sort by length first.
    let too_long = "-".repeat(limits::PRODUCER_GROUP_NAME_BYTES + 1);
    let rows = store.scan::<TransactionCounts>(Name::default()..=too_long.into());
    let mut rows = rows.collect::<halfmoon_store::Result<Vec<_>>>()?;
    rows.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(rows)
}

fn dead_letters(store: &Store) -> halfmoon_store::Result<Vec<api::DeadLetterCount>> {
    let mut counts = Vec::new();
    for row in store.scan::<DeadLetterCounts>(tables::all()) {
        let (id, count) = row?;
        let group = store.catalog().groups.numbered(id).map(|group| group.name.clone());
        // A running job may have closed the first one since.
        let (_, last) = tables::under(id).into_inner();
        let first = store.scan::<DeadLetters>((id, count.first)..=last).next().transpose()?;
        if let (Some(group), Some((_, first))) = (group, first) {
            counts.push(api::DeadLetterCount { group, open: count.open, oldest_at: first.died_at });
        }
    }
    counts.sort_by(|one, other| one.group.cmp(&other.group));
    Ok(counts)
}

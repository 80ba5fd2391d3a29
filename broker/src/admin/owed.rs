//! Deleting a topic or a group, which needs force while anything is [owed](crate::rules::Owed).

use halfmoon_protocol::api::{self, Act};
use halfmoon_protocol::{Name, QueueId, names};
use halfmoon_store::tables::Actor;

use super::{Admin, AdminError, Result};
use crate::broker::Failure;
use crate::rules::{Command, CountOwed, DeleteGroup, DeleteTopic, Owed, Refusal, UnlessOwed};

impl Admin {
    /// The question of what the queues of `topic` owe, from one on.
    pub(super) fn owed_by(&self, topic: &Name, from: QueueId) -> CountOwed {
        let awaits_reader = !names::is_built_in_topic(topic, &self.settings().cluster_name);
        CountOwed::Queues { topic: topic.clone(), from, awaits_reader }
    }

    /// Deletes what `subject` asks about, which has this many members `online`.
    pub(super) async fn delete(
        &self,
        subject: CountOwed,
        online: usize,
        how: api::Deletion,
        actor: Actor,
    ) -> Result<()> {
        let (kind, act, name, command): (_, _, _, Command) = match subject.clone() {
            CountOwed::Queues { topic, .. } => {
                ("topic", Act::DeleteTopic, topic.clone(), DeleteTopic(topic).into())
            }
            CountOwed::Group(group) => {
                ("group", Act::DeleteGroup, group.clone(), DeleteGroup(group).into())
            }
        };
        let refuse = |owed| AdminError::StillOwed { kind, name: name.clone(), owed };
        let mut owed = self.broker.propose(subject.clone()).await?;
        owed.0.push((online as u64, "connected member"));
        if !how.force && !owed.is_nothing() {
            return Err(refuse(owed));
        }
        if how.dry_run {
            return Ok(());
        }
        let command = if how.force { command } else { UnlessOwed::new(subject, command).into() };
        let deleted = self.audited(actor, act, &name, format!("dropped {owed}"), command).await;
        deleted.map_err(|error| error.or_owed(refuse))
    }
}

impl AdminError {
    /// This error, in the words of `refuse` if it is that something is still owed.
    pub(super) fn or_owed(self, refuse: impl FnOnce(Owed) -> Self) -> Self {
        match self {
            Self::Failed(Failure::Refused(Refusal::StillOwed(owed))) => refuse(owed),
            other => other,
        }
    }
}

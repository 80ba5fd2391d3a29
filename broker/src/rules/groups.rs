//! Consumer groups. One comes into being, with its retry topic, when it is first named.

use std::sync::Arc;

use halfmoon_protocol::{Name, limits, names};
use halfmoon_store::tables::{Absences, Group, GroupConfig, GroupMode};
use serde::{Deserialize, Serialize};

use super::{Refusal, Rule, State, Stop};

/// Records how a group's members consume, which decides whether a replay can reach them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JoinGroup {
    pub group: Name,
    pub mode: GroupMode,
}

impl Rule for JoinGroup {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let group = state.group_or_new(&self.group)?;
        if self.mode != GroupMode::Broadcast {
            state.note_presence(group.id)?;
        }
        state.queue_of_group_topic(names::retry_topic(&group.name));
        if group.mode != Some(self.mode) {
            if group.mode == Some(GroupMode::Leases) {
                state.end_leasing(&group, self.mode)?;
            }
            let group = Group::clone(&*state.group(&self.group)?);
            state.store.update_group(Group { mode: Some(self.mode), ..group });
        }
        Ok(())
    }
}

/// Creates a group, or changes its settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ConfigureGroup {
    pub group: Name,
    pub config: GroupConfig,
}

impl Rule for ConfigureGroup {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let group = state.group_or_new(&self.group)?;
        state.store.update_group(Group { config: self.config, ..Group::clone(&group) });
        Ok(())
    }
}

/// Deletes a group with its offsets, retries and dead letters, unless it is wrapped in
/// [`UnlessOwed`](super::UnlessOwed) and there are any.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeleteGroup(pub Name);

impl Rule for DeleteGroup {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let group = state.group(&self.0)?;
        for name in [names::retry_topic(&group.name), names::dead_letter_topic(&group.name)] {
            if let Some(topic) = state.topic(&name).cloned() {
                state.delete_topic(topic)?;
            }
        }
        state.store.delete::<Absences>(&group.id);
        state.store.delete_group(group);
        Ok(())
    }
}

impl State {
    pub(super) fn group(&self, name: &Name) -> Result<Arc<Group>, Refusal> {
        let group = self.store.catalog().groups.named(name);
        group.cloned().ok_or_else(|| Refusal::NoSuchGroup(name.clone()))
    }

    pub(super) fn group_or_new(&mut self, name: &Name) -> Result<Arc<Group>, Refusal> {
        if let Ok(group) = self.group(name) {
            return Ok(group);
        }
        names::Kind::ConsumerGroup.validate(name)?;
        if self.store.catalog().groups.count() >= limits::GROUPS {
            return Err(Refusal::TooManyGroups);
        }
        // Tools find a group by the route of its retry topic.
        self.queue_of_group_topic(names::retry_topic(name));
        Ok(self.store.create_group(name.clone()))
    }
}

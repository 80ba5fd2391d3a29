//! Keeping a shard's topics, groups and users the same as the other shards'.
//!
//! Each name has a [`Revision`], and the strongest wins everywhere, in whatever order they arrive. A
//! deletion is a revision too, so a shard that was away brings nothing back. No other rule knows of
//! this: a change is noticed afterwards, as a difference from what the shard last held. A user
//! also loses whatever the strongest revision did not know to have been withdrawn.
//!
//! A revision is carried out only if nothing is lost by it. Until then the shard keeps what it has.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use halfmoon_protocol::api::Grant;
use halfmoon_protocol::{Name, QueueId, Timestamp};
use halfmoon_store::JobId;
use halfmoon_store::tables::{
    Definition, GroupConfig, Jobs, Order, Revision, Serials, SharedItem, SharedItems, SharedName,
    TopicConfig, User, Users, Withdrawal,
};
use serde::{Deserialize, Serialize};

use super::{
    ConfigureGroup, CountOwed, DeleteGroup, DeleteTopic, Effect, PutTopic, Rule,
    SetDeadLetterReader, StartJob, State, Stop, UnlessOwed, UserRefusal,
};

/// Takes note of changes to these names here, and of another shard's revision where there is one.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reconcile(pub Vec<(SharedName, Option<Revision>)>);

impl Rule for Reconcile {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        self.0.into_iter().try_for_each(|(name, offered)| state.reconcile(name, offered))
    }
}

/// Tells this shard's copy of a topic, once, which groups read it on another shard. If the copy is
/// new they are owed all of it, however long they stay offline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InheritReaders {
    pub shard: Name,
    pub topics: Vec<(Name, Vec<Name>)>,
}

impl Rule for InheritReaders {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        for (name, groups) in self.topics {
            let key = SharedName::Topic(name.clone()).key();
            if let Some(mut item) = state.store.get::<SharedItems>(&key)?
                && let Some(topic) = state.topic(&name).cloned()
                && item.readers_from.insert(self.shard.clone())
            {
                state.store.put::<SharedItems>(&key, &item);
                state.start_in_young_topic(&topic, &groups)?;
            }
        }
        Ok(())
    }
}

/// Starts this shard's part of a job, under the number that the other parts have.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StartJobAs(pub JobId, pub Order);

impl Rule for StartJobAs {
    type Output = JobId;

    fn apply(self, state: &mut State) -> Result<JobId, Stop> {
        let Self(mut id, order) = self;
        while state.store.get::<Jobs>(&id)?.is_some() {
            id.0 += 1;
        }
        StartJob(order).start(state, |state| {
            let mut last = state.store.get::<Serials>(&())?.unwrap_or_default();
            last.job = last.job.max(id.0);
            state.store.put::<Serials>(&(), &last);
            Ok(id)
        })
    }
}

/// The later change is the stronger. Of two shards that made a name unknown to each other, the one
/// with settings beats the one with defaults, then more queues win, and then the older store.
fn strength(revision: &Revision) -> impl Ord + use<> {
    let (has_settings, queues) = match &revision.definition {
        Some(Definition::Topic(it)) => (*it != TopicConfig::with_queues(it.queues()), it.queues()),
        Some(Definition::Group(it)) => (*it != GroupConfig::default(), 0),
        Some(Definition::User(_)) | None => (false, 0),
    };
    (revision.changed_at, has_settings, queues, Reverse(revision.position))
}

/// The stronger revision, less what it did not know to have been withdrawn.
pub fn merge_revisions(one: Revision, other: Revision) -> Revision {
    let (mut strong, weak) =
        if strength(&other) > strength(&one) { (other, one) } else { (one, other) };
    for (what, at) in weak.withdrawn {
        if strong.withdrawn.get(&what).is_none_or(|known| *known < at) {
            withdraw(&mut strong.definition, &what);
            strong.withdrawn.insert(what, at);
        }
    }
    strong
}

fn withdraw(definition: &mut Option<Definition>, what: &Withdrawal) {
    match (what, definition) {
        (Withdrawal::Grant(grant), Some(Definition::User(user))) => {
            user.grants.retain(|it| it != grant);
        }
        (Withdrawal::Grant(_), _) => {}
        (Withdrawal::Secret, definition) => *definition = None,
    }
}

fn withdrawals(before: &Option<Definition>, after: &Option<Definition>) -> Vec<Withdrawal> {
    match (before, after) {
        (Some(Definition::User(before)), Some(Definition::User(after))) => {
            let lost = before.grants.iter().filter(|it| !after.grants.contains(it));
            let secret = (before.secret != after.secret).then_some(Withdrawal::Secret);
            lost.cloned().map(Withdrawal::Grant).chain(secret).collect()
        }
        (Some(Definition::User(_)), _) => vec![Withdrawal::Secret],
        _ => Vec::new(),
    }
}

/// What a change here, from what was `known` to what is `held`, means for all shards. A change to
/// something that is only kept must not bring back what the others have done away with.
fn meant(known: &SharedItem, held: &Option<Definition>) -> Option<Definition> {
    use Definition::Topic;
    let mut agreed = known.agreed.definition.clone();
    match (&known.held, &agreed, held) {
        _ if known.held == agreed => held.clone(),
        (Some(_), None, _) => None,
        (Some(Definition::User(_)), ..) => {
            withdrawals(&known.held, held).iter().for_each(|it| withdraw(&mut agreed, it));
            agreed
        }
        (Some(Topic(before)), Some(Topic(agreed)), Some(Topic(after)))
            if (before.read_queues, before.write_queues)
                == (after.read_queues, after.write_queues) =>
        {
            let TopicConfig { read_queues, write_queues, .. } = *agreed;
            Some(Topic(TopicConfig { read_queues, write_queues, ..after.clone() }))
        }
        _ => held.clone(),
    }
}

impl State {
    fn reconcile(&mut self, name: SharedName, offered: Option<Revision>) -> Result<(), Stop> {
        let (held, position) = (self.definition(&name), self.store.next_position());
        let known = self.store.get::<SharedItems>(&name.key())?;
        let own = match &known {
            None => held.is_some().then(|| Revision {
                changed_at: Timestamp(0),
                position,
                definition: held.clone(),
                withdrawn: BTreeMap::new(),
            }),
            Some(known) if held == known.held || held == known.agreed.definition => {
                Some(known.agreed.clone())
            }
            Some(known) => {
                // It must beat what it replaces, whichever shard's clock is ahead.
                let changed_at = self.now.max(known.agreed.changed_at + Duration::from_millis(1));
                let mut withdrawn = known.agreed.withdrawn.clone();
                let lost = withdrawals(&known.held, &held);
                withdrawn.extend(lost.into_iter().map(|what| (what, changed_at)));
                Some(match meant(known, &held) {
                    // A later date on the same deletion could beat a topic that was made anew.
                    None if known.agreed.definition.is_none() => known.agreed.clone(),
                    definition => Revision { changed_at, position, definition, withdrawn },
                })
            }
        };
        let Some(agreed) = own.into_iter().chain(offered).reduce(merge_revisions) else {
            return Ok(());
        };
        if agreed.definition != held
            && let Err(failure @ Stop::Failed(_)) = self.adopt(&name, agreed.definition.clone())
        {
            return Err(failure);
        }
        let held = self.definition(&name);
        let readers_from = known.filter(|_| held.is_some()).map(|it| it.readers_from);
        let item =
            SharedItem { name, agreed, held, readers_from: readers_from.unwrap_or_default() };
        self.store.put::<SharedItems>(&item.name.key(), &item);
        Ok(())
    }

    fn definition(&self, name: &SharedName) -> Option<Definition> {
        Some(match name {
            SharedName::Topic(name) => Definition::Topic(self.topic(name)?.config.clone()),
            SharedName::Group(name) => Definition::Group(self.group(name).ok()?.config.clone()),
            SharedName::User(name) => Definition::User(self.users.get(name)?.clone()),
        })
    }

    fn adopt(&mut self, name: &SharedName, definition: Option<Definition>) -> Result<(), Stop> {
        let owed_from = |topic: &Name, from| CountOwed::Queues {
            topic: topic.clone(),
            from: QueueId(from),
            awaits_reader: true,
        };
        match (name.clone(), definition) {
            (SharedName::Topic(name), Some(Definition::Topic(config))) => {
                let shrinks = self.topic(&name).is_some_and(|it| it.config.shrinks_to(&config));
                let (owed, put) = (owed_from(&name, config.read_queues), PutTopic { name, config });
                if shrinks { UnlessOwed::new(owed, put).apply(self) } else { put.apply(self) }
            }
            (SharedName::Topic(name), _) => {
                UnlessOwed::new(owed_from(&name, 0), DeleteTopic(name)).apply(self)
            }
            (SharedName::Group(group), Some(Definition::Group(config))) => {
                let reader = config.dead_letter_reader.clone();
                ConfigureGroup { group: group.clone(), config }.apply(self)?;
                SetDeadLetterReader { group, reader }.apply(self)
            }
            (SharedName::Group(name), _) => {
                UnlessOwed::new(CountOwed::Group(name.clone()), DeleteGroup(name)).apply(self)
            }
            (SharedName::User(name), Some(Definition::User(user))) => {
                self.adopt_user(name, Some(user))
            }
            (SharedName::User(name), _) => self.adopt_user(name, None),
        }
    }

    /// Two shards that are apart may each remove one of the last two administrators.
    fn adopt_user(&mut self, name: Name, user: Option<User>) -> Result<(), Stop> {
        let administers = |user: &User| user.grants.contains(&Grant::ADMINISTRATOR);
        let others = self.users.iter().filter(|(other, _)| **other != name).map(|(_, it)| it);
        if self.users.get(&name).is_some_and(administers) && !others.chain(&user).any(administers) {
            return Err(UserRefusal::NoAdministrator.into());
        }
        match &user {
            Some(user) => {
                self.store.put::<Users>(&name, user);
                self.users.insert(name.clone(), user.clone());
            }
            None => {
                self.store.delete::<Users>(&name);
                self.users.remove(&name);
            }
        }
        self.effects.push(Effect::UsersChanged([(name, user)].into()));
        Ok(())
    }
}

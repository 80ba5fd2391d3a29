//! Users and their grants, and the requests that can be authorised only on a stored message.
//!
//! As long as there are users, one of them is an administrator, so nobody can lock everybody out.

use std::collections::BTreeMap;

use halfmoon_protocol::api::{Grant, NewUser, Permission, Scope};
use halfmoon_protocol::names::Kind;
use halfmoon_protocol::{Name, Position, limits};
use halfmoon_store::tables::{User, Users};
use halfmoon_store::{Content, TopicId};
use serde::{Deserialize, Serialize};

use super::{Command, Effect, Outcome, Refusal, Rule, State, Stop};
use crate::access::{Denied, Need};

/// Why users cannot be changed like that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum UserRefusal {
    #[error(
        "{0:.70?} is not a valid user name; use 1 to {most} ASCII letters, digits or any of - _ . @",
        most = limits::USER_NAME_BYTES
    )]
    InvalidName(Name),
    #[error(
        "the secret of {0} cannot be used; give {least} to {most} bytes, with no control character",
        least = limits::SECRET_BYTES.start(), most = limits::SECRET_BYTES.end()
    )]
    InvalidSecret(Name),
    #[error(
        "{0:.130?} names no topic or group; give a name, or the start of one and then *, as in orders-*"
    )]
    InvalidPattern(Name),
    #[error("nobody publishes to a group; grant publish on a topic, or subscribe on the group")]
    PublishOnGroup,
    #[error("there is a user {0} already; choose another name, or remove that user first")]
    Exists(Name),
    #[error("there is no user {0:.70}; see `halfmoon user list`")]
    NotFound(Name),
    #[error("{user} has no grant of {grant:.160}; see `halfmoon user list` for those that it has")]
    NotGranted { user: Name, grant: String },
    #[error(
        "a broker can have {} users, with {} grants each; remove some, or grant by prefix",
        limits::USERS,
        limits::GRANTS_PER_USER
    )]
    TooMany,
    #[error(
        "that would leave nobody who can manage users; first add an administrator, with \
         `halfmoon user add NAME --admin`"
    )]
    NoAdministrator,
}

impl From<UserRefusal> for Stop {
    fn from(refusal: UserRefusal) -> Self {
        Refusal::User(refusal).into()
    }
}

/// Any change to the users. All of it is made, or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ChangeUsers {
    Add(Vec<NewUser>),
    Grant(Name, Vec<Grant>),
    Revoke(Name, Vec<Grant>),
    Remove {
        name: Name,
        /// Whether it may be the last one, which leaves the broker open to anyone.
        may_open: bool,
    },
}

impl Rule for ChangeUsers {
    type Output = ();

    fn apply(self, state: &mut State) -> Result<(), Stop> {
        let may_open = matches!(self, Self::Remove { may_open: true, .. });
        let changes = self.changes(&state.users)?;
        let kept = state.users.iter().filter(|(name, _)| !changes.contains_key(*name));
        let after: Vec<_> = kept.map(|(_, user)| user).chain(changes.values().flatten()).collect();
        if after.len() > limits::USERS
            || after.iter().any(|user| user.grants.len() > limits::GRANTS_PER_USER)
        {
            return Err(UserRefusal::TooMany.into());
        }
        let is_managed = after.iter().any(|user| user.grants.contains(&Grant::ADMINISTRATOR));
        if !(is_managed || may_open && after.is_empty()) {
            return Err(UserRefusal::NoAdministrator.into());
        }
        for (name, user) in &changes {
            match user {
                Some(user) => {
                    state.store.put::<Users>(name, user);
                    state.users.insert(name.clone(), user.clone());
                }
                None => {
                    state.store.delete::<Users>(name);
                    state.users.remove(name);
                }
            }
        }
        state.effects.push(Effect::UsersChanged(changes));
        Ok(())
    }
}

impl ChangeUsers {
    pub fn names(&self) -> Vec<Name> {
        match self {
            Self::Add(users) => users.iter().map(|user| user.name.clone()).collect(),
            Self::Grant(name, _) | Self::Revoke(name, _) | Self::Remove { name, .. } => {
                vec![name.clone()]
            }
        }
    }

    /// What becomes of each user that it names.
    fn changes(
        self,
        users: &BTreeMap<Name, User>,
    ) -> Result<BTreeMap<Name, Option<User>>, UserRefusal> {
        let find =
            |name: &Name| users.get(name).cloned().ok_or(UserRefusal::NotFound(name.clone()));
        Ok(match self {
            Self::Add(new) => {
                let mut added = BTreeMap::new();
                for new in new {
                    validate_user(&new)?;
                    let NewUser { name, secret, grants } = new;
                    let user = granted(User { secret, grants: Vec::new() }, grants);
                    if users.contains_key(&name) || added.insert(name.clone(), Some(user)).is_some()
                    {
                        return Err(UserRefusal::Exists(name));
                    }
                }
                added
            }
            Self::Grant(name, grants) => {
                grants.iter().try_for_each(validate_grant)?;
                [(name.clone(), Some(granted(find(&name)?, grants)))].into()
            }
            Self::Revoke(name, grants) => {
                let mut user = find(&name)?;
                // Silence would let a mistyped revocation pass for one that worked.
                if let Some(grant) = grants.iter().find(|grant| !user.grants.contains(grant)) {
                    return Err(UserRefusal::NotGranted { user: name, grant: grant.to_string() });
                }
                user.grants.retain(|grant| !grants.contains(grant));
                [(name, Some(user))].into()
            }
            Self::Remove { name, .. } => find(&name).map(|_| [(name, None)].into())?,
        })
    }
}

fn granted(mut user: User, grants: Vec<Grant>) -> User {
    user.grants.extend(grants);
    user.grants.sort_unstable();
    user.grants.dedup();
    user
}

/// Accepts a user whose name, secret and grants are well formed.
pub fn validate_user(NewUser { name, secret, grants }: &NewUser) -> Result<(), UserRefusal> {
    // None of these separates anything in a gRPC or HTTP authorization.
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.@".contains(&byte);
    let is_only_dots = name.bytes().all(|byte| byte == b'.');
    if name.len() > limits::USER_NAME_BYTES || is_only_dots || !name.bytes().all(allowed) {
        return Err(UserRefusal::InvalidName(name.clone()));
    }
    let secret = secret.reveal();
    if !limits::SECRET_BYTES.contains(&secret.len()) || secret.contains(char::is_control) {
        return Err(UserRefusal::InvalidSecret(name.clone()));
    }
    grants.iter().try_for_each(validate_grant)
}

/// Accepts a grant that can apply to something.
pub fn validate_grant(grant: &Grant) -> Result<(), UserRefusal> {
    let (kind, pattern) = match &grant.on {
        Scope::Everything => return Ok(()),
        Scope::Group(_) if grant.permission == Permission::Publish => {
            return Err(UserRefusal::PublishOnGroup);
        }
        Scope::Topic(pattern) => (Kind::Topic, pattern),
        Scope::Group(pattern) => (Kind::ConsumerGroup, pattern),
    };
    let start = pattern.strip_suffix('*').unwrap_or(pattern);
    let is_valid = pattern == "*" || kind.validate(start).is_ok();
    is_valid.then_some(()).ok_or_else(|| UserRefusal::InvalidPattern(pattern.clone()))
}

/// A command that names a message only by its position, from a user who must be allowed that
/// message's topic. Only the writer knows a young half's topic without reading the half.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AsUser {
    pub user: Name,
    pub command: Box<Command>,
}

impl Rule for AsUser {
    type Output = Outcome;

    fn apply(self, state: &mut State) -> Result<Outcome, Stop> {
        let topic;
        let need = match &*self.command {
            Command::Settle(settle) => {
                let open = state.open_half(settle.position)?.map(|open| open.queue.topic);
                topic = state.stored_topic(settle.position, open)?;
                topic.as_deref().map_or(Need::SignIn, Need::publish)
            }
            Command::ReportFailure(report) => {
                topic = state.stored_topic(report.position, None)?;
                topic.as_deref().map_or(Need::SignIn, Need::read)
            }
            _ => Need::ADMINISTER_BROKER,
        };
        let user = state.users.get(&self.user).ok_or(Refusal::Denied(Denied::WrongSecret))?;
        if !need.is_met_by(&user.grants) {
            return Err(
                Refusal::Denied(Denied::not_allowed(&self.user, need).without_name()).into()
            );
        }
        self.command.apply(state)
    }

    fn reads(&self) -> Option<Position> {
        self.command.reads()
    }
}

impl State {
    pub fn users(&self) -> &BTreeMap<Name, User> {
        &self.users
    }

    pub(super) fn recover_users(&mut self) -> halfmoon_store::Result<()> {
        let past_last = "~".repeat(limits::USER_NAME_BYTES).into();
        self.users.extend(self.store.scan::<Users>(Name::default()..=past_last, usize::MAX)?);
        Ok(())
    }

    /// The topic that holds the record at `position`, if there is a record. It is read only if
    /// the topic is not `known`, or has been deleted.
    fn stored_topic(
        &mut self,
        position: Position,
        known: Option<TopicId>,
    ) -> Result<Option<Name>, Stop> {
        let name = |state: &Self, id| Some(state.store.catalog().topics.numbered(id)?.name.clone());
        if let Some(name) = known.and_then(|id| name(self, id)) {
            return Ok(Some(name));
        }
        let Some(record) = self.store.record(position)? else { return Ok(None) };
        Ok(Some(match (name(self, record.queue.topic), record.content) {
            (Some(name), _) => name,
            (None, Content::Original(original)) => original.message.topic,
            (None, redelivery) => self.store.original(redelivery)?.message.topic,
        }))
    }
}

//! Managing users, on a broker that runs and in the data directory of one that does not.

use std::net::SocketAddr;
use std::path::Path;

use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Act, Via};
use halfmoon_store::OpenError;
use halfmoon_store::tables::{Actor, Deed};
use itertools::Itertools;

use super::{Admin, AdminError, Result};
use crate::broker::Failure;
use crate::rules::{Audited, ChangeUsers, State};
use crate::writer::now;

impl Admin {
    /// Every user, in order of name.
    pub fn users(&self) -> Vec<api::User> {
        self.broker.access.users()
    }

    /// Makes `change`, and gives the users that it names as they then are.
    pub async fn change_users(&self, change: ChangeUsers, actor: Actor) -> Result<Vec<api::User>> {
        let is_local = |address: SocketAddr| address.ip().to_canonical().is_loopback();
        // Whoever adds the first user takes the broker from everybody else.
        if self.broker.access.is_open() && !actor.address.parse().is_ok_and(is_local) {
            return Err(AdminError::FirstUserFromAfar);
        }
        let (Deed { actor, act, subject, detail }, names) = (deed(&change, actor), change.names());
        self.audited(actor, act, &subject, detail, change).await?;
        Ok(self.users().into_iter().filter(|user| names.contains(&user.name)).collect())
    }
}

/// What the audit record says of `change`, which is never a secret.
fn deed(change: &ChangeUsers, actor: Actor) -> Deed {
    let list = |grants: &[api::Grant]| grants.iter().join(", ");
    let (act, detail) = match change {
        ChangeUsers::Add(users) => {
            let describe = |user: &api::NewUser| match user.grants.is_empty() {
                true => format!("{} with no permission", user.name),
                false => format!("{} with {}", user.name, list(&user.grants)),
            };
            (Act::AddUser, users.iter().map(describe).join("; "))
        }
        ChangeUsers::Grant(_, grants) => (Act::Grant, list(grants)),
        ChangeUsers::Revoke(_, grants) => (Act::Revoke, list(grants)),
        ChangeUsers::Remove { .. } => (Act::RemoveUser, String::new()),
    };
    let subject = change.names().iter().exactly_one().map_or("users".into(), Name::to_string);
    Deed { actor, act, subject, detail }
}

/// The users in a data directory, for which access to its files is all the permission needed. This
/// is how a broker gets a user before it first listens, and how a lost secret is replaced.
pub struct StoredUsers(State);

impl StoredUsers {
    /// Opens the data directory `dir`, or creates it. No broker can start there meanwhile.
    pub fn open(dir: &Path) -> std::result::Result<Self, OpenError> {
        let state = State::recover(crate::cluster::open_alone(dir)?, now());
        state.map(Self).map_err(|cause| OpenError::Store { dir: dir.into(), cause })
    }

    /// Every user, in order of name.
    pub fn users(&self) -> Vec<api::User> {
        let users = self.0.users().iter();
        users
            .map(|(name, it)| api::User { name: name.clone(), grants: it.grants.clone() })
            .collect()
    }

    /// Makes `change` durable and records it, and gives the users that it names as they then are.
    pub fn change(
        &mut self,
        change: ChangeUsers,
        who: &str,
        why: Option<String>,
    ) -> std::result::Result<Vec<api::User>, Failure> {
        let actor = Actor { who: who.into(), address: String::new(), via: Via::DataDir, why };
        let (deed, names) = (deed(&change, actor), change.names());
        self.0.apply(Audited::new(deed, change).into(), now())??;
        self.0.commit()?;
        Ok(self.users().into_iter().filter(|user| names.contains(&user.name)).collect())
    }
}

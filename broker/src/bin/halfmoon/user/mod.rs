//! `halfmoon user`: add, list, grant, revoke, remove and import.

mod plain_acl;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use halfmoon::rules::ChangeUsers;
use halfmoon::{OpenError, StoredUsers};
use halfmoon_client::admin::Admin;
use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Grant, NewUser, Permission, Scope};
use itertools::Itertools;
use serde_json::json;

use crate::examples;
use crate::remote::{Api, Why, login_name};
use crate::terminal::Column::Text;
use crate::terminal::{Paint, Plain, Table, confirm, count, read_secret, remark, say, variant};

/// Say who may use the broker, and for what
#[derive(clap::Args)]
pub struct User {
    #[command(subcommand)]
    verb: Verb,
    /// Work in the data directory of a broker that is stopped, which needs no credentials
    #[arg(long, global = true, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    #[command(flatten)]
    api: Api,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Add a user, and print its new secret. From the first on, the broker serves users only
    #[command(after_help = examples(&[
        ("halfmoon user add admin --admin", "the first user, who manages the others"),
        ("halfmoon user add shop", "an application, which may do nothing until it has a grant"),
        ("halfmoon user add shop --ask-secret < secret.txt", "with a secret that it has already"),
    ]))]
    Add {
        /// The user's name, which RocketMQ clients call an access key
        user: Name,
        /// Let it administer everything, users included
        #[arg(long)]
        admin: bool,
        /// Read the secret from standard input, instead of making one
        #[arg(long)]
        ask_secret: bool,
        #[command(flatten)]
        why: Why,
    },
    /// List the users with their grants
    #[command(after_help = examples(&[("halfmoon user list", "who may do what")]))]
    List,
    /// Let a user do something
    #[command(after_help = examples(&[
        ("halfmoon user grant shop publish --topic 'orders*'", "a producer"),
        ("halfmoon user grant warehouse subscribe --topic orders --group shipping", "a consumer"),
        ("halfmoon user grant prometheus observe --everything", "figures, but no messages"),
    ]))]
    Grant(Grants),
    /// Take a grant back, at once
    #[command(after_help = examples(&[
        ("halfmoon user revoke shop publish --topic 'orders*'", "named as it was granted"),
    ]))]
    Revoke(Grants),
    /// Remove a user, at once
    #[command(after_help = examples(&[("halfmoon user remove shop", "its secret has leaked")]))]
    Remove {
        /// The user's name
        user: Name,
        /// Do not ask first
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        why: Why,
    },
    /// Add the accounts of RocketMQ's plain_acl.yml, and report what is not carried over
    #[command(after_help = examples(&[
        ("halfmoon user import conf/plain_acl.yml --dry-run", "only the report"),
        ("halfmoon user import conf/plain_acl.yml conf/acl/*.yml", "clients keep their secrets"),
    ]))]
    Import {
        /// The files. Of two accounts with one name, the first counts
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Only say what would happen
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("scope").required(true).multiple(true)))]
struct Grants {
    /// The user's name
    user: Name,
    /// publish, subscribe, observe or administer
    #[arg(value_parser = variant::<Permission>)]
    permission: Permission,
    /// On this topic, or with a final * on all that start so. Can be repeated
    #[arg(long, group = "scope")]
    topic: Vec<String>,
    /// On this consumer group, or with a final * on all that start so. Can be repeated
    #[arg(long, group = "scope")]
    group: Vec<String>,
    /// On every topic, every group and the broker itself
    #[arg(long, group = "scope", conflicts_with_all = ["topic", "group"])]
    everything: bool,
    #[command(flatten)]
    why: Why,
}

impl Grants {
    fn list(&self) -> Vec<Grant> {
        let topics = self.topic.iter().map(|name| Scope::Topic(name.trim().into()));
        let groups = self.group.iter().map(|name| Scope::Group(name.trim().into()));
        let scopes = topics.chain(groups).chain(self.everything.then_some(Scope::Everything));
        scopes.map(|on| Grant { permission: self.permission, on }).collect()
    }
}

/// Where the users are.
enum Place {
    Running(Box<Admin>),
    Stopped(Box<StoredUsers>),
}

impl Place {
    fn in_directory(dir: &Path, may_create: bool) -> Result<Self> {
        let shown = dir.display();
        ensure!(may_create || dir.exists(), "there is no directory {shown}; check --data-dir");
        match StoredUsers::open(dir) {
            Err(OpenError::Locked { .. }) => Err(anyhow!(
                "a broker is running in {shown}; leave out --data-dir to ask it, or stop it first"
            )),
            opened => Ok(Self::Stopped(opened?.into())),
        }
    }

    async fn users(&self) -> Result<Vec<api::User>> {
        match self {
            Self::Running(admin) => Ok(admin.users().await?),
            Self::Stopped(stored) => Ok(stored.users()),
        }
    }

    async fn change(&mut self, change: ChangeUsers, why: Why) -> Result<Vec<api::User>> {
        let admin = match self {
            Self::Running(admin) => why.given_to(admin),
            Self::Stopped(stored) => return Ok(stored.change(change, &login_name(), why.why)?),
        };
        Ok(match change {
            ChangeUsers::Add(users) => admin.add_users(&users).await?,
            ChangeUsers::Grant(user, grants) => admin.grant(&user, &grants).await?,
            ChangeUsers::Revoke(user, grants) => admin.revoke(&user, &grants).await?,
            ChangeUsers::Remove { name, .. } => admin.remove_user(&name).await.map(|()| vec![])?,
        })
    }
}

impl User {
    pub async fn run(self) -> Result<()> {
        let Self { verb, data_dir, api } = self;
        let adds = matches!(verb, Verb::Add { .. } | Verb::Import { .. });
        let mut place = match &data_dir {
            Some(dir) => Place::in_directory(dir, adds)?,
            None => Place::Running(api.admin()?.into()),
        };
        let users = match verb {
            Verb::Add { user, admin, ask_secret, why } => {
                return add(&api, place, user, admin, ask_secret, why).await;
            }
            Verb::Import { files, dry_run, why } => {
                return import(&api, place, &files, dry_run, why).await;
            }
            Verb::Remove { user, yes, why } => {
                confirm(&format!("Remove user {}, and shut out its clients?", Plain(&user)), yes)?;
                let removal = ChangeUsers::Remove { name: user.clone(), may_open: true };
                place.change(removal, why).await?;
                let removed = |_: &_| say(format!("Removed user {}.", user.strong()));
                return api.print(&json!({"removed": user}), removed);
            }
            Verb::List => place.users().await?,
            Verb::Grant(it) => {
                place.change(ChangeUsers::Grant(it.user.clone(), it.list()), it.why).await?
            }
            Verb::Revoke(it) => {
                place.change(ChangeUsers::Revoke(it.user.clone(), it.list()), it.why).await?
            }
        };
        if users.is_empty() && !api.json {
            remark("No users, so whoever can connect can do anything. To change that:");
            remark("  halfmoon user add admin --admin");
        }
        api.print(&users, |users| list(users))
    }
}

/// The secret is all of the result, so that a pipe can take it.
async fn add(
    api: &Api,
    mut place: Place,
    name: Name,
    is_admin: bool,
    asks_secret: bool,
    why: Why,
) -> Result<()> {
    let secret = if asks_secret { read_secret(&name)? } else { halfmoon::new_secret() };
    let grants = Vec::from_iter(is_admin.then_some(Grant::ADMINISTRATOR));
    let user = NewUser { name: name.clone(), secret: secret.clone(), grants };
    let is_first = place.users().await?.is_empty();
    place.change(ChangeUsers::Add(vec![user]), why).await?;

    let made = (!asks_secret).then_some(secret);
    api.print(&json!({"added": name, "secret": made}), |_| {
        let shown_once = if asks_secret { "" } else { " Its secret is shown only now." };
        remark(format!("Added user {}.{shown_once}", name.strong()));
        made.iter().try_for_each(|secret| say(secret.reveal()))?;
        if is_first {
            remark("The broker now serves users only. To have these commands sign in:");
            remark(format!("  halfmoon context add local --user {name}"));
        } else if !is_admin {
            remark("It may do nothing yet. To change that, for example:");
            remark(format!("  halfmoon user grant {name} publish --topic orders"));
        }
        Ok(())
    })
}

async fn import(
    api: &Api,
    mut place: Place,
    files: &[PathBuf],
    dry_run: bool,
    why: Why,
) -> Result<()> {
    let existing = place.users().await?;
    let plain_acl::Import { users, notes } = plain_acl::read(files, &existing)?;
    let describe = |it: &NewUser| api::User { name: it.name.clone(), grants: it.grants.clone() };
    let added: Vec<_> = users.iter().map(describe).collect();
    if !dry_run && !users.is_empty() {
        place.change(ChangeUsers::Add(users), why).await?;
    }
    api.print(&json!({"users": added, "notes": notes, "dry_run": dry_run}), |_| {
        let verb = if dry_run { "Would add" } else { "Added" };
        say(format!("{verb} {}.", count(added.len() as u64, "user")))?;
        table(&added).print_below()?;
        if !notes.is_empty() {
            say("\nNot carried over as it was:".strong())?;
        }
        notes.iter().try_for_each(|note| say(format!("- {}", Plain(note))))
    })
}

fn list(users: &[api::User]) -> Result<()> {
    table(users).print()
}

fn table(users: &[api::User]) -> Table {
    let mut table = Table::new(&[Text("USER"), Text("MAY"), Text("ON")]);
    for api::User { name, grants } in users {
        if grants.is_empty() {
            table.row(&[name, &"", &""]);
        }
        for Grant { permission, on } in grants.iter().sorted() {
            table.row(&[name, permission, on]);
        }
    }
    table
}

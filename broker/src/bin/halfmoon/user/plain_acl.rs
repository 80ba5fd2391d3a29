//! Reads RocketMQ's `plain_acl.yml` as users. What cannot be said in grants is left out and
//! reported, so that no account may use a topic or a group that it could not before.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use halfmoon::rules::{validate_grant, validate_user};
use halfmoon_protocol::api::{self, Grant, NewUser, Permission, Scope};
use halfmoon_protocol::{Name, Secret, names};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

/// A shorter secret is likely to be one that a person chose.
const STRONG_SECRET_BYTES: usize = 16;
const FILE_KEYS: [&str; 3] = ["globalWhiteRemoteAddresses", "accounts", "dataVersion"];
const ACCOUNT_KEYS: [&str; 8] = [
    "accessKey",
    "secretKey",
    "whiteRemoteAddress",
    "admin",
    "defaultTopicPerm",
    "defaultGroupPerm",
    "topicPerms",
    "groupPerms",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct File<Account> {
    global_white_remote_addresses: Option<Vec<String>>,
    accounts: Option<Vec<Account>>,
}

/// Every value is read as the text that it was written as, since secrets are often bare digits.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Account {
    access_key: Option<String>,
    secret_key: Option<String>,
    white_remote_address: Option<String>,
    admin: Option<String>,
    default_topic_perm: Option<String>,
    default_group_perm: Option<String>,
    topic_perms: Option<Vec<String>>,
    group_perms: Option<Vec<String>>,
}

type Keys = BTreeMap<String, IgnoredAny>;

#[derive(Default)]
pub struct Import {
    pub users: Vec<NewUser>,
    /// What was left out or changed, each with its remedy.
    pub notes: Vec<String>,
}

/// The accounts in `files` that are not among the `existing` users.
pub fn read(files: &[PathBuf], existing: &[api::User]) -> Result<Import> {
    let mut import = Import::default();
    let mut taken: BTreeSet<_> = existing.iter().map(|user| user.name.clone()).collect();
    let mut has_accounts = false;
    for path in files {
        let text = crate::config::read(path)?;
        let file: File<Account> = parse(&text, path)?;
        let mut note = |note: String| import.notes.push(format!("{}: {note}", path.display()));
        unknown(&parse(&text, path)?, &FILE_KEYS).for_each(&mut note);
        let addresses = file.global_white_remote_addresses.unwrap_or_default().join(", ");
        if !addresses.is_empty() {
            note(format!("no address is trusted, so clients at {addresses} need a user"));
        }
        let keys = parse::<File<Keys>>(&text, path)?.accounts.unwrap_or_default();
        for ((number, account), keys) in (1..).zip(file.accounts.unwrap_or_default()).zip(keys) {
            has_accounts = true;
            let name = account.access_key.as_deref().map(|name| format!("{:.70}", name.trim()));
            let name = name.unwrap_or_else(|| format!("account {number}"));
            let mut note = |note: String| import.notes.push(format!("{name}: {note}"));
            unknown(&keys, &ACCOUNT_KEYS).for_each(&mut note);
            match account.into_user(&mut taken, &mut note) {
                Ok(user) => import.users.push(user),
                Err(why) => note(format!("left out, because {why}")),
            }
        }
    }
    ensure!(has_accounts, "no file has a list named accounts; give RocketMQ's plain_acl.yml");
    Ok(import)
}

/// The parser's own message may quote a secret, so only its place is passed on.
fn parse<T: DeserializeOwned>(text: &str, path: &Path) -> Result<T> {
    serde_yaml_ng::from_str(text).map_err(|error| {
        let line = error.location().map(|at| format!(":{}", at.line())).unwrap_or_default();
        anyhow!(
            "{}{line}: this is not the YAML of a plain_acl.yml; use plain spaces, not tabs or \
             no-break spaces, put one after each colon, and give each key once",
            path.display()
        )
    })
}

fn unknown<'a>(keys: &'a Keys, known: &'a [&str]) -> impl Iterator<Item = String> {
    keys.keys().filter(|key| !known.contains(&key.as_str())).map(|key| {
        // A key that was run together with its value must not show the value.
        let key: String = key.chars().take_while(char::is_ascii_alphabetic).take(30).collect();
        format!("the key {key} means nothing to RocketMQ, and is ignored; check its spelling")
    })
}

impl Account {
    fn into_user(
        self,
        taken: &mut BTreeSet<Name>,
        note: &mut impl FnMut(String),
    ) -> Result<NewUser> {
        let name = self.access_key.ok_or_else(|| anyhow!("it has no accessKey"))?;
        let secret = self.secret_key.ok_or_else(|| anyhow!("it has no secretKey"))?;
        ensure!(!secret.contains(char::REPLACEMENT_CHARACTER), "its secretKey is not in UTF-8");
        let is_weak = secret.len() < STRONG_SECRET_BYTES;
        let mut user =
            NewUser { name: name.trim().into(), secret: Secret::new(secret), grants: Vec::new() };
        validate_user(&user)?;
        ensure!(taken.insert(user.name.clone()), "there is a user of that name already");
        if is_weak {
            note("its secret is short enough to guess; move its clients to a new user".into());
        }
        if let Some(address) = self.white_remote_address.filter(|it| !it.trim().is_empty()) {
            note(format!("no address is trusted, so clients at {address} need the secret"));
        }

        let topics = exceptions(self.topic_perms, note);
        let mut groups = exceptions(self.group_perms, note);
        let is_admin = self.admin.is_some_and(|text| {
            crate::config::switch(text.trim()).unwrap_or_else(|_| {
                note("admin is neither true nor false, so it is no administrator".into());
                false
            })
        });
        if is_admin {
            if !topics.is_empty() || !groups.is_empty() {
                note("an administrator may do everything, whatever its lists say".into());
            }
            return Ok(NewUser { grants: vec![Grant::ADMINISTRATOR], ..user });
        }

        // RocketMQ keeps a group's permission under the name of its retry topic.
        let (retries, topics): (Exceptions, _) =
            topics.into_iter().partition(|(topic, _)| names::group_of_retry_topic(topic).is_some());
        groups.extend(retries.into_iter().filter_map(|(topic, allowed)| {
            Some((names::group_of_retry_topic(&topic)?.into(), allowed))
        }));
        let (on_topic, on_group): (fn(_) -> _, fn(_) -> _) = (Scope::Topic, Scope::Group);
        let [topic_default, group_default] = [self.default_topic_perm, self.default_group_perm]
            .map(|text| permissions(&text.unwrap_or_default(), note));
        for (permission, scope, default, listed) in [
            (Permission::Publish, on_topic, topic_default, &topics),
            (Permission::Subscribe, on_topic, topic_default, &topics),
            (Permission::Subscribe, on_group, group_default, &groups),
        ] {
            let grant = |name: &str| Grant { permission, on: scope(name.into()) };
            let (allowed, withheld): (Vec<_>, Vec<_>) =
                listed.iter().partition(|(_, allowed)| allowed.contains(&permission));
            match withheld.first() {
                _ if !default.contains(&permission) => {}
                None => {
                    user.grants.push(grant("*"));
                    continue;
                }
                Some((exception, _)) => note(format!(
                    "it does not get {}, since a grant cannot leave out {exception}; grant it the \
                     names or prefixes that it needs",
                    grant("*")
                )),
            }
            for grant in allowed.into_iter().map(|(name, _)| (name, grant(name))) {
                match grant {
                    // For RocketMQ a star is a letter like any other.
                    (name, grant) if name.contains('*') || validate_grant(&grant).is_err() => {
                        note(format!("{grant} is left out, since nothing can have that name"));
                    }
                    (_, grant) => user.grants.push(grant),
                }
            }
        }
        Ok(user)
    }
}

/// What is allowed on each name that has its own entry.
type Exceptions = BTreeMap<Name, &'static [Permission]>;

fn exceptions(entries: Option<Vec<String>>, note: &mut impl FnMut(String)) -> Exceptions {
    let entries = entries.unwrap_or_default().into_iter().map(|entry| {
        let (name, allowed) = entry.split_once('=').unwrap_or_else(|| {
            note(format!("{entry:.130} allows nothing; write it like orders=PUB"));
            (&entry, "")
        });
        (name.trim().into(), permissions(allowed, note))
    });
    entries.collect()
}

/// RocketMQ takes any other spelling for DENY, so reading it kindly would allow more than before.
fn permissions(text: &str, note: &mut impl FnMut(String)) -> &'static [Permission] {
    match text.trim() {
        "PUB" => &[Permission::Publish],
        "SUB" => &[Permission::Subscribe],
        "PUB|SUB" | "SUB|PUB" => &[Permission::Publish, Permission::Subscribe],
        "DENY" | "" => &[],
        other => {
            note(format!("{other:.20} counts as DENY, as in RocketMQ; write PUB, SUB or PUB|SUB"));
            &[]
        }
    }
}

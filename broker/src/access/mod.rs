//! Who is asking, and whether they may. Every front end decides both here.
//!
//! A broker without users is open: it asks nobody for anything, at the cost of one atomic load.
//! With users, a front end turns a request's proof into a [`Caller`], and [checks](Access::check)
//! what the request [needs](Need). A caller sees its user's grants as they are now, so whatever
//! holds one for long follows a revocation by checking again.

mod guesses;
mod need;
mod revocation;

use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use halfmoon_protocol::api::{self, Grant};
use halfmoon_protocol::credentials::{self, SigningKey};
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::{Credentials, Name, Secret};
use halfmoon_store::tables::User;
use parking_lot::{Mutex, RwLock};

use self::guesses::{Guesser, Guesses};
pub use self::need::{Need, Resource};
use crate::rules::{AsUser, Command};
use crate::writer::now;

/// Several gRPC clients write their local time and call it UTC, so no closer limit can be had.
const DATE_TOLERANCE: Duration = Duration::from_secs(24 * 3600);

/// Why a request is not served.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Denied {
    #[error(
        "this broker has users, and the request is from none; give a client a user's name and secret \
         as its access key and secret key, or these commands with `halfmoon context add`"
    )]
    Unsigned,
    #[error("the user or the secret is wrong; check both, and see `halfmoon user list`")]
    WrongSecret,
    #[error("too many wrong secrets have come from this address; correct them, and wait a moment")]
    TooManyGuesses,
    #[error("the call's x-mq-date-time is not within a day of now; set the client's clock")]
    Stale,
    #[error(
        "the user {user} lacks a permission; give it with `halfmoon user grant {user} {grant}`"
    )]
    NotAllowed { user: Name, grant: String },
}

impl Denied {
    pub fn not_allowed(user: &Name, need: Need<'_>) -> Self {
        Self::NotAllowed { user: user.clone(), grant: need.to_string() }
    }

    /// For a request that did not name its topic or group itself, and must not learn the name so.
    #[must_use]
    pub fn without_name(mut self) -> Self {
        if let Self::NotAllowed { grant, .. } = &mut self
            && let [permission, flag, _name] = grant.split(' ').collect::<Vec<_>>()[..]
        {
            *grant = format!("{permission} {flag} NAME");
        }
        self
    }
}

/// 160 random bits, in characters that no file format or shell treats specially.
pub fn new_secret() -> Secret {
    let mut bytes = [0; 20];
    getrandom::fill(&mut bytes).expect("the operating system has random numbers");
    Secret::new(hex::encode(bytes))
}

struct Account {
    name: Name,
    secret: Secret,
    key: SigningKey,
    /// `None` once the user has been removed. One that is added again has a new account.
    grants: RwLock<Option<Vec<Grant>>>,
}

/// Stands in for a user that does not exist, so that its refusal takes as long as any other.
static NOBODY: LazyLock<Account> = LazyLock::new(|| {
    let secret = new_secret();
    Account { name: Name::default(), key: SigningKey::new(&secret), secret, grants: None.into() }
});

/// A user that has proved who it is or, by default, nobody.
#[derive(Clone, Default)]
pub struct Caller(Option<Arc<Account>>);

impl Caller {
    pub fn name(&self) -> Option<&Name> {
        self.0.as_ref().map(|account| &account.name)
    }

    /// Its user, unless that has been removed.
    pub fn user(&self) -> Option<api::User> {
        self.0.as_ref().and_then(|account| account.describe())
    }

    pub fn is_user(&self) -> bool {
        self.0.as_ref().is_some_and(|account| account.grants.read().is_some())
    }

    /// `command`, to be applied only if this caller may act on the stored message that it names.
    pub fn on_stored_message(&self, command: Command) -> Command {
        match self.name() {
            Some(user) => Command::AsUser(AsUser { user: user.clone(), command: command.into() }),
            None => command,
        }
    }
}

impl PartialEq for Caller {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }
}

impl Account {
    fn describe(&self) -> Option<api::User> {
        Some(api::User { name: self.name.clone(), grants: self.grants.read().clone()? })
    }
}

/// The users as of the last durable batch. A cheap clone.
#[derive(Clone, Default)]
pub struct Access(Arc<Shared>);

#[derive(Default)]
struct Shared {
    has_users: AtomicBool,
    accounts: RwLock<HashMap<Name, Arc<Account>>>,
    guesses: Mutex<Guesses>,
}

impl Access {
    /// Whether anyone may do anything, as there are no users.
    pub fn is_open(&self) -> bool {
        !self.0.has_users.load(Acquire)
    }

    /// Takes note that the user `name` is now `user`, or is gone.
    pub fn update(&self, name: Name, user: Option<User>) {
        let mut accounts = self.0.accounts.write();
        match (accounts.get(&name), user) {
            (Some(known), Some(user)) if known.secret == user.secret => {
                *known.grants.write() = Some(user.grants);
            }
            (_, user) => {
                accounts.remove(&name).inspect(|former| *former.grants.write() = None);
                if let Some(User { secret, grants }) = user {
                    let (key, grants) = (SigningKey::new(&secret), Some(grants).into());
                    accounts.insert(name.clone(), Account { name, secret, key, grants }.into());
                    // Never cleared: only a broker that is stopped can lose its last user.
                    self.0.has_users.store(true, Release);
                }
            }
        }
    }

    /// Every user, in order of name.
    pub fn users(&self) -> Vec<api::User> {
        let accounts = self.0.accounts.read();
        let mut users: Vec<_> = accounts.values().filter_map(|it| it.describe()).collect();
        users.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        users
    }

    /// Succeeds if `caller` meets all of `needs` now.
    pub fn check<'a>(
        &self,
        caller: &Caller,
        needs: impl IntoIterator<Item = Need<'a>>,
    ) -> Result<(), Denied> {
        if self.is_open() {
            return Ok(());
        }
        let account = caller.0.as_ref().ok_or(Denied::Unsigned)?;
        let grants = account.grants.read();
        let grants = grants.as_ref().ok_or(Denied::WrongSecret)?;
        let unmet = needs.into_iter().find(|need| !need.is_met_by(grants));
        unmet.map_or(Ok(()), |need| Err(Denied::not_allowed(&account.name, need)))
    }

    /// The sender of a Remoting request. `known` is whoever has signed on its connection before.
    pub fn sender_of_request(
        &self,
        from: IpAddr,
        known: &Caller,
        request: &Frame,
    ) -> Result<Caller, Denied> {
        let user = credentials::signer_of_request(request).ok_or(Denied::Unsigned)?;
        self.prove(from, known, user, |account| account.key.signed(request))
    }

    /// The sender of a gRPC call that has this `authorization` and this `x-mq-date-time`. On an
    /// open broker that is nobody, whatever they say. `known` is whoever its client was before.
    pub fn sender_of_call(
        &self,
        from: IpAddr,
        known: &Caller,
        authorization: &str,
        date: &str,
    ) -> Result<Caller, Denied> {
        if self.is_open() {
            return Ok(Caller::default());
        }
        let user = credentials::signer_of_call(authorization).ok_or(Denied::Unsigned)?;
        let caller = self.prove(from, known, user, |it| it.key.authorized(authorization, date))?;
        let signed_at = date.parse::<jiff::Timestamp>().map_err(|_| Denied::Stale)?;
        let age = Duration::from_millis(signed_at.as_millisecond().abs_diff(now().0 as i64));
        (age <= DATE_TOLERANCE).then_some(caller).ok_or(Denied::Stale)
    }

    /// The user whose secret has been given as it is.
    pub fn owner_of(&self, from: IpAddr, given: &Credentials) -> Result<Caller, Denied> {
        self.prove(from, &Caller::default(), &given.user, |account| account.secret == given.secret)
    }

    /// The user that has proved itself to another shard.
    pub fn vouched_for(&self, user: &Name) -> Result<Caller, Denied> {
        let account = self.0.accounts.read().get(user).cloned();
        account.map(|account| Caller(Some(account))).ok_or(Denied::WrongSecret)
    }

    fn prove(
        &self,
        from: IpAddr,
        known: &Caller,
        user: &str,
        knows_secret: impl FnOnce(&Account) -> bool,
    ) -> Result<Caller, Denied> {
        // It has shown that it knows this secret, so it is not guessing.
        if let Some(account) = known.0.as_deref()
            && account.name == user
            && known.is_user()
        {
            return knows_secret(account).then(|| known.clone()).ok_or(Denied::WrongSecret);
        }
        let account = self.0.accounts.read().get(user).cloned();
        let guesser = Guesser::new(from, user);
        if self.0.guesses.lock().must_wait(&guesser, Instant::now()) {
            return Err(Denied::TooManyGuesses);
        }
        if knows_secret(account.as_deref().unwrap_or(&*NOBODY)) && account.is_some() {
            return Ok(Caller(account));
        }
        self.0.guesses.lock().count_wrong(guesser, Instant::now());
        Err(Denied::WrongSecret)
    }
}

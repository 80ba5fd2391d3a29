//! A broker with an administrator and something stored, and the users that a table's row calls for.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use halfmoon_client::admin::Admin;
use halfmoon_protocol::api::{Grant, NewUser, Permission, Scope};
use halfmoon_protocol::{Credentials, Position, names};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::wire::{Broker, GROUP, TOPIC, Wire, half, send};

pub struct Stage {
    pub broker: Broker,
    pub root: Credentials,
    pub admin: Admin,
    /// A message in [`TOPIC`].
    pub message: Position,
    /// An open half there, whose id is `half`.
    pub half: Position,
}

/// A grant as `halfmoon user list` shows it: `publish topic orders`, or `observe everything`.
pub fn grant(text: &str) -> Grant {
    let words: Vec<_> = text.split(' ').collect();
    let on = match words[1..] {
        ["topic", name] => Scope::Topic(name.into()),
        ["group", name] => Scope::Group(name.into()),
        ["everything"] => Scope::Everything,
        _ => panic!("{text} is no grant"),
    };
    Grant { permission: serde_json::from_value(words[0].into()).unwrap(), on }
}

/// What a request needs.
#[derive(Clone, Copy)]
pub enum Needs {
    Nothing,
    /// Each of these grants, where `any` is whichever permission. With none, any user will do.
    All(&'static [&'static str]),
}

pub const ANY_USER: Needs = Needs::All(&[]);
pub const PUBLISHER: Needs = Needs::All(&["publish topic orders"]);
pub const CONSUMER: Needs = Needs::All(&["subscribe topic orders", "subscribe group shipping"]);
pub const OBSERVER: Needs = Needs::All(&["observe everything"]);
pub const SEARCHER: Needs = Needs::All(&["observe everything", "subscribe topic *"]);
pub const ADMINISTRATOR: Needs = Needs::All(&["administer everything"]);

/// How the broker took a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reception {
    Unsigned,
    WrongSecret,
    NotAllowed,
    /// It reached its handler, whatever that made of it.
    Served,
}

impl Reception {
    /// From the message with which a request failed.
    pub fn of_refusal(message: &str) -> Self {
        let phrases = [
            ("the request is from none", Self::Unsigned),
            ("the user or the secret is wrong", Self::WrongSecret),
            ("lacks a permission", Self::NotAllowed),
        ];
        assert!(!message.contains("too many wrong secrets"), "{message}");
        phrases.into_iter().find(|it| message.contains(it.0)).map_or(Self::Served, |it| it.1)
    }
}

impl Stage {
    pub async fn set() -> Self {
        Self::on(Broker::start().await).await
    }

    pub async fn on(broker: Broker) -> Self {
        let mut wire = broker.connect().await;
        let (message, half) =
            (wire.store(send("message", &[])).await, wire.store(half("half")).await);
        let root = add(&broker.admin(), vec![Grant::ADMINISTRATOR]).await;
        Self { admin: broker.admin().credentials(root.clone()), broker, root, message, half }
    }

    pub async fn user(&self, grants: &[&str]) -> Credentials {
        add(&self.admin, grants.iter().map(|text| grant(text)).collect()).await
    }

    pub async fn connect(&self, user: &Credentials) -> Wire {
        self.broker.connect().await.signing_as(Some(user))
    }

    /// Who makes a request that has these `needs`, and how each must be received: nobody, a wrong
    /// secret, for each needed grant a user with all that comes near it, and one with just enough.
    pub async fn callers(&self, needs: Needs) -> Vec<(Option<Credentials>, Reception)> {
        let Needs::All(needed) = needs else {
            let user = self.user(&[]).await;
            let callers = [None, Some(Credentials::new(user.user.clone(), "a guess")), Some(user)];
            return callers.map(|caller| (caller, Reception::Served)).into();
        };
        let least = |text: &str| grant(&text.replace("any ", "observe "));
        let enough = add(&self.admin, needed.iter().map(|text| least(text)).collect()).await;
        let guesser = Credentials::new(enough.user.clone(), "a guess");
        let mut callers =
            vec![(None, Reception::Unsigned), (Some(guesser), Reception::WrongSecret)];
        for lacking in needed {
            let others = needed.iter().filter(|other| *other != lacking).map(|text| least(text));
            let grants = others.chain(near_misses(&least(lacking), lacking.starts_with("any ")));
            callers.push((Some(add(&self.admin, grants.collect()).await), Reception::NotAllowed));
        }
        callers.push((Some(enough), Reception::Served));
        callers
    }

    /// The answer to a request such as `GET /api/topics`.
    pub async fn http(&self, request: &str, headers: &[String], body: &str) -> Answer {
        let address = self.broker.addresses.http;
        let mut head = format!("{request} HTTP/1.1\r\nConnection: close\r\nHost: {address}\r\n");
        head.extend(headers.iter().map(|header| format!("{header}\r\n")));
        head += &format!("Content-Type: application/json\r\nContent-Length: {}\r\n", body.len());
        let mut socket = TcpStream::connect(address).await.unwrap();
        socket.write_all(format!("{head}\r\n{body}").as_bytes()).await.unwrap();
        let mut answer = Vec::new();
        // A refusal may close the connection on a body that was not read.
        _ = socket.read_to_end(&mut answer).await;
        let answer = String::from_utf8_lossy(&answer);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        Answer { status: head[9..12].parse().unwrap(), head: head.into(), body: body.into() }
    }
}

pub struct Answer {
    pub status: u16,
    pub head: String,
    pub body: String,
}

pub fn basic(user: Option<&Credentials>) -> Vec<String> {
    Vec::from_iter(user.map(|user| format!("Authorization: {}", user.to_basic())))
}

/// Every user is new, so that wrong secrets are never held against the next.
async fn add(admin: &Admin, grants: Vec<Grant>) -> Credentials {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("user-{}", COUNT.fetch_add(1, Relaxed));
    let user = NewUser { name: name.into(), secret: halfmoon::new_secret(), grants };
    admin.add_users(std::slice::from_ref(&user)).await.unwrap();
    Credentials { user: user.name, secret: user.secret }
}

/// Every other permission on the same thing, and every permission on other things.
fn near_misses(needed: &Grant, any_will_do: bool) -> Vec<Grant> {
    use Permission::*;
    let others = match &needed.on {
        Scope::Everything => vec![Scope::Topic("*".into()), Scope::Group("*".into())],
        Scope::Topic(name) if name == "*" => vec![Scope::Topic(TOPIC.into())],
        Scope::Topic(name) => {
            vec![Scope::Topic(format!("{name}-*").into()), Scope::Group("*".into())]
        }
        Scope::Group(name) => vec![
            Scope::Group(format!("{name}-*").into()),
            Scope::Topic("*".into()),
            Scope::Topic(names::retry_topic(GROUP)),
        ],
    };
    let lesser = [Publish, Subscribe, Observe].into_iter();
    let lesser = lesser.filter(|&other| other != needed.permission && !any_will_do);
    let lesser = lesser.map(|permission| Grant { permission, on: Scope::Everything });
    lesser.chain(others.into_iter().map(|on| Grant { permission: Administer, on })).collect()
}

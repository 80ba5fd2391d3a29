//! One client on one connection, and what it has said of itself.
//!
//! A producer's group is the name of the topic that it sends to. It is a member only while it has a
//! telemetry stream, since a check can reach it in no other way.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::FutureExt;
use halfmoon_protocol::remoting::Language;
use halfmoon_protocol::{Name, limits};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::broker::Broker;
use crate::checker;
use crate::clients::{Notice, Notices, Peer, Profile, Speaks};
use crate::leases::Departure;
use crate::writer::now;

pub struct Session {
    pub broker: Arc<Broker>,
    pub peer: Arc<Peer>,
    pub language: Language,
    /// Asks a telemetry stream to say the settings again.
    pub settings_missed: Notify,
    notices: tokio::sync::Mutex<Notices>,
    producer: Mutex<Producer>,
    has_called: AtomicBool,
    has_started: AtomicBool,
}

#[derive(Default)]
struct Producer {
    streams: usize,
    /// What its profile says while it has a stream.
    produces: BTreeMap<Name, BTreeSet<Name>>,
}

/// An open telemetry stream.
pub struct Listener(pub Arc<Session>);

impl Session {
    pub fn start(broker: Arc<Broker>, from: SocketAddr, client: &str, language: Language) -> Self {
        let (peer, notices) = Peer::new(from);
        broker.clients.update(&peer, |profile| {
            profile.client = Some(client.into());
            (profile.speaks, profile.language) = (Speaks::Grpc, language);
            profile.heartbeat_at = now();
        });
        Self {
            broker,
            peer,
            language,
            settings_missed: Notify::new(),
            notices: notices.into(),
            producer: Mutex::default(),
            has_called: true.into(),
            has_started: false.into(),
        }
    }

    pub fn note_call(&self) {
        self.has_called.store(true, Relaxed);
    }

    pub fn note_heartbeat(&self) {
        self.broker.clients.update(&self.peer, |profile| profile.heartbeat_at = now());
        self.repeat_settings_if_missed();
        self.has_started.store(true, Relaxed);
    }

    /// Node's SDK does not start until it has its settings, but overlooks those that come before
    /// its last route.
    pub fn repeat_settings_if_missed(&self) {
        if self.language == Language::NODE && !self.has_started.load(Relaxed) {
            self.settings_missed.notify_one();
        }
    }

    /// Makes it a member of the group of `topic`. One that `has_sent` halves there is asked first.
    pub fn produce(&self, topic: &Name, has_sent: bool) {
        let mut producer = self.producer.lock();
        let is_news = match producer.produces.get(topic) {
            Some(sent) => has_sent && sent.is_empty(),
            None => producer.produces.len() < limits::PRODUCER_GROUPS_PER_CONNECTION,
        };
        if is_news {
            let sent = has_sent.then(|| topic.clone());
            producer.produces.insert(topic.clone(), sent.into_iter().collect());
            self.publish(&producer);
        }
    }

    fn publish(&self, Producer { streams, produces }: &Producer) {
        self.broker.clients.update(&self.peer, |profile| {
            let can_be_asked = *streams > 0 && profile.client.is_some();
            profile.produces = if can_be_asked { produces.clone() } else { BTreeMap::new() };
        });
    }

    pub fn listen(self: &Arc<Self>) -> Listener {
        let mut producer = self.producer.lock();
        producer.streams += 1;
        self.publish(&producer);
        Listener(self.clone())
    }

    /// Frees the leases of a client that has made no call since this was last asked. Its stream is
    /// left open, because some SDKs take minutes to open another.
    pub fn outlasts_silence(&self) -> bool {
        if self.has_called.swap(false, Relaxed) {
            return true;
        }
        self.broker.release_leases(&self.peer, Departure::Abrupt);
        self.producer.lock().streams > 0
    }

    pub fn end(&self, departure: Departure) {
        self.broker.release_leases(&self.peer, departure);
        self.broker.clients.update(&self.peer, |profile| *profile = Profile::default());
        self.withdraw_checks();
    }

    /// Gives back the checks that no stream is there to take.
    fn withdraw_checks(&self) {
        if let Ok(mut notices) = self.notices.try_lock() {
            let mut next = || tokio::task::unconstrained(notices.next()).now_or_never().flatten();
            checker::withdraw(&self.broker, std::iter::from_fn(&mut next));
        }
    }
}

/// Its calls may have joined groups again since it was ended.
impl Drop for Session {
    fn drop(&mut self) {
        self.end(Departure::Abrupt);
    }
}

impl Listener {
    pub async fn next(&self) -> Option<Notice> {
        self.0.notices.lock().await.next().await
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let mut producer = self.0.producer.lock();
        producer.streams -= 1;
        if producer.streams == 0 {
            self.0.publish(&producer);
            self.0.withdraw_checks();
        }
    }
}

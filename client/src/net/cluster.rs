//! What a client knows of the servers: name servers, routes and brokers, all kept fresh by one task.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Frame, bodies, headers};
use halfmoon_protocol::{Name, names};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::groups::Groups;
use super::route::Route;
use super::{Backoff, Connection, Endpoint, Reply};
use crate::{ConnectOptions, RequestError};

/// How often routes and heartbeats are renewed when nothing is wrong.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(20);
/// The least time from a successful renewal to the next.
const UPKEEP_REST: Duration = Duration::from_secs(1);

pub(crate) struct Cluster {
    pub options: ConnectOptions,
    pub groups: Arc<Groups>,
    pub runtime: Handle,
    name_servers: Vec<Endpoint>,
    /// The name server that answered last.
    preferred: AtomicUsize,
    brokers: Mutex<HashMap<Name, Arc<Endpoint>>>,
    /// Every topic in use, with the last route seen for it.
    routes: RwLock<HashMap<Name, Option<Arc<Route>>>>,
    /// Routes for sending to topics that do not exist yet.
    borrowed: RwLock<HashMap<Name, Arc<Route>>>,
    /// Makes concurrent first sends share one look-up.
    first_look: tokio::sync::Mutex<()>,
    _upkeep: AbortOnDropHandle<()>,
}

impl Cluster {
    /// How many queues a topic gets when a send creates it. Java clients ask for as many.
    pub const NEW_TOPIC_QUEUES: u16 = 4;

    pub fn new(addresses: Vec<Name>, client: Name, options: ConnectOptions) -> Arc<Self> {
        let groups = Arc::new(Groups::new(client));
        let name_server = |address| Endpoint::name_server(address, options.dialer.clone());
        let name_servers = addresses.into_iter().map(name_server).collect();
        Arc::new_cyclic(|cluster| Self {
            _upkeep: AbortOnDropHandle::new(tokio::spawn(upkeep(cluster.clone(), groups.clone()))),
            options,
            groups,
            runtime: Handle::current(),
            name_servers,
            preferred: AtomicUsize::new(0),
            brokers: Mutex::default(),
            routes: RwLock::default(),
            borrowed: RwLock::default(),
            first_look: tokio::sync::Mutex::default(),
        })
    }

    /// Repeats `attempt` through transient failures, for as long as the options allow.
    pub async fn retrying<Value, Attempt>(
        &self,
        mut attempt: impl FnMut() -> Attempt,
    ) -> Result<Value, RequestError>
    where
        Attempt: Future<Output = Result<Value, RequestError>>,
    {
        let mut backoff = Backoff::default();
        loop {
            match attempt().await {
                Err(error)
                    if error.is_transient()
                        && backoff.pause_within(self.options.retry_for).await => {}
                result => return result,
            }
        }
    }

    /// Asks `broker` until it accepts, within the limits of [`retrying`](Self::retrying).
    pub async fn call(&self, broker: &Endpoint, frame: Frame) -> Result<Reply, RequestError> {
        self.retrying(|| broker.call(frame.clone())).await
    }

    /// Asks each name server in turn until one knows the topic. `None` means that at least one
    /// answered and none knew it.
    pub async fn ask_route(&self, topic: &str) -> Result<Option<bodies::Route>, RequestError> {
        let frame = Frame::request(request::ROUTE, &headers::TopicName { topic: topic.into() });
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.name_servers.len());
        let (mut failure, mut answered) = (None, false);
        for index in (first..count).chain(0..first) {
            let server = &self.name_servers[index];
            if answered && server.is_down() {
                continue;
            }
            let reply = server.request(frame.clone()).await;
            match reply.and_then(|reply| reply.accepted_unless(response::TOPIC_NOT_FOUND)) {
                Ok(Some(reply)) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return reply.json().map(Some);
                }
                Ok(None) => answered = true,
                Err(error) => failure = Some(error),
            }
        }
        failure.filter(|_| !answered).map_or(Ok(None), Err)
    }

    /// Looks the topic up afresh, and keeps it fresh from now on. A name server that has just
    /// restarted knows no topics, so a route is never forgotten on its word alone.
    pub async fn look_up(&self, topic: &Name) -> Result<Option<Arc<Route>>, RequestError> {
        let found = self.ask_route(topic).await?.map(|wire| self.resolve(wire));
        let mut routes = self.routes.write();
        let known = routes.entry(topic.clone()).or_default();
        if found.is_some() {
            *known = found;
            self.borrowed.write().remove(topic);
        }
        Ok(known.clone())
    }

    /// The route to send by: the topic's own, or else that of the brokers that would create it.
    pub async fn send_route(&self, topic: &Name) -> Result<Option<Arc<Route>>, RequestError> {
        match self.known_send_route(topic) {
            Some(route) => Ok(Some(route)),
            None => Box::pin(self.find_send_route(topic)).await,
        }
    }

    pub fn known_route(&self, topic: &Name) -> Option<Arc<Route>> {
        self.routes.read().get(topic).cloned().flatten()
    }

    fn known_send_route(&self, topic: &Name) -> Option<Arc<Route>> {
        self.known_route(topic).or_else(|| self.borrowed.read().get(topic).cloned())
    }

    async fn find_send_route(&self, topic: &Name) -> Result<Option<Arc<Route>>, RequestError> {
        // Not waiting for ever here keeps callers from failing one timeout after another.
        let _turn = timeout(self.options.dialer.patience, self.first_look.lock()).await;
        if let Some(route) = self.known_send_route(topic) {
            return Ok(Some(route));
        }
        if let Some(route) = self.look_up(topic).await? {
            return Ok(Some(route));
        }
        let route = self.creation_route().await?;
        self.borrowed.write().extend(route.clone().map(|route| (topic.clone(), route)));
        Ok(route)
    }

    /// The brokers that let clients create topics, with the queues that a send would create.
    pub async fn creation_route(&self) -> Result<Option<Arc<Route>>, RequestError> {
        Ok(self.ask_route(names::AUTO_CREATE_TOPIC).await?.map(|mut wire| {
            for queues in &mut wire.queues {
                queues.write_queues = queues.write_queues.min(Self::NEW_TOPIC_QUEUES);
            }
            self.resolve(wire)
        }))
    }

    /// Drops a route that a broker has contradicted.
    pub fn forget(&self, topic: &Name) {
        self.routes.write().insert(topic.clone(), None);
        self.borrowed.write().remove(topic);
    }

    fn resolve(&self, wire: bodies::Route) -> Arc<Route> {
        let mut brokers = self.brokers.lock();
        Arc::new(Route::new(wire, |name, master| {
            let broker = brokers.entry(name.clone()).or_insert_with(|| {
                let groups = Some(Arc::clone(&self.groups));
                Arc::new(Endpoint::new(name.clone(), groups, self.options.dialer.clone()))
            });
            master.inspect(|address| broker.move_to(address));
            Arc::clone(broker)
        }))
    }

    pub fn live_connections(&self) -> Vec<Arc<Connection>> {
        self.brokers.lock().values().filter_map(|broker| broker.live_connection()).collect()
    }

    /// Sends a one-way request to every broker that is connected.
    pub fn tell_brokers(&self, frame: &Frame) {
        self.live_connections().iter().for_each(|connection| connection.tell(frame.clone()));
    }

    /// Sends a heartbeat to every broker that serves a topic in use.
    pub async fn announce(&self) -> Vec<Result<(), RequestError>> {
        let mut routes: Vec<_> = self.routes.read().values().flatten().cloned().collect();
        routes.extend(self.borrowed.read().values().cloned());
        let brokers = routes.iter().flat_map(|route| &route.brokers);
        let brokers: HashMap<_, _> = brokers.map(|broker| (&broker.name, broker)).collect();
        let mut heartbeats = Vec::new();
        for broker in brokers.into_values() {
            heartbeats.push(self.heartbeat(broker));
        }
        join_all(heartbeats).await
    }

    pub async fn heartbeat(&self, broker: &Endpoint) -> Result<(), RequestError> {
        // Connecting comes first, so that the heartbeat is not stale by the time it leaves.
        let connection = broker.connection().await?;
        let reply = connection.request(self.groups.heartbeat(), self.options.dialer.patience);
        reply.await?.accepted().map(drop)
    }

    /// Makes a group that was just added known to the brokers of `topics`. One broker is enough:
    /// the others are told when they come back.
    pub async fn join(&self, topics: &[Name]) -> Result<(), RequestError> {
        self.retrying(|| async {
            for topic in topics {
                self.look_up(topic).await?;
            }
            self.announce().await.into_iter().reduce(Result::or).unwrap_or(Ok(()))
        })
        .await
    }

    async fn renew(&self) -> Result<(), RequestError> {
        let topics: Vec<_> = self.routes.read().keys().cloned().collect();
        let routes = async {
            for topic in &topics {
                self.look_up(topic).await?;
            }
            Ok(())
        };
        // Brokers need their heartbeats even while no name server answers.
        let routes = routes.await;
        self.announce().await.into_iter().chain([routes]).collect()
    }
}

async fn upkeep(cluster: Weak<Cluster>, groups: Arc<Groups>) {
    loop {
        let _ = timeout(UPKEEP_INTERVAL, groups.trouble.notified()).await;
        let mut backoff = Backoff::default();
        loop {
            let Some(cluster) = cluster.upgrade() else { return };
            let Err(error) = cluster.renew().await else { break };
            drop(cluster);
            if backoff.is_fresh() {
                tracing::warn!(%error, "lost touch with a server; retrying");
            }
            backoff.pause().await;
        }
        if !backoff.is_fresh() {
            tracing::info!("back in touch with every server");
        }
        sleep(UPKEEP_REST).await;
    }
}

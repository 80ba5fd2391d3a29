//! One socket, with its calls and its clients.
//!
//! One task serves it, and spawns nothing for a call. Every call that can go on does so before the
//! socket is written to, so the replies to one sync leave in one write.
//!
//! What is arriving or leaving draws on the pool that all connections share, and the socket rests
//! while the writer's queue is full.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use halfmoon_protocol::grpc::Code;
use halfmoon_protocol::{Name, limits};
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, MissedTickBehavior, interval, interval_at, sleep};
use tracing::debug;

use super::session::Session;
use super::{Rejection, dispatch};
use crate::access::Caller;
use crate::broker::Broker;
use crate::leases::Departure;
use crate::ports::{FULL_PAUSE, Link, Share, Stream};

/// Clients hold back further calls by themselves.
const CALLS_AT_ONCE: u32 = 1024;
const HEADER_BYTES: u32 = 8 << 10;
/// How much its requests may add up to while they are arriving.
const ARRIVING_BYTES: usize = 64 << 20;
/// How much may be on its way to its consumers.
const LEAVING_BYTES: usize = 32 << 20;
/// A client that has vanished, or that reads nothing, answers no ping.
const PING_EVERY: Duration = Duration::from_secs(30);
/// Clients send a heartbeat every 10 to 30 s.
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// How long the calls of a closing connection have to finish.
const FAREWELL: Duration = Duration::from_secs(1);

/// What the calls on one socket share.
pub struct Connection {
    pub broker: Arc<Broker>,
    pub link: Arc<Link>,
    /// A permit for each byte.
    pub room_to_arrive: Arc<Semaphore>,
    pub room_to_leave: Arc<Semaphore>,
    /// By client id. Some SDKs put all the clients of a process on one connection.
    sessions: Mutex<HashMap<Name, Arc<Session>>>,
}

pub async fn serve(stream: Stream, broker: Arc<Broker>) {
    let link = stream.link().clone();
    let connection = Arc::new(Connection {
        broker,
        link: link.clone(),
        room_to_arrive: Semaphore::new(ARRIVING_BYTES).into(),
        room_to_leave: Semaphore::new(LEAVING_BYTES).into(),
        sessions: Mutex::default(),
    });
    let (new_calls, shared) = (NewCalls::default(), connection.clone());
    let answer = move |request| dispatch::answer(shared.clone(), request).map(Ok::<_, Infallible>);
    let mut socket = pin!(
        http2::Builder::new(new_calls.clone())
            .max_concurrent_streams(CALLS_AT_ONCE)
            .max_header_list_size(HEADER_BYTES)
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_EVERY)
            .keep_alive_timeout(PING_EVERY)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(stream), service_fn(answer))
    );

    let mut calls = FuturesUnordered::new();
    let mut closing = pin!(link.closing.cancelled().fuse());
    let mut buffers = Share::new(connection.broker.ports.buffers(true), &link.closing);
    let mut pauses = interval(FULL_PAUSE);
    pauses.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let served = std::future::poll_fn(|context| {
        if closing.poll_unpin(context).is_ready() {
            if buffers.is_revoked() {
                return Poll::Ready(Ok(()));
            }
            socket.as_mut().graceful_shutdown();
        }
        loop {
            while let Poll::Ready(Some(())) = calls.poll_next_unpin(context) {}
            while connection.broker.writer.is_full() {
                ready!(pauses.poll_tick(context));
            }
            let ended = socket.as_mut().poll(context);
            connection.broker.ports.hold(&mut buffers, connection.held_bytes());
            let mut new_calls = new_calls.0.lock();
            if new_calls.is_empty() || ended.is_ready() {
                return ended;
            }
            calls.extend(new_calls.drain(..));
        }
    });
    tokio::select! {
        biased;
        ended = served => if let Err(error) = ended {
            debug!(client = %link.peer, "closing the connection: {error}");
        },
        () = link.closing.cancelled().then(|()| sleep(FAREWELL)) => {}
        never = connection.forget_silent_clients() => never,
    }
    // Each holds the list that holds it.
    new_calls.0.lock().clear();
}

/// Where hyper leaves the calls that it has accepted.
#[derive(Clone, Default)]
struct NewCalls(Arc<Mutex<Vec<BoxFuture<'static, ()>>>>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for NewCalls {
    fn execute(&self, call: F) {
        self.0.lock().push(call.boxed());
    }
}

impl Connection {
    fn held_bytes(&self) -> usize {
        let free = self.room_to_arrive.available_permits() + self.room_to_leave.available_permits();
        ARRIVING_BYTES + LEAVING_BYTES - free
    }

    /// The session of the client with this id, which `start` makes if there is none.
    pub fn session(
        &self,
        client: &str,
        start: impl FnOnce() -> Session,
    ) -> Result<Arc<Session>, Rejection> {
        let mut sessions = self.sessions.lock();
        if let Some(session) = sessions.get(client) {
            session.note_call();
            return Ok(session.clone());
        }
        let limit = limits::CLIENTS_PER_CONNECTION;
        if sessions.len() >= limit {
            let why = format!("a connection can serve {limit} clients; reuse clients");
            return Err(Rejection::new(Code::TooManyRequests, why));
        }
        Ok(sessions.entry(client.into()).or_insert(start().into()).clone())
    }

    /// The user that the client with this id has signed as, if it has.
    pub fn caller_of(&self, client: &str) -> Caller {
        self.sessions.lock().get(client).map(|session| session.peer.caller()).unwrap_or_default()
    }

    /// For a client that has said that it is stopping.
    pub fn end_session(&self, client: &str) {
        let session = self.sessions.lock().remove(client);
        session.inspect(|session| session.end(Departure::Orderly));
    }

    async fn forget_silent_clients<Never>(&self) -> Never {
        let mut looks = interval_at(Instant::now() + SILENCE_LIMIT, SILENCE_LIMIT);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            looks.tick().await;
            self.sessions.lock().retain(|_, session| session.outlasts_silence());
        }
    }
}

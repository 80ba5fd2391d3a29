//! One socket, shared by any number of callers.
//!
//! Callers encode their frames straight into one buffer, so whatever is asked while a write is
//! under way leaves in the next. One task reads, writes and sweeps for overdue answers; a request
//! costs neither a task nor a timer.

use std::io;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use foldhash::HashMap;
use halfmoon_protocol::Name;
use halfmoon_protocol::credentials::SigningKey;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::{Frame, Header, Kind, Language};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::dialer::{Dialer, Socket, tls_objection};
use super::groups::Groups;
use crate::RequestError;

const SWEEP_INTERVAL: Duration = Duration::from_millis(250);
/// How long a closing connection may take to hand over its last frames.
const LINGER: Duration = Duration::from_secs(5);
const READ_BYTES: usize = 128 << 10;
/// A write buffer that a burst has grown beyond this is given back.
const KEPT_WRITE_BYTES: usize = 4 << 20;

pub(crate) struct Connection {
    address: Name,
    state: Mutex<State>,
    has_output: Notify,
    /// The user as whom requests are signed.
    signer: Option<(Name, SigningKey)>,
}

#[derive(Default)]
struct State {
    output: Vec<u8>,
    /// Told when `output` has been written.
    flushes: Vec<oneshot::Sender<()>>,
    waiting: HashMap<i32, Waiter>,
    last_opaque: i32,
    last_heard: Option<Instant>,
    closed_at: Option<Instant>,
    /// Why it closed, if there is more to say than that. A server can refuse a client's certificate
    /// before anything has been asked.
    fault: Option<RequestError>,
}

struct Waiter {
    answer: oneshot::Sender<Result<Frame, RequestError>>,
    asked_at: Instant,
    patience: Duration,
}

/// Keeps a connection open. Dropping it sends what is queued, then closes.
pub(super) struct Owned(Arc<Connection>);

impl Deref for Owned {
    type Target = Arc<Connection>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        self.state.lock().closed_at.get_or_insert_with(Instant::now);
        self.has_output.notify_one();
    }
}

impl Connection {
    /// Connects. `groups` is told of the server's own requests, and of the connection's loss.
    pub(super) async fn open(
        address: Name,
        dialer: &Dialer,
        groups: Option<Arc<Groups>>,
    ) -> Result<Owned, RequestError> {
        let socket = dialer.dial(&address).await.map_err(|cause| match tls_objection(&cause) {
            Some(reason) => RequestError::Tls { address: address.clone(), reason },
            None => RequestError::Unreachable { address: address.clone(), cause: Arc::new(cause) },
        })?;
        let credentials = dialer.credentials.as_ref();
        let signer = credentials.map(|it| (it.user.clone(), SigningKey::new(&it.secret)));
        let connection =
            Arc::new(Self { address, state: Mutex::default(), has_output: Notify::new(), signer });
        tokio::spawn(Arc::clone(&connection).run(socket, groups));
        Ok(Owned(connection))
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().closed_at.is_none()
    }

    /// Queues the request at once, and gives its answer, whatever the code.
    pub fn request(
        &self,
        frame: Frame,
        patience: Duration,
    ) -> impl Future<Output = Result<Reply, RequestError>> {
        let (answer, answered) = oneshot::channel();
        self.queue(frame, Some(Waiter { answer, asked_at: Instant::now(), patience }));
        async move {
            let address = self.address.clone();
            match answered.await {
                Ok(frame) => Ok(Reply { frame: frame?, address }),
                Err(_) => Err(self
                    .state
                    .lock()
                    .fault
                    .clone()
                    .unwrap_or(RequestError::Disconnected { address })),
            }
        }
    }

    /// Queues a request that gets no answer.
    pub fn tell(&self, frame: Frame) {
        self.queue(Frame { kind: Kind::OneWay, ..frame }, None);
    }

    /// Queues the answer to a server's own request.
    pub fn respond(&self, request: &Frame, response: Frame) {
        self.queue(Frame { opaque: request.opaque, ..response }, None);
    }

    /// Waits until what is queued has reached the operating system, or never will.
    pub async fn flush(&self) {
        let (flush, flushed) = oneshot::channel();
        {
            let mut state = self.state.lock();
            if state.closed_at.is_some() {
                return;
            }
            state.flushes.push(flush);
        }
        self.has_output.notify_one();
        let _ = timeout(LINGER, flushed).await;
    }

    fn queue(&self, mut frame: Frame, waiter: Option<Waiter>) {
        frame.language = Language::RUST;
        if let Some((user, key)) = self.signer.as_ref().filter(|_| frame.kind != Kind::Response) {
            key.sign(user, &mut frame);
        }
        let mut state = self.state.lock();
        if state.closed_at.is_some() {
            return;
        }
        if frame.kind != Kind::Response {
            state.last_opaque = state.last_opaque.wrapping_add(1);
            frame.opaque = state.last_opaque;
        }
        let is_first = state.output.is_empty();
        frame.encode(&mut state.output);
        if let Some(waiter) = waiter {
            state.waiting.insert(frame.opaque, waiter);
        }
        drop(state);
        if is_first {
            self.has_output.notify_one();
        }
    }

    async fn run(self: Arc<Self>, socket: Box<dyn Socket>, groups: Option<Arc<Groups>>) {
        let (reader, writer) = tokio::io::split(socket);
        let ending = tokio::select! {
            ending = self.read(reader, groups.as_deref()) => ending,
            Err(error) = self.write(writer) => error,
            ending = self.sweep() => ending,
        };
        let address = self.address.clone();
        let fault = match tls_objection(&ending) {
            Some(reason) => Some(RequestError::Tls { address, reason }),
            None => (ending.kind() == io::ErrorKind::InvalidData)
                .then(|| RequestError::Unreadable { address, reason: ending.to_string() }),
        };
        let closed = State { closed_at: Some(Instant::now()), fault, ..State::default() };
        let before = std::mem::replace(&mut *self.state.lock(), closed);
        if before.closed_at.is_some() {
            return;
        }
        tracing::debug!(address = %self.address, reason = %ending, "lost a connection");
        if let Some(groups) = groups {
            groups.trouble.notify_one();
        }
    }

    async fn read(
        self: &Arc<Self>,
        mut socket: ReadHalf<Box<dyn Socket>>,
        groups: Option<&Groups>,
    ) -> io::Error {
        let mut input = BytesMut::new();
        loop {
            if input.capacity() - input.len() < READ_BYTES / 8 {
                input.reserve(READ_BYTES.max(input.len()));
            }
            match socket.read_buf(&mut input).await {
                Ok(0) => return io::ErrorKind::UnexpectedEof.into(),
                Ok(_) => self.state.lock().last_heard = Some(Instant::now()),
                Err(error) => return error,
            }
            while let Some(frame) = Frame::decode(&mut input).transpose() {
                match (frame.map(detach_small_body), groups) {
                    (Err(error), _) => return io::Error::new(io::ErrorKind::InvalidData, error),
                    (Ok(frame), _) if frame.kind == Kind::Response => self.answer(frame),
                    (Ok(frame), Some(groups)) => groups.on_request(self, frame),
                    (Ok(_), None) => {}
                }
            }
        }
    }

    fn answer(&self, frame: Frame) {
        let waiter = self.state.lock().waiting.remove(&frame.opaque);
        if let Some(waiter) = waiter {
            let _ = waiter.answer.send(Ok(frame));
        }
    }

    /// Ends well only after the owner has let go. Reading goes on until the server closes too,
    /// since closing on unread input would reset the connection and could lose the last frames.
    async fn write(&self, mut socket: WriteHalf<Box<dyn Socket>>) -> io::Result<()> {
        let mut output = Vec::new();
        loop {
            self.has_output.notified().await;
            // Lets every caller that is ready add its frame to this write.
            tokio::task::yield_now().await;
            let (flushes, is_last) = {
                let mut state = self.state.lock();
                std::mem::swap(&mut state.output, &mut output);
                (std::mem::take(&mut state.flushes), state.closed_at.is_some())
            };
            socket.write_all(&output).await?;
            socket.flush().await?;
            output.clear();
            output.shrink_to(KEPT_WRITE_BYTES);
            drop(flushes);
            if is_last {
                return socket.shutdown().await;
            }
        }
    }

    /// Fails overdue requests. Gives up on the connection if it was silent throughout one's wait.
    async fn sweep(&self) -> io::Error {
        loop {
            sleep(SWEEP_INTERVAL).await;
            let now = Instant::now();
            let mut state = self.state.lock();
            let last_heard = state.last_heard;
            let mut is_dead = state.closed_at.is_some_and(|closed_at| now - closed_at > LINGER);
            let overdue = state.waiting.extract_if(|_, it| now - it.asked_at >= it.patience);
            for (_, Waiter { answer, asked_at, patience }) in overdue {
                is_dead |= last_heard < Some(asked_at);
                let address = self.address.clone();
                let _ = answer.send(Err(RequestError::TimedOut { address, after: patience }));
            }
            if is_dead {
                return io::ErrorKind::TimedOut.into();
            }
        }
    }
}

/// A body is a slice of the read buffer, and a small one that waits for long would pin all of it.
fn detach_small_body(mut frame: Frame) -> Frame {
    if frame.body.len() < READ_BYTES / 8 {
        frame.body = Bytes::copy_from_slice(&frame.body);
    }
    frame
}

/// A response, and who gave it.
pub(crate) struct Reply {
    pub frame: Frame,
    address: Name,
}

impl Reply {
    /// This reply, unless it is a refusal.
    pub fn accepted(self) -> Result<Self, RequestError> {
        if self.frame.code == response::SUCCESS { Ok(self) } else { Err(self.refusal()) }
    }

    /// As [`accepted`](Self::accepted), except that the code `absent` means "there is none".
    pub fn accepted_unless(self, absent: i16) -> Result<Option<Self>, RequestError> {
        if self.frame.code == absent { Ok(None) } else { self.accepted().map(Some) }
    }

    pub fn refusal(self) -> RequestError {
        let remark = self.frame.remark.unwrap_or_default();
        RequestError::Refused { address: self.address, code: self.frame.code, remark }
    }

    pub fn header<H: Header>(&self) -> Result<H, RequestError> {
        self.frame.header().map_err(|error| self.unreadable(error))
    }

    pub fn json<Body: serde::de::DeserializeOwned>(&self) -> Result<Body, RequestError> {
        self.frame.json().map_err(|error| self.unreadable(error))
    }

    pub fn unreadable(&self, reason: impl ToString) -> RequestError {
        RequestError::Unreadable { address: self.address.clone(), reason: reason.to_string() }
    }
}

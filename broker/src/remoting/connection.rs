//! One socket: frames in, frames out.
//!
//! One task serves it, and spawns nothing for a request. All the commands in one read go to the
//! writer together, and all the responses that are ready leave in one write. A command is queued as
//! soon as it is read, so it takes effect even if the connection has closed by then.
//!
//! It stops reading only while its client does not take its responses, or while the writer's queue is
//! full, which is well after sends have begun to be refused.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::{Encoding, Frame, FrameError, Kind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::task::unconstrained;
use tokio::time::{Instant, interval_at, sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::dispatch::Respond;
use super::held::HeldBytes;
use super::output::Output;
use super::{Rejection, Reply, Session};
use crate::broker::{Broker, COMMAND_BYTES};
use crate::checker;
use crate::clients::{Notice, Notices, Peer, Profile};
use crate::ports::{FULL_PAUSE, Share, Stream};
use crate::rules::Command;
use crate::writer::Outcomes;

/// Reads start small, so that idle connections are cheap, and grow with the traffic.
const READ_BYTES: std::ops::RangeInclusive<usize> = 2048..=256 << 10;
/// How long a connection may go without a whole frame. Clients send a heartbeat every 30 s.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// How long buffers that have grown are kept for the next burst.
const KEEP_BUFFERS: Duration = Duration::from_secs(1);
/// How long a closing connection has to take its last responses.
const FAREWELL: Duration = Duration::from_secs(1);

pub async fn serve(socket: Stream, broker: Arc<Broker>) {
    let link = socket.link().clone();
    let (peer, mut notices) = Peer::new(link.peer);
    let pool = broker.ports.buffers(broker.access.is_open());
    let mut connection = Connection {
        session: Arc::new(Session::new(broker.clone(), peer.clone(), link.clone())),
        socket,
        input: BytesMut::new(),
        has_backlog: false,
        output: Output::default(),
        buffers: Share::new(pool, &link.closing),
        submissions: FuturesUnordered::new(),
        held: FuturesUnordered::new(),
        held_bytes: HeldBytes::new(broker.clone()),
        asked: HashMap::default(),
        last_opaque: 0,
        quiet_checks: 0,
    };
    let ran = connection.run(&mut notices, &link.closing).await;
    if let Err(error) = ran.and_then(|()| connection.take_last_words()) {
        broker.warnings.count_closed("that sent no frame", format_args!("{}: {error}", link.peer));
    }
    broker.clients.update(&peer, |profile| *profile = Profile::default());
    checker::withdraw(&broker, notices.close());
    if link.is_trusted() && !connection.buffers.is_revoked() {
        _ = timeout(FAREWELL, connection.finish()).await;
    }
}

struct Connection {
    session: Arc<Session>,
    socket: Stream,
    input: BytesMut,
    /// Whether `input` may have whole frames that wait for room in `output`.
    has_backlog: bool,
    output: Output,
    buffers: Share,
    /// The responses that wait for a sync.
    submissions: FuturesUnordered<BoxFuture<'static, (Outcomes, Responders)>>,
    /// The responses that wait for anything else.
    held: FuturesUnordered<BoxFuture<'static, (ReturnAddress, Result<Frame, Rejection>)>>,
    held_bytes: HeldBytes,
    /// Our own requests that someone waits on, by opaque.
    asked: HashMap<i32, oneshot::Sender<Frame>>,
    last_opaque: i32,
    /// The checks for idleness since the last whole frame.
    quiet_checks: u8,
}

impl Connection {
    async fn run(
        &mut self,
        notices: &mut Notices,
        stop: &CancellationToken,
    ) -> Result<(), FrameError> {
        let mut read_bytes = *READ_BYTES.start();
        let mut idle_check = interval_at(Instant::now() + IDLE_LIMIT / 4, IDLE_LIMIT / 4);
        let (mut release, mut is_release_due) = (pin!(sleep(KEEP_BUFFERS)), false);
        let mut stopped = pin!(stop.cancelled());
        loop {
            if self.has_backlog && self.has_room() {
                self.handle_input(Self::has_room)?;
            }
            let has_grown = self.account(notices) || read_bytes > self.buffers.pool.allowance;
            if has_grown && !is_release_due {
                release.as_mut().reset(Instant::now() + KEEP_BUFFERS);
                is_release_due = true;
            }
            self.input.reserve(read_bytes / 2);
            let (has_room, is_full) = (self.has_room(), self.session.broker.writer.is_full());
            // In this order, everything that is ready is gathered before anything is written.
            tokio::select! {
                biased;
                Some(written) = self.submissions.next() => self.answer_written(written),
                Some((to, response)) = self.held.next(), if has_room => {
                    self.held_bytes.remove(to.bytes);
                    self.answer(to, response);
                }
                Some(notice) = notices.next(), if has_room => self.send_notice(notice),
                () = &mut stopped => return Ok(()),
                moved = poll_fn(|context| {
                    if self.output.poll_send(&mut self.socket, context).is_ready() {
                        return Poll::Ready(None);
                    }
                    match has_room && !is_full {
                        true => pin!(self.socket.read_buf(&mut self.input)).poll(context).map(Some),
                        false => Poll::Pending,
                    }
                }) => {
                    let Some(read) = moved else { continue };
                    let Ok(read @ 1..) = read else { return Ok(()) };
                    let arrived = self.input.len();
                    self.handle_input(Self::has_room)?;
                    if self.session.link.is_trusted() {
                        read_bytes = (4 * read).max(read_bytes / 2).clamp(*READ_BYTES.start(), *READ_BYTES.end());
                    } else if arrived > self.buffers.pool.allowance {
                        self.release_buffers();
                    }
                }
                () = async { sleep(FULL_PAUSE).await }, if is_full => self.quiet_checks = 0,
                () = &mut release, if is_release_due => {
                    (read_bytes, is_release_due) = (*READ_BYTES.start(), false);
                    self.release_buffers();
                }
                _ = idle_check.tick() => {
                    self.quiet_checks += 1;
                    if self.quiet_checks > 4 {
                        debug!(client = %self.session.peer.address, "closing an idle connection");
                        return Ok(());
                    }
                    self.session.leave_groups_unless_heard_within(IDLE_LIMIT);
                    self.asked.retain(|_, waiter| !waiter.is_closed());
                    self.release_buffers();
                }
            }
        }
    }

    /// A stranger gets little, since its responses are not worth waiting for.
    fn has_room(&self) -> bool {
        self.output.has_room()
            && (self.session.link.is_trusted()
                || self.output.held_bytes() < self.buffers.pool.allowance)
    }

    /// Tells the pool what is tied up here, and says whether that is more than the allowance.
    fn account(&mut self, notices: &Notices) -> bool {
        let Session { broker, link, .. } = &*self.session;
        let trusted = broker.ports.buffers(true);
        if link.is_trusted() && !Arc::ptr_eq(&self.buffers.pool, trusted) {
            self.buffers = Share::new(trusted, &link.closing);
        }
        let bytes = self.input.len() + self.output.held_bytes() + notices.waiting_bytes();
        broker.ports.hold(&mut self.buffers, bytes);
        bytes > self.buffers.pool.allowance
    }

    /// Verdicts that have reached the machine should not have to be checked back.
    fn take_last_words(&mut self) -> Result<(), FrameError> {
        if !self.buffers.is_revoked() {
            self.input.reserve(*READ_BYTES.end());
            unconstrained(self.socket.read_buf(&mut self.input)).now_or_never();
        }
        self.handle_input(|_| true)
    }

    /// Handles the whole frames that have been read, including those before one that is broken, for
    /// as long as it may `go_on`. A short request can have a long response.
    fn handle_input(&mut self, go_on: impl Fn(&Self) -> bool) -> Result<(), FrameError> {
        let [mut hot, mut cold] = <[Gathered; 2]>::default();
        let ended = loop {
            self.has_backlog = !go_on(self);
            if self.has_backlog {
                break Ok(());
            }
            let frame = match Frame::decode(&mut self.input) {
                Ok(Some(frame)) => frame,
                ended => break ended.map(drop),
            };
            self.quiet_checks = 0;
            // Only a connection that is closing gets here without room.
            let must_count = matches!(frame.code, request::END_TRANSACTION | request::SEND_BACK);
            if !self.has_room() && !must_count {
                continue;
            }
            if frame.kind == Kind::Response {
                self.asked.remove(&frame.opaque).map(|waiter| waiter.send(frame));
                continue;
            }
            let to = ReturnAddress::of(&frame);
            self.output.encoding = frame.encoding;
            match self.session.dispatch(frame) {
                Ok(Reply::Now(response)) => self.answer(to, Ok(response)),
                Ok(Reply::Written(command, respond)) => {
                    let is_cold = self.session.broker.is_cold(&command);
                    let gathered = if is_cold { &mut cold } else { &mut hot };
                    if let Command::Publish(batch) = &command {
                        gathered.bytes += COMMAND_BYTES * batch.rest.len();
                    }
                    gathered.commands.push(command);
                    gathered.responders.push((to, respond));
                    gathered.bytes += to.bytes;
                }
                Ok(Reply::Later(response)) if self.held_bytes.add(to.bytes) => {
                    self.held.push(response.map(move |response| (to, response)).boxed());
                }
                Ok(Reply::Later(_)) => {
                    let why =
                        "too many requests are waiting; ask again when some have been answered";
                    self.answer(to, Err(Rejection::new(response::SYSTEM_BUSY, why)));
                }
                Err(rejection) => self.answer(to, Err(rejection)),
            }
        };
        let broker = &self.session.broker;
        if !hot.commands.is_empty() {
            let outcomes = broker.submit(hot.commands, hot.bytes);
            self.submissions.push(written(outcomes, hot.responders));
        }
        if !cold.commands.is_empty() {
            let outcomes = broker.warm_and_submit(cold.commands, cold.bytes);
            self.submissions.push(written(outcomes, cold.responders));
        }
        ended
    }

    fn answer_written(&mut self, (outcomes, responders): (Outcomes, Responders)) {
        for (outcome, (to, respond)) in outcomes.into_iter().zip(responders) {
            self.answer(to, outcome.map_err(Rejection::from).and_then(respond));
        }
    }

    fn answer(&mut self, to: ReturnAddress, response: Result<Frame, Rejection>) {
        let ReturnAddress { code, opaque, encoding, is_one_way, .. } = to;
        if !is_one_way {
            self.output.push(&Frame { opaque, encoding, ..response.unwrap_or_else(Frame::from) });
        } else if let Err(rejection) = response {
            self.session.broker.warnings.count_unheard_refusal(code, &rejection);
        }
    }

    fn send_notice(&mut self, notice: Notice) {
        self.last_opaque = self.last_opaque.wrapping_add(1);
        let request = match notice {
            Notice::MembersChanged(group) => Session::members_changed(group),
            Notice::Check { half, number } => self.session.check(*half, number),
            Notice::Request(request, waiter) => {
                self.asked.insert(self.last_opaque, waiter);
                *request
            }
        };
        let encoding = self.output.encoding;
        self.output.push(&Frame { opaque: self.last_opaque, encoding, ..request });
    }

    /// Gives back the memory that a burst or a large frame took.
    fn release_buffers(&mut self) {
        if self.input.len() <= self.buffers.pool.allowance {
            self.input = BytesMut::from(&self.input[..]);
        }
        self.output.shrink();
    }

    /// Sends the responses to what has been written.
    async fn finish(mut self) -> io::Result<()> {
        self.input = BytesMut::new();
        while let Some(written) = self.submissions.next().await {
            self.answer_written(written);
        }
        self.socket.write_all(self.output.unsent()).await?;
        self.socket.shutdown().await
    }
}

/// The commands of one read, and how to answer each.
#[derive(Default)]
struct Gathered {
    commands: Vec<Command>,
    responders: Responders,
    bytes: usize,
}

type Responders = Vec<(ReturnAddress, Respond)>;

/// If the writer has stopped there is no response at all: whether the write was made is unknown,
/// and some clients take any response to a failure report as success.
fn written(
    outcomes: oneshot::Receiver<Outcomes>,
    responders: Responders,
) -> BoxFuture<'static, (Outcomes, Responders)> {
    outcomes.map(|outcomes| (outcomes.unwrap_or_default(), responders)).boxed()
}

/// What a response takes from its request.
#[derive(Clone, Copy)]
struct ReturnAddress {
    code: i16,
    opaque: i32,
    encoding: Encoding,
    is_one_way: bool,
    /// Roughly the memory that the request holds until it is answered.
    bytes: usize,
}

impl ReturnAddress {
    fn of(request: &Frame) -> Self {
        let Frame { code, opaque, encoding, kind, .. } = *request;
        let bytes = 256 + request.fields.text_len() + request.body.len();
        Self { code, opaque, encoding, is_one_way: kind == Kind::OneWay, bytes }
    }
}

//! One socket: frames in, frames out.
//!
//! One task serves it, and spawns nothing for a request. All the commands in one read go to the
//! writer together, and all the responses that are ready leave in one write. A command is queued as
//! soon as it is read, so it takes effect even if the connection has closed by then.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::BytesMut;
use foldhash::HashMap;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::{Encoding, Frame, FrameError, Kind};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, interval_at, timeout};
use tokio_util::sync::CancellationToken;
use tracing::debug;

use super::dispatch::Respond;
use super::{Rejection, Reply, Session};
use crate::broker::Broker;
use crate::checker;
use crate::clients::{Notice, Notices, Peer, Profile};
use crate::ports::Stream;
use crate::rules::Command;
use crate::writer::Outcomes;

/// Reads start small, so that idle connections are cheap, and grow with the traffic.
const READ_BYTES: std::ops::RangeInclusive<usize> = 2048..=256 << 10;
/// With this much unsent, a connection is served no further until its client reads.
const OUTPUT_BYTES: usize = 1 << 20;
/// With this much of its input waiting for the writer, it is read no further. That is more than
/// overloads the writer, so ordinary sends are refused first and verdicts still get through.
const SUBMITTED_BYTES: usize = 96 << 20;
/// How much its requests that are being held may add up to. They are mostly one pull for each queue.
const HELD_BYTES: usize = 16 << 20;
/// Clients send a heartbeat every 30 s.
const IDLE_LIMIT: Duration = Duration::from_secs(120);
/// How long a closing connection has to take its last responses.
const FAREWELL: Duration = Duration::from_secs(1);

pub async fn serve(socket: Stream, broker: Arc<Broker>) {
    let link = socket.link().clone();
    let (peer, mut notices) = Peer::new(link.peer);
    let mut connection = Connection {
        session: Arc::new(Session::new(broker.clone(), peer.clone(), link.clone())),
        socket,
        input: BytesMut::new(),
        output: Output::default(),
        submissions: FuturesUnordered::new(),
        held: FuturesUnordered::new(),
        submitted_bytes: 0,
        held_bytes: 0,
        asked: HashMap::default(),
        last_opaque: 0,
    };
    if let Err(error) = connection.run(&mut notices, &link.closing).await {
        broker.warnings.count_closed("that sent no frame", format_args!("{}: {error}", link.peer));
    }
    broker.clients.update(&peer, |profile| *profile = Profile::default());
    checker::withdraw(&broker, notices.close());
    _ = timeout(FAREWELL, connection.finish()).await;
}

struct Connection {
    session: Arc<Session>,
    socket: Stream,
    input: BytesMut,
    output: Output,
    /// The responses that wait for a sync.
    submissions: FuturesUnordered<BoxFuture<'static, (Outcomes, Responders)>>,
    /// The responses that wait for anything else.
    held: FuturesUnordered<BoxFuture<'static, (ReturnAddress, Result<Frame, Rejection>)>>,
    submitted_bytes: usize,
    held_bytes: usize,
    /// Our own requests that someone waits on, by opaque.
    asked: HashMap<i32, oneshot::Sender<Frame>>,
    last_opaque: i32,
}

impl Connection {
    async fn run(
        &mut self,
        notices: &mut Notices,
        stop: &CancellationToken,
    ) -> Result<(), FrameError> {
        let mut read_bytes = *READ_BYTES.start();
        let mut idle_check = interval_at(Instant::now() + IDLE_LIMIT / 4, IDLE_LIMIT / 4);
        let mut quiet_checks = 0;
        let mut stopped = pin!(stop.cancelled());
        loop {
            self.input.reserve(read_bytes / 2);
            let has_room = self.output.bytes.len() < OUTPUT_BYTES;
            let may_read = has_room && self.submitted_bytes < SUBMITTED_BYTES;
            // In this order, everything that is ready is gathered before anything is written.
            tokio::select! {
                biased;
                Some(written) = self.submissions.next() => self.answer_written(written),
                Some((to, response)) = self.held.next(), if has_room => {
                    self.held_bytes -= to.bytes;
                    self.answer(to, response);
                }
                Some(notice) = notices.next(), if has_room => self.send_notice(notice),
                () = &mut stopped => {
                    // Verdicts that have reached the machine should not have to be checked back.
                    self.input.reserve(*READ_BYTES.end());
                    tokio::task::unconstrained(self.socket.read_buf(&mut self.input)).now_or_never();
                    return self.handle_input();
                }
                moved = poll_fn(|context| {
                    if self.output.poll_send(&mut self.socket, context).is_ready() {
                        return Poll::Ready(None);
                    }
                    match may_read {
                        true => pin!(self.socket.read_buf(&mut self.input)).poll(context).map(Some),
                        false => Poll::Pending,
                    }
                }) => {
                    let Some(read) = moved else { continue };
                    let Ok(read @ 1..) = read else { return Ok(()) };
                    read_bytes = (4 * read).max(read_bytes / 2).clamp(*READ_BYTES.start(), *READ_BYTES.end());
                    quiet_checks = 0;
                    self.handle_input()?;
                }
                _ = idle_check.tick() => {
                    quiet_checks += 1;
                    if quiet_checks > 4 {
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

    /// Handles every whole frame that has been read, including those before one that is broken.
    fn handle_input(&mut self) -> Result<(), FrameError> {
        let [mut hot, mut cold] = <[Gathered; 2]>::default();
        let ended = loop {
            let frame = match Frame::decode(&mut self.input) {
                Ok(Some(frame)) => frame,
                ended => break ended.map(drop),
            };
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
                    gathered.commands.push(command);
                    gathered.responders.push((to, respond));
                    gathered.bytes += to.bytes;
                    self.submitted_bytes += to.bytes;
                }
                Ok(Reply::Later(response)) if self.held_bytes < HELD_BYTES => {
                    self.held_bytes += to.bytes;
                    self.held.push(response.map(move |response| (to, response)).boxed());
                }
                Ok(Reply::Later(_)) => {
                    let why = "this connection has too many requests waiting; open another";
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
            let outcomes = broker.warm_and_submit(cold.commands);
            self.submissions.push(written(outcomes, cold.responders));
        }
        ended
    }

    fn answer_written(&mut self, (outcomes, responders): (Outcomes, Responders)) {
        for (outcome, (to, respond)) in outcomes.into_iter().zip(responders) {
            self.submitted_bytes -= to.bytes;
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
        if self.input.is_empty() {
            self.input = BytesMut::new();
        }
        self.output.bytes.shrink_to_fit();
    }

    /// Sends the responses to what has been written.
    async fn finish(mut self) -> io::Result<()> {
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

/// The frames that are on their way out.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    sent: usize,
    /// The encoding of the client's last request, in which ours are written.
    encoding: Encoding,
}

impl Output {
    fn push(&mut self, frame: &Frame) {
        frame.encode(&mut self.bytes);
    }

    fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    /// Is ready once it has sent something. A failed write only discards the output: what the client
    /// sent before it left, verdicts included, is still to be read.
    fn poll_send(&mut self, socket: &mut Stream, context: &mut Context<'_>) -> Poll<()> {
        if self.unsent().is_empty() {
            _ = Pin::new(socket).poll_flush(context);
            return Poll::Pending;
        }
        let written = std::task::ready!(Pin::new(socket).poll_write(context, self.unsent()));
        self.sent += written.unwrap_or(self.unsent().len());
        if self.unsent().is_empty() {
            self.bytes.clear();
            self.sent = 0;
        }
        Poll::Ready(())
    }
}

//! Relays one Remoting connection, to one leader after another.
//!
//! The client's bytes go on as they come, so the leader's limits and backpressure hold here too. The
//! leader's go back in whole frames, so that the next leader can carry on where it stopped.
//!
//! A half whose client has hung up is dropped. This node may have been cut off or paused while the
//! client sent it again through another and committed it, and a late copy would be published too.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use futures_util::FutureExt;
use halfmoon_protocol::remoting::Frame;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use super::Upstream;
use super::ledger::{Heard, Ledger, is_half};
use crate::cluster::Node;
use crate::cluster::channel::within;
use crate::ports::{Link, Protocol, Stream};

const READ_BYTES: std::ops::RangeInclusive<usize> = 2048..=256 << 10;
/// How long a client may leave its responses unread.
const WRITE_PATIENCE: Duration = Duration::from_secs(120);
/// For the leader to answer what a closing connection has asked.
const FAREWELL: Duration = Duration::from_secs(2);

/// Why a connection to a leader is over.
enum Ending {
    ClientGone,
    LeaderClosed,
    LeaderLost,
}

pub async fn relay(client: Stream, node: Arc<Node>) {
    let link = client.link().clone();
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (ledger, mut input, mut output) = (Mutex::default(), BytesMut::new(), Output::default());
    let mut closed_by = None;
    while let Some(Upstream { pipe, leader, spell, .. }) =
        node.reach_leader(Protocol::Remoting, &link).await
    {
        // A leader that closed the connection and is still there meant it.
        if closed_by == Some(spell) {
            break;
        }
        let (from_leader, to_leader) = tokio::io::split(pipe);
        let mut is_client_done = false;
        let inward = async {
            inward(&mut from_client, to_leader, &mut input, &ledger, &link, &mut is_client_done)
                .await;
            sleep(FAREWELL).await;
        };
        let ending = tokio::select! {
            () = inward => Ending::ClientGone,
            ending = outward(from_leader, &mut to_client, &mut output, &ledger, &link) => ending,
            () = node.give_up_on(&leader) => Ending::LeaderLost,
            () = async { link.closing.cancelled().await; sleep(FAREWELL).await } => Ending::ClientGone,
        };
        closed_by = match ending {
            Ending::LeaderClosed if !is_client_done => Some(spell),
            Ending::LeaderLost if !is_client_done => None,
            _ => break,
        };
    }
    _ = timeout(FAREWELL, output.send(&mut to_client)).await;
}

async fn read_more(
    from: &mut (impl AsyncRead + Unpin),
    input: &mut BytesMut,
    last_read: &mut usize,
) -> bool {
    input.reserve((2 * *last_read).clamp(*READ_BYTES.start(), *READ_BYTES.end()));
    *last_read = from.read_buf(input).await.unwrap_or_default();
    *last_read > 0
}

/// Returns once the client has no more to say, and the leader has been told so.
async fn inward(
    from_client: &mut (impl AsyncRead + Unpin),
    mut to_leader: impl AsyncWrite + Unpin,
    input: &mut BytesMut,
    ledger: &Mutex<Ledger>,
    link: &Link,
    is_client_done: &mut bool,
) {
    *is_client_done = has_hung_up(from_client, input);
    let mut unsent = ledger.lock().recap(*is_client_done);
    let (mut relayed, mut last_read) = (0, 0);
    loop {
        take_frames(input, relayed, &mut unsent, &mut ledger.lock(), is_client_done);
        let sent = std::mem::take(&mut unsent);
        if to_leader.write_all(&sent).await.is_err() || to_leader.flush().await.is_err() {
            // What the leader still answers is yet to be read.
            return std::future::pending().await;
        }
        drop(sent);
        if *is_client_done {
            _ = to_leader.shutdown().await;
            return;
        }
        relayed = input.len();
        let read = link.closing.run_until_cancelled(read_more(from_client, input, &mut last_read));
        *is_client_done = read.await != Some(true) || has_hung_up(from_client, input);
    }
}

/// Reads on without waiting, to see whether the client's end has arrived with what it sent.
fn has_hung_up(from_client: &mut (impl AsyncRead + Unpin), input: &mut BytesMut) -> bool {
    let (mut piece, enough) = ([0; 8192], input.len() + READ_BYTES.end());
    while input.len() < enough {
        match unconstrained(from_client.read(&mut piece)).now_or_never() {
            Some(Ok(read @ 1..)) => input.extend_from_slice(&piece[..read]),
            Some(_) => return true,
            None => break,
        }
    }
    false
}

/// Adds what follows the first `relayed` bytes of `input` to `unsent`, and notes each whole frame.
fn take_frames(
    input: &mut BytesMut,
    relayed: usize,
    unsent: &mut Vec<u8>,
    ledger: &mut Ledger,
    is_client_done: &mut bool,
) {
    let (fresh, now) = (input.len() - relayed, Instant::now());
    unsent.extend_from_slice(&input[relayed..]);
    loop {
        let before = input.len();
        match Frame::decode(input) {
            Ok(Some(frame)) if *is_client_done && before <= fresh && is_half(&frame) => {
                unsent.drain(unsent.len() - before..unsent.len() - input.len());
            }
            Ok(Some(frame)) => ledger.note_from_client(frame, now),
            Ok(None) => return,
            // The leader says what is wrong with it.
            Err(_) => return *is_client_done = true,
        }
    }
}

async fn outward(
    mut from_leader: impl AsyncRead + Unpin,
    to_client: &mut (impl AsyncWrite + Unpin),
    output: &mut Output,
    ledger: &Mutex<Ledger>,
    link: &Link,
) -> Ending {
    let (mut input, mut last_read) = (BytesMut::new(), 0);
    loop {
        // What a client sent before it left, verdicts included, is still to be relayed.
        match within(WRITE_PATIENCE, output.send(to_client)).await {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => return Ending::ClientGone,
            _ => *output = Output::default(),
        }
        if !read_more(&mut from_leader, &mut input, &mut last_read).await {
            return Ending::LeaderClosed;
        }
        output.bytes.reserve(input.len().min(2 * last_read));
        let mut ledger = ledger.lock();
        while let Some(frame) = Frame::decode(&mut input).transpose() {
            let Ok(frame) = frame else { return Ending::LeaderClosed };
            match ledger.note_from_leader(&frame) {
                Heard::Repeated => continue,
                Heard::Welcome => link.trust(),
                Heard::Other => {}
            }
            frame.encode(&mut output.bytes);
        }
    }
}

/// Whole frames on their way to the client, which outlast the leader that they came from.
#[derive(Default)]
struct Output {
    bytes: Vec<u8>,
    sent: usize,
}

impl Output {
    async fn send(&mut self, to_client: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        while self.sent < self.bytes.len() {
            match to_client.write(&self.bytes[self.sent..]).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => self.sent += written,
            }
        }
        to_client.flush().await
    }
}

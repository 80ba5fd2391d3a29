//! The frames that are on their way out of one connection.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use halfmoon_protocol::limits;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::{Encoding, Frame, Kind};
use tokio::io::AsyncWrite;

use crate::ports::Stream;

/// With this much unsent, a connection is served no further until its client reads.
const OUTPUT_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Output {
    bytes: Vec<u8>,
    sent: usize,
    /// The encoding of the client's last request, in which ours are written.
    pub encoding: Encoding,
}

impl Output {
    pub fn push(&mut self, frame: &Frame) {
        let start = self.bytes.len();
        frame.encode(&mut self.bytes);
        // A client would drop the connection, and with it every other request under way.
        if self.bytes.len() - start > limits::FRAME_BYTES && frame.kind == Kind::Response {
            self.bytes.truncate(start);
            let why = "the answer is too large for a frame; use the HTTP API";
            let Frame { opaque, encoding, .. } = *frame;
            self.push(&Frame { opaque, encoding, ..Frame::failure(response::SYSTEM_ERROR, why) });
        }
    }

    /// The memory in use, which falls only once everything has been sent.
    pub fn held_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn has_room(&self) -> bool {
        self.bytes.len() < OUTPUT_BYTES
    }

    pub fn unsent(&self) -> &[u8] {
        &self.bytes[self.sent..]
    }

    pub fn shrink(&mut self) {
        self.bytes.shrink_to_fit();
    }

    /// Is ready once it has sent something. A failed write only discards the output: what the client
    /// sent before it left, verdicts included, is still to be read.
    pub fn poll_send(&mut self, socket: &mut Stream, context: &mut Context<'_>) -> Poll<()> {
        if self.unsent().is_empty() {
            _ = Pin::new(socket).poll_flush(context);
            return Poll::Pending;
        }
        let written = ready!(Pin::new(socket).poll_write(context, self.unsent()));
        self.sent += written.unwrap_or(self.unsent().len());
        if self.unsent().is_empty() {
            self.bytes.clear();
            self.sent = 0;
        }
        Poll::Ready(())
    }
}

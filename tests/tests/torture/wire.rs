//! A bare Remoting connection. It repeats nothing, so every answer is the broker's own.

use std::net::SocketAddr;

use bytes::BytesMut;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{EndTransaction, Offset, Pull, QueryOffset, QueueName};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, Kind, PullFlags};
use halfmoon_protocol::{Position, QueueId, QueueOffset, Verdict};
use halfmoon_tests::soon;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

pub const TOPIC: &str = "orders";
pub const QUEUES: u16 = 4;
pub const PRODUCERS: &str = "shop";
pub const GROUP: &str = "shipping";

/// Why a request has no good answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unanswered {
    /// The connection ended, so the request may or may not have taken effect.
    Closed,
    Refused {
        code: i16,
        why: String,
    },
}

pub type Answer<T> = Result<T, Unanswered>;

pub struct Wire {
    socket: TcpStream,
    input: BytesMut,
}

impl Wire {
    pub async fn connect(address: SocketAddr) -> Answer<Self> {
        let socket = TcpStream::connect(address).await.map_err(|_| Unanswered::Closed)?;
        socket.set_nodelay(true).map_err(|_| Unanswered::Closed)?;
        Ok(Self { socket, input: BytesMut::with_capacity(1 << 20) })
    }

    pub async fn write(&mut self, frame: Frame) -> Answer<()> {
        let mut bytes = Vec::new();
        frame.encode(&mut bytes);
        self.socket.write_all(&bytes).await.map_err(|_| Unanswered::Closed)
    }

    pub async fn call(&mut self, request: Frame) -> Answer<Frame> {
        self.write(request).await?;
        loop {
            while let Some(frame) = Frame::decode(&mut self.input).unwrap() {
                match (frame.kind, frame.code) {
                    (Kind::Response, response::SUCCESS) => return Ok(frame),
                    (Kind::Response, code) => {
                        let why = frame.remark.unwrap_or_default();
                        return Err(Unanswered::Refused { code, why });
                    }
                    _ => {}
                }
            }
            let read = soon("an answer", self.socket.read_buf(&mut self.input)).await;
            read.ok().filter(|&bytes| bytes > 0).ok_or(Unanswered::Closed)?;
        }
    }

    /// The records from `from` on. There are none at the end of a queue.
    pub async fn pull(&mut self, queue: &QueueName, from: QueueOffset) -> Answer<Vec<Record>> {
        let pull = Pull {
            group: GROUP.into(),
            topic: queue.topic.clone(),
            queue: queue.queue,
            offset: from.0 as i64,
            max_messages: 256,
            flags: PullFlags { has_subscription: true, ..Default::default() },
            ..Default::default()
        };
        let nothing = [response::PULL_NOTHING_NEW, response::TOPIC_NOT_FOUND];
        let page = unless(&nothing, self.call(Frame::request(request::PULL, &pull)).await)?;
        Ok(page.map_or_else(Vec::new, |page| Record::decode_all(page.body).unwrap()))
    }

    pub async fn first_offset(&mut self, queue: &QueueName) -> Answer<QueueOffset> {
        let answer = self.call(Frame::request(request::MIN_OFFSET, queue)).await?;
        Ok(answer.header::<Offset>().unwrap().offset)
    }

    /// Where the broker has the group go on.
    pub async fn progress(&mut self, queue: &QueueName) -> Answer<QueueOffset> {
        let QueueName { topic, queue: id } = queue.clone();
        let query = QueryOffset { group: GROUP.into(), topic, queue: id, or_start: Some(false) };
        let answer = self.call(Frame::request(request::QUERY_OFFSET, &query)).await;
        match unless(&[response::QUERY_NOT_FOUND], answer)? {
            Some(answer) => Ok(answer.header::<Offset>().unwrap().offset),
            None => self.first_offset(queue).await,
        }
    }
}

fn unless(absent: &[i16], answer: Answer<Frame>) -> Answer<Option<Frame>> {
    match answer {
        Err(Unanswered::Refused { code, .. }) if absent.contains(&code) => Ok(None),
        other => other.map(Some),
    }
}

pub fn queue(topic: &str, id: u16) -> QueueName {
    QueueName { topic: topic.into(), queue: QueueId(id) }
}

pub fn verdict(number: usize, position: Position, verdict: Verdict) -> Frame {
    let header = EndTransaction {
        producer_group: PRODUCERS.into(),
        position,
        verdict: Some(verdict),
        message_id: number.to_string(),
        ..Default::default()
    };
    Frame::request(request::END_TRANSACTION, &header)
}

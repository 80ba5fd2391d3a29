//! A real broker on free loopback ports, and a bare connection to it.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::BytesMut;
use halfmoon::{Addresses, Policy, Server, Settings};
use halfmoon_client::admin::Admin;
use halfmoon_protocol::credentials::SigningKey;
use halfmoon_protocol::remoting::bodies::{self, ConsumeStyle, Heartbeat, Sharing, StartFrom};
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{self, CheckTransaction, EndTransaction, Pull, Sent};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, Kind, PullFlags};
use halfmoon_protocol::{Credentials, OffsetId, Position, Verdict, names, properties};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub const TOPIC: &str = "orders";
pub const PRODUCERS: &str = "shop";
pub const GROUP: &str = "shipping";
/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Broker {
    pub addresses: Addresses,
    stop: oneshot::Sender<()>,
    running: JoinHandle<()>,
    dir: TempDir,
}

impl Broker {
    pub async fn start() -> Self {
        Self::start_in(TempDir::new().unwrap(), Policy::default()).await
    }

    /// A broker that checks at once, and then every `check_interval`.
    pub async fn checking_every(check_interval: Duration) -> Self {
        let policy = Policy { first_check: Duration::ZERO, check_interval, ..Policy::default() };
        Self::start_in(TempDir::new().unwrap(), policy).await
    }

    async fn start_in(dir: TempDir, policy: Policy) -> Self {
        let settings = Settings { policy, ..Settings::on_free_ports(dir.path()) };
        let server = Server::bind(settings).await.unwrap();
        let (addresses, (stop, stopped)) = (server.addresses(), oneshot::channel());
        let running =
            tokio::spawn(async { server.run(async { _ = stopped.await }).await.unwrap() });
        Self { addresses, stop, running, dir }
    }

    pub async fn restart(self) -> Self {
        drop(self.stop);
        self.running.await.unwrap();
        Self::start_in(self.dir, Policy::default()).await
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.addresses.http.to_string()).unwrap()
    }

    pub async fn connect(&self) -> Wire {
        Wire::to(self.addresses.broker).await
    }

    pub async fn producer(&self, client: &str) -> Wire {
        let producers = vec![bodies::Producer { group: PRODUCERS.into() }];
        self.announced(Heartbeat { client: client.into(), producers, consumers: vec![] }).await
    }

    /// A member of the clustering push group [`GROUP`].
    pub async fn consumer(&self, client: &str, tags: &str) -> Wire {
        let (topic, expression) = (TOPIC.into(), tags.into());
        let consumers = vec![bodies::Consumer {
            group: GROUP.into(),
            style: ConsumeStyle::Push,
            sharing: Sharing::Clustering,
            start: StartFrom::Newest,
            subscriptions: vec![bodies::Subscription { topic, expression, ..Default::default() }],
        }];
        self.announced(Heartbeat { client: client.into(), producers: vec![], consumers }).await
    }

    async fn announced(&self, heartbeat: Heartbeat) -> Wire {
        let mut wire = self.connect().await;
        wire.expect_success(Frame::request(request::HEARTBEAT, &()).with_json(&heartbeat)).await;
        wire
    }
}

/// A send to queue 0 of `topic`, whose body is also its id.
pub fn send_to(topic: &str, body: &str, extra: &[(&str, &str)]) -> Frame {
    let header = headers::Send {
        topic: topic.into(),
        default_topic: Some(names::AUTO_CREATE_TOPIC.into()),
        properties: [(properties::ID, body)].iter().chain(extra).copied().collect(),
        ..Default::default()
    };
    Frame::request(request::SEND_V2, &header).with_body(body.to_owned())
}

pub fn send(body: &str, extra: &[(&str, &str)]) -> Frame {
    send_to(TOPIC, body, extra)
}

pub fn half_to(topic: &str, body: &str, immunity_seconds: &str) -> Frame {
    let marks = [
        (properties::TRANSACTIONAL, "true"),
        (properties::PRODUCER_GROUP, PRODUCERS),
        (properties::CHECK_IMMUNITY_SECONDS, immunity_seconds),
    ];
    send_to(topic, body, &marks)
}

pub fn half(body: &str) -> Frame {
    half_to(TOPIC, body, "-1")
}

pub fn verdict(
    position: Position,
    id: &str,
    verdict: Option<Verdict>,
    answers_check: bool,
) -> Frame {
    let (producer_group, message_id) = (PRODUCERS.into(), id.into());
    let header = EndTransaction {
        producer_group,
        position,
        verdict,
        answers_check,
        message_id,
        ..Default::default()
    };
    Frame::request(request::END_TRANSACTION, &header)
}

/// A pull of queue 0 that brings its own subscription and is not held.
pub fn pull_of(topic: &str, offset: i64) -> Pull {
    let flags = PullFlags { has_subscription: true, ..Default::default() };
    Pull {
        group: GROUP.into(),
        topic: topic.into(),
        offset,
        max_messages: 32,
        flags,
        ..Default::default()
    }
}

pub fn bodies(response: &Frame) -> Vec<String> {
    let records = Record::decode_all(response.body.clone()).unwrap().into_iter();
    records.map(|record| String::from_utf8(record.message.body.into()).unwrap()).collect()
}

pub struct Wire {
    pub socket: TcpStream,
    input: BytesMut,
    /// What the broker asked while a response was awaited.
    requests: VecDeque<Frame>,
    last_opaque: i32,
    signer: Option<Credentials>,
}

impl Wire {
    pub async fn to(address: impl tokio::net::ToSocketAddrs) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        Self {
            socket,
            input: BytesMut::new(),
            requests: VecDeque::new(),
            last_opaque: 0,
            signer: None,
        }
    }

    #[allow(dead_code, reason = "only the tests of access sign")]
    pub fn signing_as(self, user: Option<&Credentials>) -> Self {
        Self { signer: user.cloned(), ..self }
    }

    pub async fn write(&mut self, mut frame: Frame) {
        if let Some(Credentials { user, secret }) = &self.signer {
            SigningKey::new(secret).sign(user, &mut frame);
        }
        self.last_opaque += 1;
        let mut bytes = Vec::new();
        Frame { opaque: self.last_opaque, ..frame }.encode(&mut bytes);
        self.socket.write_all(&bytes).await.unwrap();
    }

    /// The next frame, or `None` once the broker has closed the connection.
    pub async fn read(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.input).unwrap() {
                return Some(frame);
            }
            let read = tokio::time::timeout(PATIENCE, self.socket.read_buf(&mut self.input));
            read.await.expect("the broker is silent").ok().filter(|&bytes| bytes > 0)?;
        }
    }

    pub async fn response(&mut self) -> Frame {
        loop {
            match self.read().await.expect("the broker closed the connection") {
                frame if frame.kind == Kind::Response => return frame,
                request => self.requests.push_back(request),
            }
        }
    }

    pub async fn call(&mut self, request: Frame) -> Frame {
        self.write(request).await;
        let response = self.response().await;
        assert_eq!(response.opaque, self.last_opaque);
        response
    }

    pub async fn expect_success(&mut self, request: Frame) -> Frame {
        let response = self.call(request).await;
        assert_eq!(response.code, response::SUCCESS, "{:?}", response.remark);
        response
    }

    pub async fn store(&mut self, send: Frame) -> Position {
        let sent: Sent = self.expect_success(send).await.header().unwrap();
        sent.offset_ids.parse::<OffsetId>().unwrap().position
    }

    pub async fn pull(&mut self, pull: &Pull) -> Frame {
        self.call(Frame::request(request::PULL, pull)).await
    }

    /// The broker's next request.
    pub async fn asked(&mut self) -> Frame {
        match self.requests.pop_front() {
            Some(request) => request,
            None => self.read().await.expect("the broker closed the connection"),
        }
    }

    /// The broker's requests so far.
    pub async fn asked_so_far(&mut self) -> Vec<Frame> {
        self.expect_success(send_to("sync", "sync", &[])).await;
        self.requests.drain(..).collect()
    }

    /// The next check's position and number.
    pub async fn check(&mut self) -> (Position, u32) {
        let mut check = self.asked().await;
        assert_eq!((check.code, check.kind), (request::CHECK_TRANSACTION, Kind::OneWay));
        let half = Record::decode(&mut check.body).unwrap().message;
        let number = half.properties.get(properties::CHECK_COUNT).unwrap().parse().unwrap();
        (check.header::<CheckTransaction>().unwrap().position, number)
    }
}

//! A real broker on free loopback ports, and a bare gRPC client of it.

use std::net::SocketAddr;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use halfmoon::{Addresses, Policy, Server, Settings};
use halfmoon_client::Direct;
use halfmoon_client::admin::Admin;
use halfmoon_protocol::grpc::{self, *};
use halfmoon_protocol::remoting::Frame;
use hyper::client::conn::http2::{Builder, SendRequest as Requests};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message as _;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;
use tonic::body::Body;
use tonic::codec::{EncodeBody, Streaming};
use tonic_prost::{ProstDecoder, ProstEncoder};

pub const TOPIC: &str = "orders";
pub const GROUP: &str = "shipping";
/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub trait Wire: prost::Message + Default + 'static {}
impl<T: prost::Message + Default + 'static> Wire for T {}

pub struct Broker {
    pub addresses: Addresses,
    stop: oneshot::Sender<()>,
    running: JoinHandle<()>,
    settings: Settings,
    dir: TempDir,
}

impl Broker {
    /// It retries at once, and checks only what asks to be checked.
    pub async fn start() -> Self {
        Self::start_with(|_| ()).await
    }

    pub async fn start_with(adjust: impl FnOnce(&mut Settings)) -> Self {
        let (dir, hour) = (TempDir::new().unwrap(), Duration::from_secs(3600));
        let delay_levels = vec![Duration::from_millis(1)];
        let mut settings = Settings {
            policy: Policy {
                first_check: hour,
                check_interval: hour,
                delay_levels,
                ..Policy::default()
            },
            ..Settings::on_free_ports(dir.path())
        };
        adjust(&mut settings);
        Self::start_in(dir, settings).await
    }

    async fn start_in(dir: TempDir, settings: Settings) -> Self {
        let server = Server::bind(settings.clone()).await.unwrap();
        let (addresses, (stop, stopped)) = (server.addresses(), oneshot::channel());
        let running =
            tokio::spawn(async { server.run(async { _ = stopped.await }).await.unwrap() });
        Self { addresses, stop, running, settings, dir }
    }

    pub async fn restart(self) -> Self {
        drop(self.stop);
        self.running.await.unwrap();
        Self::start_in(self.dir, self.settings).await
    }

    pub fn admin(&self) -> Admin {
        Admin::new(&self.addresses.http.to_string()).unwrap()
    }

    pub async fn remoting(&self) -> halfmoon_client::Client {
        halfmoon_client::connect(&self.addresses.namesrv.to_string()).await.unwrap()
    }

    pub async fn over_remoting(&self, request: Frame) {
        Direct::new(&self.addresses.broker.to_string(), PATIENCE).call(request).await.unwrap();
    }

    pub async fn metrics(&self) -> String {
        let (mut socket, mut text) =
            (TcpStream::connect(self.addresses.http).await.unwrap(), String::new());
        socket.write_all(b"GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n").await.unwrap();
        socket.read_to_string(&mut text).await.unwrap();
        text
    }

    /// How many messages consumers of [`TOPIC`] can see.
    pub async fn published(&self) -> u64 {
        self.admin().topic(TOPIC).await.unwrap().topic.messages
    }

    pub async fn client(&self, id: &str) -> Client {
        Client::connect(self.addresses.grpc, id).await
    }
}

/// Dropping it closes its connection.
pub struct Client {
    pub headers: Vec<(&'static str, String)>,
    /// Ends its side of its telemetry streams.
    pub hang_up: CancellationToken,
    requests: Requests<Body>,
    _connection: AbortOnDropHandle<()>,
}

impl Client {
    pub async fn connect(address: SocketAddr, id: &str) -> Self {
        let socket = TcpStream::connect(address).await.unwrap();
        socket.set_nodelay(true).unwrap();
        let (requests, connection) = Builder::new(TokioExecutor::new())
            .initial_stream_window_size(64 << 10)
            .initial_connection_window_size(64 << 20)
            .handshake(TokioIo::new(socket))
            .await
            .unwrap();
        let headers = vec![(header::CLIENT_ID, id.into()), (header::LANGUAGE, "JAVA".into())];
        let _connection = AbortOnDropHandle::new(tokio::spawn(async { _ = connection.await }));
        Self { headers, hang_up: CancellationToken::new(), requests, _connection }
    }

    pub async fn post(&self, path: &str, body: Body) -> hyper::Response<hyper::body::Incoming> {
        let request = hyper::Request::post(format!("http://broker{path}"));
        let request =
            self.headers.iter().fold(request, |it, (name, value)| it.header(*name, value));
        self.requests.clone().send_request(request.body(body).unwrap()).await.unwrap()
    }

    pub async fn open<R: Wire>(
        &self,
        path: &str,
        requests: impl Stream<Item = impl Wire> + Send + 'static,
    ) -> Streaming<R> {
        let encoder = ProstEncoder::new(Default::default());
        let body = Body::new(EncodeBody::new_client(encoder, requests.map(Ok), None, None));
        replies(self.post(path, body).await)
    }

    pub async fn call<R: Wire>(&self, path: &str, request: impl Wire) -> R {
        next(&mut self.open(path, stream::iter([request])).await).await
    }

    pub async fn code(&self, path: &str, request: impl Wire) -> Code {
        self.call::<StatusReply>(path, request).await.status.code()
    }

    pub async fn route(&self, topic: &str) -> RouteReply {
        self.call(path::QUERY_ROUTE, RouteRequest { topic: topic.into(), endpoints: endpoints() })
            .await
    }

    /// Opens a telemetry stream, and gives the broker's settings too.
    pub async fn introduce(
        &self,
        settings: grpc::Settings,
    ) -> (grpc::Settings, Streaming<TelemetryCommand>) {
        let hello = TelemetryCommand { settings: Some(settings), ..Default::default() };
        let requests = stream::iter([hello]).chain(stream::pending());
        let requests = requests.take_until(self.hang_up.clone().cancelled_owned());
        let mut commands = self.open::<TelemetryCommand>(path::TELEMETRY, requests).await;
        (next(&mut commands).await.settings.unwrap(), commands)
    }

    pub async fn produce(&self, topics: &[&str]) -> Streaming<TelemetryCommand> {
        let topics = topics.iter().map(|&topic| topic.into()).collect();
        let publishing = Some(Publishing { topics, ..Default::default() });
        self.introduce(grpc::Settings { publishing, ..Default::default() }).await.1
    }

    pub async fn try_send(&self, messages: &[Message]) -> SendReply {
        let messages = messages.iter().map(|message| message.encode_to_vec().into()).collect();
        self.call(path::SEND, SendRequest { messages }).await
    }

    pub async fn send(&self, message: Message) -> Sent {
        let mut reply = self.try_send(&[message]).await;
        assert_eq!(reply.status, Status::ok());
        reply.entries.remove(0)
    }

    pub async fn end(&self, transaction_id: &str, resolution: Resolution) -> Code {
        self.code(path::END_TRANSACTION, verdict(transaction_id, resolution)).await
    }

    pub async fn try_receive(&self, request: ReceiveRequest) -> (Code, Vec<Message>) {
        let replies = self.open::<ReceiveReply>(path::RECEIVE, stream::iter([request])).await;
        let replies: Vec<_> = replies.map(Result::unwrap).collect().await;
        let code = replies[0].status.as_ref().unwrap().code();
        (code, replies.into_iter().filter_map(|reply| reply.message).collect())
    }

    /// The next message, which must come.
    pub async fn receive(&self, request: ReceiveRequest) -> Message {
        let (code, mut messages) =
            self.try_receive(ReceiveRequest { batch_size: 1, ..request }).await;
        assert_eq!((code, messages.len()), (Code::Ok, 1));
        messages.remove(0)
    }

    pub async fn ack(&self, message: &Message) -> Status {
        let entries = vec![AckEntry { message_id: String::new(), receipt_handle: handle(message) }];
        let request = AckRequest { group: GROUP.into(), topic: message.topic.clone(), entries };
        let reply: AckReply = self.call(path::ACK, request).await;
        assert_eq!(reply.entries[0].status, reply.status);
        reply.status
    }

    pub async fn change(&self, message: &Message, time: Duration) -> ChangeInvisibleReply {
        let request = ChangeInvisibleRequest {
            group: GROUP.into(),
            topic: message.topic.clone(),
            receipt_handle: handle(message),
            invisible_for: wire_duration(time),
        };
        self.call(path::CHANGE_INVISIBLE, request).await
    }
}

pub fn replies<R: Wire>(response: hyper::Response<hyper::body::Incoming>) -> Streaming<R> {
    let (status, decoder) = (response.status(), ProstDecoder::new(Default::default()));
    Streaming::new_response(decoder, response.into_body(), status, None, Some(usize::MAX))
}

pub async fn next<R>(replies: &mut Streaming<R>) -> R {
    tokio::time::timeout(PATIENCE, replies.message()).await.unwrap().unwrap().unwrap()
}

pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let holds = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(PATIENCE, holds).await.unwrap();
}

pub fn endpoints() -> Endpoints {
    let addresses = vec![Address { host: "mq.example.com".into(), port: 443 }];
    Endpoints { scheme: Scheme::DomainName.into(), addresses }
}

/// A message for [`TOPIC`] whose body is also its id.
pub fn message(body: &str) -> Message {
    let system = SystemProperties { message_id: body.into(), ..Default::default() };
    Message { topic: TOPIC.into(), system, body: body.to_owned().into(), ..Default::default() }
}

pub fn changed(body: &str, change: impl FnOnce(&mut Message)) -> Message {
    let mut message = message(body);
    change(&mut message);
    message
}

pub fn half(body: &str) -> Message {
    changed(body, |half| half.system.set_message_type(MessageType::Transaction))
}

pub fn verdict(transaction_id: &str, resolution: Resolution) -> EndTransactionRequest {
    let (transaction_id, resolution) = (transaction_id.into(), resolution.into());
    EndTransactionRequest { topic: TOPIC.into(), transaction_id, resolution, ..Default::default() }
}

pub fn handle(message: &Message) -> String {
    message.system.receipt_handle.clone().unwrap()
}

/// What a simple consumer of [`GROUP`] asks of `topic`.
pub fn simple(topic: &str) -> ReceiveRequest {
    ReceiveRequest {
        group: GROUP.into(),
        queue: MessageQueue { topic: topic.into(), ..Default::default() },
        batch_size: 32,
        invisible_for: Some(wire_duration(Duration::from_secs(3600))),
        long_polling_timeout: Some(wire_duration(PATIENCE)),
        ..Default::default()
    }
}

pub fn push() -> ReceiveRequest {
    ReceiveRequest { invisible_for: None, auto_renew: true, ..simple(TOPIC) }
}

pub fn at_once(request: ReceiveRequest) -> ReceiveRequest {
    ReceiveRequest { long_polling_timeout: Some(wire_duration(Duration::ZERO)), ..request }
}

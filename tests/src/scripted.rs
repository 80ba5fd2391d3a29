//! Remoting by hand: a server that misbehaves on cue, and single requests that no client makes.

use std::sync::Arc;

use bytes::BytesMut;
use futures_util::StreamExt;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use halfmoon_protocol::remoting::bodies::{BrokerAddresses, BrokerQueues, Route, permission};
use halfmoon_protocol::remoting::codes::request;
use halfmoon_protocol::remoting::{Frame, Kind};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

type Script = dyn Fn(Frame) -> BoxFuture<'static, Frame> + Send + Sync;

/// A server on loopback that answers as a test tells it to, until it is dropped.
pub struct Scripted {
    pub address: String,
    _serving: AbortOnDropHandle<()>,
}

impl Scripted {
    /// Requests are handled concurrently, so an answer may take its time, or never come.
    pub async fn server<Answer: Future<Output = Frame> + Send + 'static>(
        script: impl Fn(Frame) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::listen(|_| Arc::new(move |frame| Box::pin(script(frame)))).await
    }

    /// As [`server`](Self::server), except that it accepts heartbeats, and routes every topic to
    /// one queue of its own.
    pub async fn broker<Answer: Future<Output = Frame> + Send + 'static>(
        script: impl Fn(Frame) -> Answer + Send + Sync + 'static,
    ) -> Self {
        Self::listen(|address| {
            let route = Frame::success(&()).with_json(&route_to(address));
            Arc::new(move |frame| match frame.code {
                request::ROUTE => Box::pin(std::future::ready(route.clone())),
                request::HEARTBEAT | request::UNREGISTER => Box::pin(async { Frame::success(&()) }),
                _ => Box::pin(script(frame)),
            })
        })
        .await
    }

    async fn listen(script_at: impl FnOnce(&str) -> Arc<Script>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let script = script_at(&address);
        let serving = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(serve(socket, Arc::clone(&script)));
            }
        });
        Self { address, _serving: AbortOnDropHandle::new(serving) }
    }
}

/// A route to one queue on a broker named `scripted`.
pub fn route_to(address: &str) -> Route {
    let addresses = [(0, address.into())].into();
    let queues = BrokerQueues {
        broker: "scripted".into(),
        permissions: permission::READ | permission::WRITE,
        read_queues: 1,
        write_queues: 1,
        sys_flag: 0,
    };
    let broker = BrokerAddresses { addresses, name: "scripted".into(), cluster: "test".into() };
    Route { brokers: vec![broker], queues: vec![queues], ..Route::default() }
}

async fn serve(mut socket: TcpStream, script: Arc<Script>) -> Option<()> {
    let (mut input, mut answers) = (BytesMut::new(), FuturesUnordered::new());
    loop {
        tokio::select! {
            frame = receive(&mut socket, &mut input) => {
                let frame = frame?;
                let (kind, opaque, answer) = (frame.kind, frame.opaque, script(frame));
                answers.push(async move { (kind, Frame { opaque, ..answer.await }) });
            }
            Some((kind, answer)) = answers.next() => if kind == Kind::Request {
                send(&mut socket, &answer).await?;
            }
        }
    }
}

async fn receive(socket: &mut TcpStream, input: &mut BytesMut) -> Option<Frame> {
    loop {
        if let Some(frame) = Frame::decode(input).unwrap() {
            return Some(frame);
        }
        socket.read_buf(input).await.ok().filter(|&bytes| bytes > 0)?;
    }
}

async fn send(socket: &mut TcpStream, frame: &Frame) -> Option<()> {
    let mut output = Vec::new();
    frame.encode(&mut output);
    socket.write_all(&output).await.ok()
}

/// The answer to one request on a connection of its own, if the server is there to give it.
pub async fn ask(address: &str, frame: &Frame) -> Option<Frame> {
    let mut socket = TcpStream::connect(address).await.ok()?;
    send(&mut socket, frame).await?;
    receive(&mut socket, &mut BytesMut::new()).await
}

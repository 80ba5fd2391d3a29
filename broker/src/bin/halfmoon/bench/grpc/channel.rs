//! One gRPC client on one connection, lean enough that the broker runs out of CPU first. Its calls
//! carry the headers that the Java SDK's do.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::http::{HeaderMap, HeaderValue, Method, Request, Uri};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use futures_util::FutureExt;
use h2::client::SendRequest;
use h2::{RecvStream, SendStream};
use halfmoon_protocol::grpc::header;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const WINDOW_BYTES: u32 = 16 << 20;
const WRITE_BYTES: usize = 256 << 10;
/// A flag and a length.
const PREFIX_BYTES: usize = 5;

#[derive(Clone)]
pub struct Channel {
    requests: SendRequest<Bytes>,
    shared: Arc<Shared>,
}

struct Shared {
    origin: Uri,
    headers: HeaderMap,
    _tasks: JoinSet<()>,
}

/// What comes back from one call.
pub struct Replies {
    body: RecvStream,
    unread: Bytes,
}

impl Channel {
    pub async fn connect(address: &str) -> Result<Self> {
        let unreachable = || format!("cannot reach {address}; give --grpc the broker's gRPC port");
        let socket = TcpStream::connect(address).await.with_context(unreachable)?;
        socket.set_nodelay(true)?;
        let ((reader, writer), (gathered, gatherer)) =
            (socket.into_split(), tokio::io::duplex(WRITE_BYTES));
        let mut tasks = JoinSet::new();
        tasks.spawn(write_in_bulk(gathered, writer).map(drop));
        let (requests, connection) = h2::client::Builder::new()
            .initial_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .handshake(tokio::io::join(reader, gatherer))
            .await?;
        tasks.spawn(connection.map(drop));

        let client = format!("halfmoon-bench@{}@{:x}", std::process::id(), fastrand::u64(..));
        let date = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ").to_string();
        let mut headers = HeaderMap::with_capacity(12);
        for (name, value) in [
            ("content-type", "application/grpc"),
            ("te", "trailers"),
            ("x-mq-protocol", "v2"),
            ("x-mq-client-version", "5.2.2"),
            (header::LANGUAGE, "RUST"),
            (header::CLIENT_ID, &client),
            (header::DATE_TIME, &date),
        ] {
            headers.insert(name, value.parse()?);
        }
        let origin = format!("http://{address}").parse()?;
        Ok(Self { requests, shared: Shared { origin, headers, _tasks: tasks }.into() })
    }

    /// Makes a call that has one request and one reply.
    pub async fn call<R: Message + Default>(
        &self,
        path: &'static str,
        request: &impl Message,
    ) -> Result<R> {
        let (_, mut replies) = self.open(path, request, true).await?;
        let reply = replies.next().await?.with_context(|| format!("{path} had no reply"))?;
        // A call that is dropped before its end is reset, which would cost the broker.
        ensure!(replies.next::<R>().await?.is_none(), "{path} had two replies");
        Ok(reply)
    }

    /// Starts a call. Unless `request` is the last, the call lasts for as long as both results do.
    pub async fn open(
        &self,
        path: &'static str,
        request: &impl Message,
        is_last: bool,
    ) -> Result<(SendStream<Bytes>, Replies)> {
        let mut uri = self.shared.origin.clone().into_parts();
        uri.path_and_query = Some(axum::http::uri::PathAndQuery::from_static(path));
        let mut head = Request::new(());
        (*head.method_mut(), *head.uri_mut()) = (Method::POST, uri.try_into()?);
        let headers = head.headers_mut();
        headers.clone_from(&self.shared.headers);
        headers.insert("x-mq-request-id", format!("{:036x}", fastrand::u128(..)).try_into()?);
        if is_last {
            headers.insert(header::TIMEOUT, HeaderValue::from_static("30S"));
        }

        let length = request.encoded_len();
        let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
        bytes.put_u8(0);
        bytes.put_u32(length as u32);
        request.encode(&mut bytes)?;
        let (response, mut stream) =
            self.requests.clone().ready().await?.send_request(head, false)?;
        stream.send_data(bytes.into(), is_last)?;
        let (head, body) = response.await?.into_parts();
        check(&head.headers)?;
        Ok((stream, Replies { body, unread: Bytes::new() }))
    }
}

impl Replies {
    pub async fn next<R: Message + Default>(&mut self) -> Result<Option<R>> {
        loop {
            if let Some(length) =
                self.unread.get(1..PREFIX_BYTES).map(|mut it| it.get_u32() as usize)
                && self.unread.len() >= PREFIX_BYTES + length
            {
                self.unread.advance(PREFIX_BYTES);
                return Ok(Some(R::decode(self.unread.split_to(length))?));
            }
            let Some(part) = self.body.data().await.transpose()? else {
                self.body.trailers().await?.as_ref().map(check).transpose()?;
                return Ok(None);
            };
            self.body.flow_control().release_capacity(part.len())?;
            self.unread = if self.unread.is_empty() {
                part
            } else {
                let mut joined = BytesMut::from(std::mem::take(&mut self.unread));
                joined.put(part);
                joined.freeze()
            };
        }
    }
}

fn check(headers: &HeaderMap) -> Result<()> {
    match headers.get("grpc-status") {
        Some(status) if status != "0" => bail!("a gRPC call failed: {headers:?}"),
        _ => Ok(()),
    }
}

/// h2 writes each message by itself. This lets every task that can run add its own first.
async fn write_in_bulk(
    mut gathered: impl AsyncRead + Unpin,
    mut socket: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    let mut bytes = Vec::with_capacity(WRITE_BYTES);
    while gathered.read_buf(&mut bytes).await? > 0 {
        tokio::task::yield_now().await;
        gathered.read_buf(&mut bytes).now_or_never().transpose()?;
        socket.write_all(&bytes).await?;
        bytes.clear();
    }
    Ok(())
}

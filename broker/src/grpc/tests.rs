//! How connections give way when the whole broker is short of memory.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use halfmoon_protocol::grpc::{header, path};
use http_body_util::StreamBody;
use hyper::body::Frame;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::broker::Broker;
use crate::leases::tests::{PATIENCE, with_broker};
use crate::ports::Share;

/// Calls `path` with a request of `size` bytes, of which the last `missing` never come. Says whether
/// that is answered before its connection closes.
async fn is_answered(broker: &Broker, path: &str, size: u32, missing: u32) -> bool {
    let socket = TokioIo::new(TcpStream::connect(broker.addresses.grpc).await.unwrap());
    let (mut requests, connection) = http2::handshake(TokioExecutor::new(), socket).await.unwrap();
    tokio::spawn(connection);
    let part = [&[0], &size.to_be_bytes()[..], &vec![0; (size - missing) as usize]].concat();
    let parts = stream::iter([Ok::<_, Infallible>(Frame::data(Bytes::from(part)))]);
    let body = StreamBody::new(parts.chain(stream::pending().take(missing as usize)));
    let request = hyper::Request::post(format!("http://broker{path}"));
    requests
        .send_request(request.header(header::CLIENT_ID, "one").body(body).unwrap())
        .await
        .is_ok()
}

#[tokio::test]
async fn a_connection_with_part_of_a_request_is_closed_when_others_need_its_memory() {
    with_broker(1, async |broker| {
        for path in [path::SEND, path::ACK] {
            let press = async {
                let other = || Share::new(broker.ports.buffers(true), &CancellationToken::new());
                while other().hold(512 << 20) == 0 {
                    sleep(Duration::from_millis(10)).await;
                }
            };
            let both = async { tokio::join!(is_answered(broker, path, 120_000, 1), press) };
            assert_eq!(timeout(PATIENCE, both).await, Ok((false, ())), "{path}");
        }
    })
    .await;
}

#[tokio::test]
async fn nothing_is_read_while_the_writers_queue_is_full() {
    with_broker(1, async |broker| {
        let backlog = broker.writer.expect(1 << 30);
        let mut call = std::pin::pin!(is_answered(broker, path::HEARTBEAT, 0, 0));
        assert!(timeout(Duration::from_millis(500), &mut call).await.is_err());
        drop(backlog);
        assert_eq!(timeout(PATIENCE, call).await, Ok(true));
    })
    .await;
}

//! Relays one gRPC connection, for as long as one leader lasts. Its client then connects again.
//!
//! The relay does not read HTTP/2, so the leader tells it when the client is no longer a stranger.
//! Until then the leader's bytes come in pieces. An empty piece says so, and the rest follow bare.

use std::io;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{GRACE, Upstream};
use crate::cluster::Node;
use crate::cluster::channel::{receive, send};
use crate::ports::{Protocol, Stream};

const PIECE_BYTES: usize = 1024;

pub(super) async fn relay(client: Stream, node: Arc<Node>) {
    let link = client.link().clone();
    let Some(upstream) = node.reach_leader(Protocol::Grpc, &link).await else { return };
    let Upstream { pipe, leader, welcome, .. } = upstream;
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_leader, mut to_leader) = tokio::io::split(pipe);
    let inward = async {
        _ = tokio::io::copy(&mut from_client, &mut to_leader).await;
        sleep(GRACE).await;
    };
    let outward = async {
        if leader.id != node.id {
            receive_until_welcome(&mut from_leader, &mut to_client).await?;
            link.trust();
        }
        tokio::io::copy(&mut from_leader, &mut to_client).await
    };
    let trust = async {
        welcome.cancelled().await;
        link.trust();
        std::future::pending().await
    };
    tokio::select! {
        biased;
        () = trust => {}
        _ = outward => {}
        () = inward => {}
        () = node.give_up_on(&leader) => {}
        () = link.closing.cancelled() => {}
    }
}

/// The leader's side.
pub async fn send_until_welcome(
    from_broker: &mut (impl AsyncRead + Unpin),
    to_relay: &mut (impl AsyncWrite + Unpin),
    welcome: &CancellationToken,
) -> io::Result<()> {
    loop {
        let mut piece = BytesMut::with_capacity(PIECE_BYTES);
        match welcome.run_until_cancelled(from_broker.read_buf(&mut piece)).await.transpose()? {
            None => return send(to_relay, &Bytes::new()).await,
            Some(0) => return Ok(()),
            Some(_) => send(to_relay, &piece).await?,
        }
    }
}

async fn receive_until_welcome(
    from_leader: &mut (impl AsyncRead + Unpin),
    to_client: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    loop {
        let piece: Bytes = receive(from_leader).await?;
        if piece.is_empty() {
            return Ok(());
        }
        to_client.write_all(&piece).await?;
        to_client.flush().await?;
    }
}

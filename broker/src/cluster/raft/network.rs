//! openraft's messages, on their way to another node and on arrival.
//!
//! Entries are pipelined: the leader sends on while earlier ones are being synced, and the answers
//! come back in order.

use std::io;
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, unfold};
use futures_util::{Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{
    Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption,
};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult,
    TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::snapshot::Snapshot;
use super::{ABSENCE, Consensus, NodeId, Types};
use crate::cluster::channel::{Channel, Dialer, IDLE_LIMIT, Purpose, receive, send, within};

/// How many messages of entries may be unanswered.
const PIPELINE: usize = 16;
/// For one such message to be sent, synced and answered.
const APPEND_PATIENCE: Duration = Duration::from_secs(5);

/// What a channel is opened for.
#[derive(Serialize, Deserialize)]
pub enum Call {
    PreVote(VoteRequest<Types>),
    Vote(VoteRequest<Types>),
    Transfer(TransferLeaderRequest<Types>),
    Appends,
    Snapshot,
}

/// The way to one other node.
pub struct Peer {
    dialer: Dialer,
    id: NodeId,
    address: String,
    patience: Duration,
    /// A channel for appends that has nothing unanswered.
    idle: Option<Channel>,
}

impl RaftNetworkFactory<Types> for Dialer {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, node: &BasicNode) -> Peer {
        let address = node.addr.clone();
        Peer { dialer: self.clone(), id, address, patience: APPEND_PATIENCE, idle: None }
    }

    async fn new_heartbeat_client(&mut self, id: NodeId, node: &BasicNode) -> Peer {
        Peer { patience: ABSENCE, ..self.new_client(id, node).await }
    }
}

fn unreachable(error: io::Error) -> RPCError<Types> {
    Unreachable::new(&error).into()
}

impl Peer {
    async fn open(&self, call: Call) -> io::Result<Channel> {
        self.dialer.dial(&self.address, Some(self.id), Purpose::Raft(call)).await
    }

    async fn ask<Answer: DeserializeOwned>(&self, call: Call) -> Result<Answer, RPCError<Types>> {
        self.dialer
            .ask(&self.address, Some(self.id), Purpose::Raft(call))
            .await
            .map_err(unreachable)
    }
}

impl NetBackoff<Types> for Peer {
    fn backoff(&self) -> Option<Backoff> {
        None
    }
}

impl NetVote<Types> for Peer {
    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(Call::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(Call::PreVote(request)).await
    }
}

impl NetTransferLeader<Types> for Peer {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.ask(Call::Transfer(request)).await
    }
}

impl NetSnapshot<Types> for Peer {
    type SnapshotData = Snapshot;

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Snapshot>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let transfer =
            async { snapshot.snapshot.send(vote, &mut self.open(Call::Snapshot).await?).await };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            answer = transfer => answer.map_err(|error| Unreachable::new(&error).into()),
        }
    }
}

type Appended = Result<AppendResult<Types>, RPCError<Types>>;

impl NetStreamAppend<Types> for Peer {
    fn stream_append<'a, Requests>(
        &'a mut self,
        mut requests: Requests,
        _: RPCOption,
    ) -> BoxFuture<'a, Result<BoxStream<'a, Appended>, RPCError<Types>>>
    where
        Requests: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            let channel = match self.idle.take() {
                Some(channel) => channel,
                None => self.open(Call::Appends).await.map_err(unreachable)?,
            };
            let (reader, mut writer) = tokio::io::split(channel);
            let (expect, expected) = mpsc::channel(PIPELINE);
            let sending = AbortOnDropHandle::new(tokio::spawn(async move {
                while let Some(request) = requests.next().await {
                    expect.send(()).await.ok()?;
                    send(&mut writer, &request).await.ok()?;
                }
                Some(writer)
            }));
            let answers = unfold(Some((self, reader, expected, sending)), async |flight| {
                let (peer, mut reader, mut expected, sending) = flight?;
                if expected.recv().await.is_none() {
                    peer.idle = Some(reader.unsplit(sending.await.ok()??));
                    return None;
                }
                let answer = receive::<StreamAppendResult<Types>>(&mut reader);
                Some(match within(peer.patience, answer).await {
                    Ok(Ok(matched)) => (Ok(Ok(matched)), Some((peer, reader, expected, sending))),
                    Ok(Err(refusal)) => (Ok(Err(refusal.into())), None),
                    Err(error) => (Err(unreachable(error)), None),
                })
            });
            Ok(answers.boxed())
        })
    }
}

impl Consensus {
    /// Serves a channel that another node has opened for `call`, and gives it back if that had one answer.
    pub async fn answer(&self, call: Call, mut channel: Channel) -> io::Result<Option<Channel>> {
        let raft = &self.raft;
        let answered = match call {
            Call::PreVote(request) => {
                send(&mut channel, &raft.pre_vote(request).await.map_err(io::Error::other)?).await
            }
            Call::Vote(request) => {
                send(&mut channel, &raft.vote(request).await.map_err(io::Error::other)?).await
            }
            Call::Transfer(request) => {
                let answer = raft.handle_transfer_leader(request).await;
                send(&mut channel, &answer.map_err(io::Error::other)?).await
            }
            Call::Snapshot => return self.receive_snapshot(&mut channel).await.map(|()| None),
            Call::Appends => {
                let (reader, mut writer) = tokio::io::split(channel);
                let requests = unfold(reader, async |mut reader| {
                    Some((within(IDLE_LIMIT, receive(&mut reader)).await.ok()?, reader))
                });
                let mut answers = std::pin::pin!(raft.stream_append(requests));
                while let Some(answer) = answers.next().await {
                    let answer: StreamAppendResult<Types> =
                        answer.map_err(io::Error::other)?.map_err(Into::into);
                    send(&mut writer, &answer).await?;
                }
                return Ok(None);
            }
        };
        answered.map(|()| Some(channel))
    }
}

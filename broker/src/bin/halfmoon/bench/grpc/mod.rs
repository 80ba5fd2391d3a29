//! The load over gRPC, made of the calls that the official SDKs make: one for each send, each verdict
//! and each acknowledgement.

mod channel;

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use halfmoon_protocol::grpc::*;
use halfmoon_protocol::{Name, Timestamp};
use prost::Message as _;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::channel::Channel;
use super::consumers::PULL_BATCH;
use super::run::Run;
use super::stamp::Stamp;
use super::workload::tag;

const INVISIBLE: Duration = Duration::from_secs(300);
const LONG_POLL: Duration = Duration::from_secs(20);
const HEARTBEAT_EVERY: Duration = Duration::from_secs(10);
/// The receives that each connection has going for each topic: one waits while the other's messages
/// are acknowledged.
const RECEIVES_AT_ONCE: usize = 2;

fn succeeded(status: &Status) -> Result<()> {
    ensure!(status.is_ok(), "the broker answered {}: {}", status.code, status.message);
    Ok(())
}

/// A client that has introduced itself, and answers checks and sends heartbeats until it is dropped.
#[derive(Clone)]
pub struct Client {
    channel: Channel,
    _upkeep: Arc<AbortOnDropHandle<Result<()>>>,
}

impl Client {
    pub async fn producer(run: &Arc<Run>, address: &str, topics: &[Name]) -> Result<Self> {
        let topics = topics.iter().map(|topic| topic.as_str().into()).collect();
        let publishing = Some(Publishing { topics, ..Publishing::default() });
        let settings = Settings { publishing, ..Settings::default() };
        Self::start(run, address, ClientType::Producer, settings).await
    }

    pub async fn consumer(
        run: &Arc<Run>,
        address: &str,
        group: &str,
        topics: &[Name],
    ) -> Result<Self> {
        let entry = |topic: &Name| SubscriptionEntry { topic: (&**topic).into(), filter: all() };
        let (group, entries) = (group.into(), topics.iter().map(entry).collect());
        let subscription = Some(Subscription { group, entries, ..Subscription::default() });
        let settings = Settings { subscription, ..Settings::default() };
        Self::start(run, address, ClientType::SimpleConsumer, settings).await
    }

    async fn start(
        run: &Arc<Run>,
        address: &str,
        kind: ClientType,
        mut settings: Settings,
    ) -> Result<Self> {
        let channel = Channel::connect(address).await?;
        settings.set_client_type(kind);
        let group = settings.subscription.clone().unwrap_or_default().group;
        let heartbeat = HeartbeatRequest { group, client_type: kind.into() };
        let hello = TelemetryCommand { settings: Some(settings), ..TelemetryCommand::default() };
        let (stream, mut commands) = channel.open(path::TELEMETRY, &hello, false).await?;
        let answer = commands.next::<TelemetryCommand>().await?.and_then(|answer| answer.status);
        succeeded(&answer.context("the broker did not answer the client's settings")?)?;

        let (run, own) = (run.clone(), channel.clone());
        let upkeep = tokio::spawn(async move {
            let (_stream, mut heartbeats) = (stream, tokio::time::interval(HEARTBEAT_EVERY));
            loop {
                tokio::select! {
                    command = commands.next::<TelemetryCommand>() => {
                        if let Some(check) = command?.context("the telemetry stream ended")?.check {
                            answer_check(&own, &run, check).await?;
                        }
                    }
                    _ = heartbeats.tick() => {
                        own.call::<StatusReply>(path::HEARTBEAT, &heartbeat).await?;
                    }
                }
            }
        });
        Ok(Self { channel, _upkeep: AbortOnDropHandle::new(upkeep).into() })
    }

    /// Sends one message, and its verdict if it is a transaction.
    pub async fn send(&self, run: &Run, topic: &str, stamp: Stamp, body: Vec<u8>) -> Result<()> {
        let is_half = run.workload.is_transactional();
        let system = SystemProperties {
            tag: Some(tag(stamp.sequence).into()),
            keys: vec![stamp.key().to_string()],
            message_id: format!("01{:016X}{:016X}", stamp.run, stamp.sequence),
            message_type: if is_half { MessageType::Transaction } else { MessageType::Normal }
                .into(),
            body_encoding: Encoding::Identity.into(),
            born_at: Some(Timestamp::from(SystemTime::now()).into()),
            born_host: "halfmoon-bench".into(),
            ..SystemProperties::default()
        };
        let message =
            Message { topic: topic.into(), user_properties: Vec::new(), system, body: body.into() };
        let request = SendRequest { messages: vec![message.encode_to_vec().into()] };
        let SendReply { status, mut entries } = self.channel.call(path::SEND, &request).await?;
        succeeded(&status)?;
        if !is_half {
            return Ok(());
        }
        let transaction_id = entries.pop().context("a send had no receipt")?.transaction_id;
        let verdict = verdict(message, transaction_id, run.workload.commits(stamp.sequence));
        succeeded(&self.channel.call::<StatusReply>(path::END_TRANSACTION, &verdict).await?.status)
    }

    /// Receives for the group with this number until `stop`.
    pub async fn consume(
        self,
        run: Arc<Run>,
        group: u16,
        topics: Arc<[Name]>,
        stop: CancellationToken,
    ) -> Result<()> {
        let receives = topics.iter().cycle().take(RECEIVES_AT_ONCE * topics.len());
        let receiving = try_join_all(receives.map(|topic| self.keep_receiving(&run, group, topic)));
        stop.run_until_cancelled(receiving).await.transpose().map(drop)
    }

    async fn keep_receiving(&self, run: &Run, group: u16, topic: &str) -> Result<()> {
        let request = ReceiveRequest {
            group: run.workload.nth_name(group).as_str().into(),
            queue: self.first_queue(topic).await?,
            filter: all(),
            batch_size: PULL_BATCH as i32,
            invisible_for: Some(wire_duration(INVISIBLE)),
            long_polling_timeout: Some(wire_duration(LONG_POLL)),
            ..ReceiveRequest::default()
        };
        loop {
            let (_, mut replies) = self.channel.open(path::RECEIVE, &request, true).await?;
            let mut entries = Vec::with_capacity(PULL_BATCH);
            while let Some(ReceiveReply { status, message, .. }) = replies.next().await? {
                let status = status.filter(|status| status.code() != Code::MessageNotFound);
                status.as_ref().map(succeeded).transpose()?;
                let Some(Message { system, body, .. }) = message else { continue };
                run.recognize(&body).inspect(|&stamp| run.receive(group.into(), stamp));
                let receipt_handle = system.receipt_handle.unwrap_or_default();
                entries.push(AckEntry { message_id: system.message_id, receipt_handle });
            }
            let acknowledge = async |entry| {
                let (group, topic) = (request.group.clone(), topic.into());
                let ack = AckRequest { group, topic, entries: vec![entry] };
                succeeded(&self.channel.call::<StatusReply>(path::ACK, &ack).await?.status)
            };
            try_join_all(entries.into_iter().map(acknowledge)).await?;
        }
    }

    /// A receive names a queue, but is served from all of them.
    async fn first_queue(&self, topic: &str) -> Result<MessageQueue> {
        // The load never goes where a route points, so any address will do.
        let addresses = vec![Address { host: "127.0.0.1".into(), port: 1 }];
        let endpoints = Endpoints { scheme: Scheme::Ipv4.into(), addresses };
        let request = RouteRequest { topic: topic.into(), endpoints };
        let RouteReply { status, queues } = self.channel.call(path::QUERY_ROUTE, &request).await?;
        succeeded(&status)?;
        queues.into_iter().next().with_context(|| format!("{topic} has no queues"))
    }
}

fn all() -> FilterExpression {
    FilterExpression { kind: FilterKind::Tag.into(), expression: "*".into() }
}

fn verdict(half: Message, transaction_id: String, commits: bool) -> EndTransactionRequest {
    EndTransactionRequest {
        topic: half.topic,
        message_id: half.system.message_id,
        transaction_id,
        resolution: if commits { Resolution::Commit } else { Resolution::Rollback }.into(),
        source: VerdictSource::Client.into(),
    }
}

/// The sender's own verdict may have overtaken it, so the broker's answer does not matter.
async fn answer_check(channel: &Channel, run: &Run, check: CheckCommand) -> Result<()> {
    let commits = run.answer_check(&check.message.body);
    let mut answer = verdict(check.message, check.transaction_id, commits);
    answer.set_source(VerdictSource::ServerCheck);
    channel.call::<StatusReply>(path::END_TRANSACTION, &answer).await.map(drop)
}

//! A client's life: its settings, the stream on which it is sent checks, its heartbeats and its end.

use std::time::Duration;

use futures_util::stream;
use halfmoon_protocol::grpc::{
    ClientType, ExponentialBackoff, Ladder, MessageType, Metric, Publishing, RetryPolicy, Settings,
    Status, StatusReply, Subscription, TelemetryCommand, wire_duration,
};
use halfmoon_protocol::remoting::Language;
use halfmoon_protocol::remoting::bodies::ConsumeStyle;
use halfmoon_protocol::{Name, limits, names};
use hyper::body::Incoming;
use tokio::time::sleep;
use tonic::Streaming;

use super::receive::filter_type;
use super::session::Listener;
use super::wire::{self, Response};
use super::{Call, routes, transactions};
use crate::access::Need;
use crate::clients::Notice;

const SEND_ATTEMPTS: i32 = 3;
const RECEIVE_BATCH: i32 = 32;
pub const LONG_POLL: Duration = Duration::from_secs(20);
/// Lets the route that prompted a repeat get there first.
const REPEAT_AFTER: Duration = Duration::from_millis(100);

struct Telemetry {
    call: Call,
    listener: Listener,
    requests: Streaming<TelemetryCommand>,
    last_answer: Option<TelemetryCommand>,
}

impl Call {
    /// The stream lasts for as long as the client keeps its side open.
    pub fn telemetry(self, requests: Incoming) -> Response {
        let (listener, requests) = (self.session.listen(), wire::read_all(requests));
        let telemetry = Telemetry { call: self, listener, requests, last_answer: None };
        wire::stream(stream::unfold(telemetry, |mut telemetry| async {
            Some((telemetry.next().await?, telemetry))
        }))
    }

    pub fn heartbeat(&self) -> StatusReply {
        self.session.note_heartbeat();
        StatusReply { status: Status::ok() }
    }

    pub fn terminate(&self) -> StatusReply {
        self.connection.end_session(&self.session.peer.name());
        StatusReply { status: Status::ok() }
    }

    /// The client's own settings, with those filled in that the broker decides. What it may not do
    /// is refused when it tries, since SDKs hang or crash on a refusal here.
    fn answer_settings(&self, mut settings: Settings) -> TelemetryCommand {
        let is_push = settings.client_type() == ClientType::PushConsumer;
        if let Some(publishing) = &mut settings.publishing {
            settings.backoff = Some(self.join_as_producer(publishing));
        } else if let Some(subscription) = &mut settings.subscription {
            settings.backoff = Some(self.join_as_consumer(subscription, is_push));
        }
        settings.metric = Some(Metric { on: false });
        TelemetryCommand { status: Some(Status::ok()), settings: Some(settings), check: None }
    }

    fn join_as_producer(&self, publishing: &mut Publishing) -> RetryPolicy {
        let takes_halves = |topic: &str| {
            let topic = self.broker().store.topic(topic);
            topic.is_none_or(|topic| routes::accepts(&topic.config, MessageType::Transaction))
        };
        for topic in publishing.topics.iter().map(|topic| topic.name.as_str()) {
            let is_valid = names::Kind::Topic.validate(topic).is_ok();
            if is_valid && self.check_access([Need::publish(topic)]).is_ok() && takes_halves(topic)
            {
                self.session.produce(&topic.into(), false);
            }
        }
        publishing.max_body_size = limits::BODY_BYTES as i32;
        publishing.validate_message_type = true;
        exponential(SEND_ATTEMPTS, Duration::from_millis(10), Duration::from_secs(1))
    }

    fn join_as_consumer(&self, subscription: &mut Subscription, is_push: bool) -> RetryPolicy {
        let (broker, group) = (self.broker(), Name::new(&subscription.group.name));
        let style = if is_push { ConsumeStyle::Push } else { ConsumeStyle::Pull };
        for entry in &subscription.entries {
            let (topic, filter) = (Name::new(&entry.topic.name), &entry.filter);
            if self.check_access(Need::consume(&group, &topic)).is_ok() {
                let (peer, kind) = (&self.session.peer, filter_type(filter));
                _ = broker.subscribe(peer, &group, &topic, kind, &filter.expression, style);
            }
        }
        let terms = broker.lease_terms(&group);
        subscription.fifo = Some(terms.fifo);
        subscription.receive_batch_size = Some(RECEIVE_BATCH);
        subscription.long_polling_timeout = Some(wire_duration(LONG_POLL));
        // Clients go by this only while they retry a FIFO message by themselves.
        let max_attempts = terms.max_attempts.try_into().unwrap_or(i32::MAX);
        if self.session.language == Language::NODE {
            // It ignores a ladder, and would give up at the first failure.
            let [first, last] = [terms.backoff.first(), terms.backoff.last()]
                .map(|step| step.copied().unwrap_or_default());
            return exponential(max_attempts, first, last);
        }
        let steps = terms.backoff.into_iter().map(wire_duration).collect();
        RetryPolicy { max_attempts, exponential: None, ladder: Some(Ladder { steps }) }
    }
}

fn exponential(max_attempts: i32, initial: Duration, max: Duration) -> RetryPolicy {
    let (initial, max) = (wire_duration(initial), wire_duration(max));
    let exponential = Some(ExponentialBackoff { initial, max, multiplier: 2.0 });
    RetryPolicy { max_attempts, exponential, ladder: None }
}

impl Telemetry {
    /// The next thing to tell the client, or `None` at the stream's end.
    async fn next(&mut self) -> Option<TelemetryCommand> {
        loop {
            tokio::select! {
                request = self.requests.message() => {
                    if let Some(settings) = request.ok()??.settings {
                        return Some(self.last_answer.insert(self.call.answer_settings(settings)).clone());
                    }
                }
                notice = self.listener.next() => {
                    if let Notice::Check { half, number } = notice?
                        && let check @ Some(_) = transactions::check(*half, number)
                    {
                        return Some(TelemetryCommand { status: Some(Status::ok()), settings: None, check });
                    }
                }
                () = self.call.session.settings_missed.notified(), if self.last_answer.is_some() => {
                    sleep(REPEAT_AFTER).await;
                    return self.last_answer.clone();
                }
                () = self.call.connection.link.closing.cancelled() => return None,
            }
        }
    }
}

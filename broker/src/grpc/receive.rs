//! Consuming: receiving messages on lease, and acknowledging, extending or failing each.

use std::time::Duration;

use futures_util::future::join_all;
use halfmoon_protocol::grpc::{
    self, AckEntry, AckReply, AckRequest, Acked, ChangeInvisibleReply, ChangeInvisibleRequest,
    Code, DeadLetterRequest, FilterExpression, FilterKind, ReceiveReply, ReceiveRequest, Status,
    StatusReply,
};
use halfmoon_protocol::{Name, limits};

use super::telemetry::LONG_POLL;
use super::wire::{self, Response};
use super::{Call, Rejection, delivered};
use crate::access::Need;
use crate::leases::{Invisible, Leased, Receipt, Receive};
use crate::rules::LeaseUpdate;
use crate::writer::now;

const LONGEST_LEASE: Duration = Duration::from_secs(12 * 3600);
/// How long before its deadline a poll ends, so that its answer is still in time.
const RETURN_TRIP: Duration = Duration::from_millis(500);
/// Roughly what a message takes on the wire besides its body and properties.
const FIELDS_BYTES: usize = 512;
/// Starts the receipt handles of push consumers, whose change of a lease reports a failure.
const PUSHED: &str = "push-";

pub fn filter_type(filter: &FilterExpression) -> Option<&'static str> {
    (filter.kind() == FilterKind::Sql).then_some("SQL92")
}

fn lease_time(wire: grpc::Duration) -> Result<Duration, Rejection> {
    let why = "a message can be invisible for up to 12 hours; choose a shorter time";
    let time = Some(grpc::duration(wire)).filter(|&time| time <= LONGEST_LEASE);
    time.ok_or_else(|| Rejection::new(Code::IllegalInvisibleTime, why))
}

fn backed_up() -> Rejection {
    let why = "earlier messages are still on their way to this connection; read those first";
    Rejection::new(Code::TooManyRequests, why)
}

impl Call {
    /// `timeout` is how long the client waits for the call.
    pub async fn receive(
        &self,
        request: ReceiveRequest,
        timeout: Option<Duration>,
    ) -> Result<Response, Rejection> {
        let (group, topic) = (Name::new(&request.group.name), Name::new(&request.queue.topic.name));
        let invisible = match (request.auto_renew, request.invisible_for.map(lease_time)) {
            (true, _) => Invisible::WhileConnected,
            (false, Some(Err(too_long))) => return Err(too_long),
            (false, Some(Ok(time))) if !time.is_zero() => Invisible::For(time),
            (false, _) => {
                let why = "give the messages an invisible time in which to be consumed";
                return Err(Rejection::new(Code::IllegalInvisibleTime, why));
            }
        };
        let room = &self.connection.room_to_leave;
        if room.available_permits() < limits::BODY_BYTES {
            return Err(backed_up());
        }
        let wait = request.long_polling_timeout.map_or(LONG_POLL, grpc::duration);
        let receive = Receive {
            group: group.clone(),
            topic: topic.clone(),
            // Simple consumers name one at random, and expect messages from any.
            queue: None,
            filter_type: filter_type(&request.filter).map(Name::new_static),
            filter: request.filter.expression,
            count: request.batch_size.try_into().unwrap_or(1),
            invisible,
            wait: timeout.map_or(wait, |timeout| wait.min(timeout.saturating_sub(RETURN_TRIP))),
            attempt: request.attempt_id.filter(|id| !id.is_empty()).map(Name::from),
        };
        let leased = self.broker().receive(&self.session.peer, receive).await?;

        let size = |leased: &Leased| {
            let message = leased.delivery.message();
            FIELDS_BYTES + message.properties.as_wire().len() + message.body.len()
        };
        let bytes = leased.iter().map(size).sum::<usize>() as u32;
        // A permission may have been withdrawn during the wait.
        let room = self
            .check_access(Need::consume(&group, &topic))
            .and_then(|()| room.clone().try_acquire_many_owned(bytes).map_err(|_| backed_up()))
            .inspect_err(|_| {
                drop(self.broker().give_back(&group, leased.iter().map(|it| it.receipt).collect()));
            })?;
        let status = match leased.is_empty() {
            true => Rejection::new(Code::MessageNotFound, "no new message").into(),
            false => Status::ok(),
        };
        let mut replies = Vec::with_capacity(leased.len() + 2);
        replies.push(ReceiveReply { status: Some(status), ..ReceiveReply::default() });
        let pushed = if request.auto_renew { PUSHED } else { "" };
        replies.extend(leased.into_iter().map(|Leased { delivery, receipt, attempt }| {
            let mut message = delivered::message(delivery, &topic);
            message.system.receipt_handle = Some(format!("{pushed}{receipt}@{group}"));
            message.system.delivery_attempt = Some(attempt.try_into().unwrap_or(i32::MAX));
            message.system.invisible_for = request.invisible_for;
            ReceiveReply { message: Some(message), ..ReceiveReply::default() }
        }));
        replies.push(ReceiveReply { delivered_at: Some(now().into()), ..ReceiveReply::default() });
        Ok(wire::replies_within(replies, room))
    }

    pub async fn acknowledge(&self, request: AckRequest) -> Result<AckReply, Rejection> {
        let AckRequest { group, topic, entries } = request;
        if !(1..=limits::BATCH_MESSAGES).contains(&entries.len()) {
            let why = format!("acknowledge 1 to {} messages at a time", limits::BATCH_MESSAGES);
            return Err(Rejection::new(Code::BadRequest, why));
        }
        let (group, topic) = (&group.name, &topic.name);
        let entries = entries.into_iter().map(async |AckEntry { message_id, receipt_handle }| {
            let acked = self.update(group, topic, &receipt_handle, LeaseUpdate::Acknowledge).await;
            Acked { message_id, receipt_handle, status: Rejection::status_of(acked) }
        });
        let entries = join_all(entries).await;
        Ok(AckReply { status: Status::of_all(entries.iter().map(|acked| &acked.status)), entries })
    }

    /// A push consumer's failure waits as the group's ladder says, whatever time its SDK works out.
    pub async fn change_invisible(&self, request: ChangeInvisibleRequest) -> ChangeInvisibleReply {
        let ChangeInvisibleRequest { group, topic, receipt_handle, invisible_for } = request;
        let changed = async {
            let update = match receipt_handle.starts_with(PUSHED) {
                true => LeaseUpdate::Fail(None),
                false => LeaseUpdate::Extend(lease_time(invisible_for)?),
            };
            self.update(&group.name, &topic.name, &receipt_handle, update).await
        };
        ChangeInvisibleReply { status: Rejection::status_of(changed.await), receipt_handle }
    }

    pub async fn bury(&self, request: DeadLetterRequest) -> Result<StatusReply, Rejection> {
        let DeadLetterRequest { group, topic, receipt_handle, delivery_attempt } = request;
        let update = LeaseUpdate::Bury { deliveries: delivery_attempt.try_into().unwrap_or(0) };
        match self.update(&group.name, &topic.name, &receipt_handle, update).await {
            // SDKs repeat this request without end, even once the lease is over.
            Err(rejection) if rejection.code != Code::InvalidReceiptHandle => Err(rejection),
            _ => Ok(StatusReply { status: Status::ok() }),
        }
    }

    /// A handle counts only for the topic that the request names, which is what the user may read.
    /// It names its group, since two that lease a message in one millisecond get the same receipt.
    async fn update(
        &self,
        group: &str,
        topic: &str,
        handle: &str,
        update: LeaseUpdate,
    ) -> Result<(), Rejection> {
        let (broker, handle) = (self.broker(), handle.strip_prefix(PUSHED).unwrap_or(handle));
        let own = handle.split_once('@').filter(|&(_, owner)| owner == group);
        let receipt = own.and_then(|(receipt, _)| receipt.parse::<Receipt>().ok());
        let receipt = receipt.filter(|it| broker.is_receipt_for(it, group, topic));
        let why = "that is no receipt handle for this group and topic; pass the received message's";
        let receipt = receipt.ok_or_else(|| Rejection::of_receipt(why))?;
        Ok(broker.update_lease(group.into(), receipt, update).await?)
    }
}

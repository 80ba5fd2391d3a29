//! Verdicts from producers, and checks to them.

use halfmoon_protocol::grpc::{
    CheckCommand, Code, EndTransactionRequest, Resolution, Status, StatusReply, VerdictSource,
};
use halfmoon_protocol::{Position, Verdict, properties};
use halfmoon_store::Source;

use super::{Call, Rejection, delivered};
use crate::checker;
use crate::reads::{self, Delivery};
use crate::rules::{Claim, Proposal, Settle, Settled};

/// All that a verdict needs, so the broker remembers nothing for it. The rules hold the message id
/// against the half, so an id that has strayed or been altered settles nothing.
#[derive(Debug, PartialEq, Eq)]
pub struct TransactionId<'a> {
    pub position: Position,
    pub message_id: &'a str,
    /// Checks carry an id of their own, because Go's SDK does not say when it is answering one.
    pub is_check: bool,
}

const CHECK: &str = "check-";

impl<'a> TransactionId<'a> {
    pub fn encode(&self) -> String {
        let check = if self.is_check { CHECK } else { "" };
        [check, itoa::Buffer::new().format(self.position.0), "-", self.message_id].concat()
    }

    fn decode(text: &'a str) -> Option<Self> {
        let checked = text.strip_prefix(CHECK);
        let (position, message_id) = checked.unwrap_or(text).split_once('-')?;
        Some(Self {
            position: Position(position.parse().ok()?),
            message_id,
            is_check: checked.is_some(),
        })
    }
}

impl Call {
    /// OK means that the verdict is on disk.
    pub async fn end_transaction(
        &self,
        request: EndTransactionRequest,
    ) -> Result<StatusReply, Rejection> {
        let (broker, peer, group) = (self.broker(), &self.session.peer, &request.topic.name);
        let id = TransactionId::decode(&request.transaction_id)
            .filter(|id| ["", id.message_id].contains(&request.message_id.as_str()));
        let TransactionId { position, message_id, is_check } = id.ok_or_else(|| {
            let why = "that is no transaction id for this message; pass the send receipt's";
            Rejection::new(Code::InvalidTransactionId, why)
        })?;
        let answers_check = is_check || request.source() == VerdictSource::ServerCheck;
        if answers_check {
            checker::note_answer(broker, peer, group, position);
        }
        let settle = Settle {
            position,
            claim: Some(Claim::new(group, message_id)),
            verdict: match request.resolution() {
                Resolution::Commit => Some(Verdict::Commit),
                Resolution::Rollback => Some(Verdict::Rollback),
                Resolution::Unknown => None,
            },
            source: if answers_check { Source::Check } else { Source::Sender },
            by: peer.name(),
        };
        let outcome = broker.apply(self.caller.on_stored_message(settle.into())).await?;
        match Settle::output(outcome) {
            Settled::StillOpen | Settled::As(_) => Ok(StatusReply { status: Status::ok() }),
            Settled::Conflict { holds } => {
                Err(Rejection::new(Code::PreconditionFailed, Settled::explain_conflict(holds)))
            }
        }
    }
}

/// Check `number` of `half`, unless its body cannot be read.
pub fn check(mut half: Delivery, number: u32) -> Option<CheckCommand> {
    let (position, message) = (half.position, &mut half.original.message);
    reads::unpack(message).ok()?;
    message.properties.set(properties::CHECK_COUNT, &number.to_string());
    let transaction_id = TransactionId { position, message_id: message.id()?, is_check: true };
    let (transaction_id, topic) = (transaction_id.encode(), message.topic.clone());
    Some(CheckCommand { message: delivered::message(half, &topic), transaction_id })
}

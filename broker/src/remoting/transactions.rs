//! Verdicts from producers, and checks to them.

use halfmoon_protocol::properties;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{CheckTransaction, EndTransaction};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::{Frame, SysFlag};
use halfmoon_store::Source;

use super::{Rejection, Reply, Session};
use crate::checker;
use crate::reads::Delivery;
use crate::rules::{Claim, Settle, Settled};

impl Session {
    /// Stock clients never wait for the response. One that does learns that its verdict is durable.
    pub fn end_transaction(&self, header: EndTransaction) -> Reply {
        let EndTransaction { producer_group, position, verdict, answers_check, message_id, .. } =
            header;
        if answers_check {
            checker::note_answer(&self.broker, &self.peer, &producer_group, position);
        }
        let settle = Settle {
            position,
            claim: Some(Claim::new(&producer_group, &message_id)),
            verdict,
            source: if answers_check { Source::Check } else { Source::Sender },
            by: self.peer.name(),
        };
        Reply::written(settle, |settled| match settled {
            Settled::StillOpen | Settled::As(_) => Ok(Frame::success(&())),
            Settled::Conflict { holds } => {
                Err(Rejection::new(response::ILLEGAL_OPERATION, Settled::explain_conflict(holds)))
            }
        })
    }

    /// The request for check `number` of `half`.
    pub fn check(&self, half: Delivery, number: u32) -> Frame {
        let topic = half.message().topic.clone();
        let mut record = Record { transaction: SysFlag::PREPARED, ..self.record(half, &topic) };
        record.message.properties.set(properties::CHECK_COUNT, &number.to_string());
        let id = record.message.id().map(String::from);
        let header = CheckTransaction {
            position: record.position,
            half_offset: 0,
            message_id: id.clone(),
            transaction_id: id,
            offset_id: Some(record.offset_id().to_string()),
            topic: Some(topic),
            broker_name: Some(self.broker.settings.broker_name.clone()),
        };
        Frame::one_way(request::CHECK_TRANSACTION, &header).with_body(Record::encode_all(&[record]))
    }
}

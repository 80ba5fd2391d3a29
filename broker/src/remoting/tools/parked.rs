//! Parked transactions, which tools look up in the topic where Apache RocketMQ would have put them.
//! Under its own topic a half stays hidden.

use std::sync::Arc;

use halfmoon_protocol::api::Act;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::headers::{Queried, QueryByKey};
use halfmoon_protocol::remoting::record::Record;
use halfmoon_protocol::remoting::tools::{DESTINATION, PARKED_TOPIC, headers};
use halfmoon_protocol::remoting::{Frame, SysFlag};
use halfmoon_protocol::{Position, Timestamp};
use halfmoon_store::tables::{Deed, NextStep, OpenTransactions};

use super::position_of;
use crate::reads::{self, KeyQuery};
use crate::remoting::{Rejection, Reply, Session};
use crate::rules::{Audited, ResumeChecks};
use crate::writer::now;

const MOST_MATCHES: i32 = 64;

impl Session {
    /// Whatever their age, since they never expire and tools look back only a few days.
    pub async fn parked_with_key(self: Arc<Self>, query: QueryByKey) -> Result<Frame, Rejection> {
        let most = query.max_messages.clamp(1, MOST_MATCHES) as usize;
        let parked = self.read(move |store| {
            let (mut parked, mut bytes) = (Vec::new(), 0);
            for half in reads::originals_with_key(store, &query.key, Timestamp::ALWAYS)? {
                let half = half?;
                let open = store.get::<OpenTransactions>(&half.position)?;
                if open.is_some_and(|open| open.next == NextStep::None) {
                    bytes += half.message().body.len();
                    parked.push(half);
                }
                if parked.len() == most || bytes >= KeyQuery::RESULT_BYTES {
                    break;
                }
            }
            Ok(parked)
        });
        let records = parked.await?.into_iter().map(|half| {
            let destination = half.message().topic.clone();
            let mut record = self.record(half, &PARKED_TOPIC.into());
            record.message.properties.set(DESTINATION, &destination);
            Record { transaction: SysFlag::PREPARED, ..record }
        });
        let records: Vec<_> = records.collect();
        if records.is_empty() {
            let why = "no parked transaction has that id or key";
            return Err(Rejection::new(response::QUERY_NOT_FOUND, why));
        }
        let header = Queried { indexed_at: now(), indexed_to: Position(0) };
        Ok(Frame::success(&header).with_body(Record::encode_all(&records)))
    }

    pub fn resume_checks(
        self: &Arc<Self>,
        request: &headers::ResumeChecks,
    ) -> Result<Reply, Rejection> {
        let (position, actor) = (position_of(&request.offset_id)?, self.actor());
        let resume = ResumeChecks { position, by: actor.who.clone() };
        let (subject, detail) = ("transactions".into(), request.offset_id.trim().into());
        let deed = Deed { actor, act: Act::Check, subject, detail };
        Ok(Reply::written(Audited::new(deed, resume), |()| Ok(Frame::success(&()))))
    }
}

//! Every request that the broker serves, and the three ways in which a handler can reply.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::tools::PARKED_TOPIC;
use tracing::warn;

use super::{Rejection, Session};
use crate::rules::{Command, Outcome, Proposal};

pub type Respond = Box<dyn FnOnce(Outcome) -> Result<Frame, Rejection> + Send>;

pub enum Reply {
    Now(Frame),
    /// Once the command is durable.
    Written(Command, Respond),
    /// When the future ends. It is dropped if the connection closes first.
    Later(BoxFuture<'static, Result<Frame, Rejection>>),
}

impl Reply {
    pub fn ok() -> Self {
        Self::Now(Frame::success(&()))
    }

    pub fn written<P: Proposal>(
        proposal: P,
        respond: impl FnOnce(P::Output) -> Result<Frame, Rejection> + Send + 'static,
    ) -> Self {
        Self::Written(proposal.into(), Box::new(|outcome| respond(P::output(outcome))))
    }

    pub fn ok_once_written(proposal: impl Proposal<Output = ()>) -> Self {
        Self::written(proposal, |()| Ok(Frame::success(&())))
    }

    pub fn later(
        response: impl Future<Output = Result<Frame, Rejection>> + Send + 'static,
    ) -> Self {
        Self::Later(response.boxed())
    }
}

impl Session {
    pub fn dispatch(self: &Arc<Self>, frame: Frame) -> Result<Reply, Rejection> {
        let session = || self.clone();
        Ok(match frame.code {
            request::SEND | request::SEND_V2 | request::SEND_BATCH => self.send(frame)?,
            request::END_TRANSACTION => self.end_transaction(frame.header()?),
            request::SEND_REPLY | request::SEND_REPLY_V2 => self.send_reply(frame)?,
            request::RECALL => Reply::later(session().recall(frame.header()?)),

            request::PULL | request::LITE_PULL => self.pull(frame.header()?)?,
            request::SEND_BACK => self.send_back(frame.header()?),
            request::QUERY_OFFSET => self.query_offset(frame.header()?)?,
            request::COMMIT_OFFSET => self.commit_offset(frame.header()?, frame.kind)?,
            request::LOCK_QUEUES => self.lock_queues(frame.json()?)?,
            request::UNLOCK_QUEUES => self.unlock_queues(frame.json()?),

            request::HEARTBEAT => self.heartbeat(&frame)?,
            request::UNREGISTER => self.unregister(&frame.header()?),
            request::GROUP_MEMBERS => self.group_members(&frame.header()?)?,
            request::CHECK_SUBSCRIPTION => Self::check_subscription(frame.json()?)?,

            request::ROUTE => self.route(&frame.header()?, frame.version)?,

            request::MIN_OFFSET => self.queue_bound(&frame.header()?, |offsets| offsets.start),
            request::MAX_OFFSET => self.queue_bound(&frame.header()?, |offsets| offsets.end),
            request::OFFSET_AT_TIME => Reply::later(session().offset_at_time(frame.header()?)),
            request::EARLIEST_STORE_TIME => Reply::later(session().earliest_time(frame.header()?)),
            request::VIEW_MESSAGE => Reply::later(session().view(frame.header()?)),
            request::QUERY_BY_KEY if frame.fields.get("topic") == Some(PARKED_TOPIC) => {
                Reply::later(session().parked_with_key(frame.header()?))
            }
            request::QUERY_BY_KEY => Reply::later(session().query_by_key(frame.header()?)),

            request::TOPIC_NAMES => self.topic_names(),
            request::TOPICS_OF_CLUSTER => self.topics_of_cluster(&frame.header()?),
            request::SYSTEM_ROUTES | request::SYSTEM_TOPICS => self.system_topics(),
            request::TOPIC_TABLE => self.topic_table(),
            request::TOPIC_SETTINGS => self.topic_settings(frame.header()?)?,
            request::TOPIC_STATS => Reply::later(session().topic_stats(frame.header()?)),
            request::READERS_OF_TOPIC => Reply::later(session().readers(frame.header()?)),
            request::PUT_TOPIC => {
                Reply::later(session().put_topic(frame.header()?, frame.header()?))
            }
            request::DELETE_TOPIC => Reply::later(session().delete_topic(frame.header()?)),
            request::DELETE_ROUTE => self.delete_route(&frame.header()?)?,

            request::PUT_GROUP => Reply::later(session().put_group(frame.json()?)),
            request::GROUP_TABLE => self.group_table(),
            request::GROUP_SETTINGS => self.group_settings(frame.header()?)?,
            request::DELETE_GROUP => Reply::later(session().delete_group(frame.header()?)),
            request::CONSUME_STATS => Reply::later(session().consume_stats(frame.header()?)),
            request::ALL_CONSUME_STATS => Reply::later(session().all_consume_stats()),
            request::RESET_OFFSETS => Reply::later(session().reset_offsets(frame.header()?)),

            request::CONSUMERS => self.consumers(&frame.header()?)?,
            request::PRODUCERS => self.producers(&frame.header()?)?,
            request::ALL_PRODUCERS => self.all_producers(),
            request::INSPECT_CONSUMER => Reply::later(session().inspect(frame.header()?)),
            request::CONSUME_DIRECTLY => Reply::later(session().consume_directly(frame.header()?)),
            request::RESUME_CHECKS => self.resume_checks(&frame.header()?)?,

            request::CLUSTERS => self.clusters(),
            request::RUNTIME_INFO => Reply::later(session().runtime_info()),
            request::COUNTER => self.counter(&frame.header()?)?,
            request::SETTINGS => self.settings(),
            request::NAME_SERVER_SETTINGS => self.name_server_settings(),
            request::CHANGE_SETTINGS => Reply::later(session().change_settings(frame.body)),
            request::CLOSE_TO_PRODUCERS => self.offer_to_producers(&frame.header()?, false),
            request::OPEN_TO_PRODUCERS => self.offer_to_producers(&frame.header()?, true),
            request::PUT_VALUE | request::GET_VALUE | request::DELETE_VALUE => {
                Self::key_value(&frame.header()?)?
            }

            code => return Err(self.refuse_danger(code).unwrap_or_else(|| self.unsupported(code))),
        })
    }

    fn unsupported(&self, code: i16) -> Rejection {
        // Tools poll, and one line says all there is to say.
        if self.unsupported_seen.lock().insert(code) {
            warn!(code, client = %self.peer.address, "answered \"not supported\" to a request");
        }
        Rejection::new(response::NOT_SUPPORTED, format!("Halfmoon does not support request {code}"))
    }
}

//! Every request that the broker serves with what it needs, and the three ways in which a handler
//! can reply.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use halfmoon_protocol::limits;
use halfmoon_protocol::names;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{self, GroupName, TopicName};
use halfmoon_protocol::remoting::tools::{GroupSettings, PARKED_TOPIC, headers as tools};
use halfmoon_protocol::remoting::{Frame, bodies};
use tracing::warn;

use super::door::Door;
use super::{Rejection, Session};
use crate::access::Need;
use crate::access::Resource::{Group, Topic};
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

const SENDS: [i16; 5] = [
    request::SEND,
    request::SEND_V2,
    request::SEND_BATCH,
    request::SEND_REPLY,
    request::SEND_REPLY_V2,
];
/// How many unsupported requests of one connection are logged.
const LOGGED_CODES: usize = 16;

const ANY_USER: [Need; 1] = [Need::SignIn];
const OBSERVER: [Need; 1] = [Need::OBSERVE_BROKER];
const ADMINISTRATOR: [Need; 1] = [Need::ADMINISTER_BROKER];

/// Hands a request to its handler, if its user has what it needs.
pub fn serve(door: &Door<'_>, frame: Frame) -> Result<Reply, Rejection> {
    // JSON takes many times its length once it is parsed.
    if frame.body.len() > limits::REQUEST_BODY_BYTES && !SENDS.contains(&frame.code) {
        let (size, limit) = (frame.body.len(), limits::REQUEST_BODY_BYTES);
        let why = format!("the request's body is {size} bytes; keep it within {limit}");
        return Err(Rejection::new(response::INVALID_PARAMETER, why));
    }
    Ok(match frame.code {
        request::SEND | request::SEND_V2 | request::SEND_BATCH => {
            let send: headers::Send = frame.header()?;
            door.needs([Need::publish(&send.topic)])?.send(send, frame)?
        }
        request::END_TRANSACTION => {
            door.needs_stored_topic(door.needs(ANY_USER)?.end_transaction(frame.header()?))
        }
        request::SEND_REPLY | request::SEND_REPLY_V2 => {
            let send: headers::Send = frame.header()?;
            // It goes straight to a client, whichever topic it is stored in.
            let replies = names::reply_topic(&door.needs(ANY_USER)?.broker.settings.cluster_name);
            let needs = [Need::publish(&send.topic), Need::publish(&replies)];
            door.needs(needs)?.send_reply(send, frame)?
        }
        request::RECALL => {
            let recall: headers::Recall = frame.header()?;
            Reply::later(door.needs_owned([Need::publish(&recall.topic)])?.recall(recall))
        }

        request::PULL | request::LITE_PULL => {
            let pull: headers::Pull = frame.header()?;
            door.needs(Need::consume(&pull.group, &pull.topic))?.pull(pull)?
        }
        request::SEND_BACK => {
            let report: headers::SendBack = frame.header()?;
            door.needs_stored_topic(door.needs([Need::join(&report.group)])?.send_back(report))
        }
        request::QUERY_OFFSET => {
            // An older client that is refused here skips to the queue's end, if it may learn that.
            let query: headers::QueryOffset = frame.header()?;
            let needs = [Need::join(&query.group), Need::Any(Topic(&query.topic))];
            door.needs(needs)?.query_offset(query)?
        }
        request::COMMIT_OFFSET => {
            let commit: headers::CommitOffset = frame.header()?;
            let session = door.needs(Need::consume(&commit.group, &commit.topic))?;
            session.commit_offset(commit, frame.kind)?
        }
        request::LOCK_QUEUES => {
            // Clients renew all their locks at once, and one topic must not cost them the others.
            let (mut lock, mut denied) = (frame.json::<bodies::LockQueues>()?, None);
            lock.queues.retain(|queue| {
                door.needs([Need::read(&queue.topic)]).map_err(|why| denied = Some(why)).is_ok()
            });
            denied.filter(|_| lock.queues.is_empty()).map_or(Ok(()), Err)?;
            door.needs([Need::join(&lock.group)])?.lock_queues(lock)?
        }
        request::UNLOCK_QUEUES => {
            let unlock: bodies::LockQueues = frame.json()?;
            door.needs([Need::join(&unlock.group)])?.unlock_queues(unlock)
        }

        // It joins those of its groups that the user may.
        request::HEARTBEAT => door.needs(ANY_USER)?.heartbeat(&frame)?,
        request::UNREGISTER => door.needs(ANY_USER)?.unregister(&frame.header()?),
        request::GROUP_MEMBERS => {
            let which: GroupName = frame.header()?;
            door.needs([Need::Any(Group(&which.group))])?.group_members(&which)?
        }
        request::CHECK_SUBSCRIPTION => {
            door.needs(ANY_USER)?;
            Session::check_subscription(frame.json()?)?
        }

        request::ROUTE => door.needs_nothing().route(&frame.header()?, frame.version)?,

        request::MIN_OFFSET | request::MAX_OFFSET | request::EARLIEST_STORE_TIME => {
            let queue: headers::QueueName = frame.header()?;
            let session = door.needs_owned([Need::Any(Topic(&queue.topic))])?;
            match frame.code {
                request::MIN_OFFSET => session.queue_bound(&queue, |offsets| offsets.start),
                request::MAX_OFFSET => session.queue_bound(&queue, |offsets| offsets.end),
                _ => Reply::later(session.earliest_time(queue)),
            }
        }
        request::OFFSET_AT_TIME => {
            let query: headers::OffsetAtTime = frame.header()?;
            Reply::later(door.needs_owned([Need::Any(Topic(&query.topic))])?.offset_at_time(query))
        }
        // It checks the topic of the message that it finds.
        request::VIEW_MESSAGE => Reply::later(door.needs_owned(ANY_USER)?.view(frame.header()?)),
        request::QUERY_BY_KEY => match frame.header::<headers::QueryByKey>()? {
            query if query.topic == PARKED_TOPIC => {
                Reply::later(door.needs_owned(Need::SEE_ALL_MESSAGES)?.parked_with_key(query))
            }
            query => {
                Reply::later(door.needs_owned([Need::read(&query.topic)])?.query_by_key(query))
            }
        },

        _ => return serve_tool(door, frame),
    })
}

fn serve_tool(door: &Door<'_>, frame: Frame) -> Result<Reply, Rejection> {
    Ok(match frame.code {
        request::TOPIC_NAMES => door.needs(OBSERVER)?.topic_names(),
        request::TOPICS_OF_CLUSTER => door.needs(OBSERVER)?.topics_of_cluster(&frame.header()?),
        request::SYSTEM_ROUTES | request::SYSTEM_TOPICS => door.needs(OBSERVER)?.system_topics(),
        request::TOPIC_TABLE => door.needs(OBSERVER)?.topic_table(),
        request::TOPIC_SETTINGS => {
            let which: TopicName = frame.header()?;
            door.needs([Need::Any(Topic(&which.topic))])?.topic_settings(which)?
        }
        request::TOPIC_STATS => {
            let which: TopicName = frame.header()?;
            Reply::later(door.needs_owned([Need::Any(Topic(&which.topic))])?.topic_stats(which))
        }
        request::READERS_OF_TOPIC => {
            let which: TopicName = frame.header()?;
            Reply::later(door.needs_owned([Need::observe(Topic(&which.topic))])?.readers(which))
        }
        request::PUT_TOPIC => {
            let put: headers::PutTopic = frame.header()?;
            let session = door.needs_owned([Need::administer(Topic(&put.topic))])?;
            Reply::later(session.put_topic(put, frame.header()?))
        }
        request::DELETE_TOPIC => {
            let which: TopicName = frame.header()?;
            let session = door.needs_owned([Need::administer(Topic(&which.topic))])?;
            Reply::later(session.delete_topic(which))
        }
        request::DELETE_ROUTE => {
            let which: TopicName = frame.header()?;
            door.needs([Need::administer(Topic(&which.topic))])?.delete_route(&which)?
        }

        request::PUT_GROUP => {
            let put: GroupSettings = frame.json()?;
            Reply::later(
                door.needs_owned([Need::administer(Group(&put.group_name))])?.put_group(put),
            )
        }
        request::GROUP_TABLE => door.needs(OBSERVER)?.group_table(),
        request::GROUP_SETTINGS => {
            let which: tools::WhichGroup = frame.header()?;
            door.needs([Need::Any(Group(&which.group))])?.group_settings(which)?
        }
        request::DELETE_GROUP => {
            let which: tools::WhichGroup = frame.header()?;
            let session = door.needs_owned([Need::administer(Group(&which.group))])?;
            Reply::later(session.delete_group(which))
        }
        request::CONSUME_STATS => {
            let which: tools::WhichProgress = frame.header()?;
            Reply::later(
                door.needs_owned([Need::observe(Group(&which.group))])?.consume_stats(which),
            )
        }
        request::ALL_CONSUME_STATS => Reply::later(door.needs_owned(OBSERVER)?.all_consume_stats()),
        request::RESET_OFFSETS => {
            let reset: tools::ResetOffsets = frame.header()?;
            let session = door.needs_owned([Need::administer(Group(&reset.group))])?;
            Reply::later(session.reset_offsets(reset))
        }

        request::CONSUMERS => {
            let which: GroupName = frame.header()?;
            door.needs([Need::observe(Group(&which.group))])?.consumers(&which)?
        }
        request::PRODUCERS => door.needs(OBSERVER)?.producers(&frame.header()?)?,
        request::ALL_PRODUCERS => door.needs(OBSERVER)?.all_producers(),
        request::INSPECT_CONSUMER => {
            let which: tools::InspectConsumer = frame.header()?;
            Reply::later(door.needs_owned([Need::administer(Group(&which.group))])?.inspect(which))
        }
        request::CONSUME_DIRECTLY => {
            let which: tools::ConsumeDirectly = frame.header()?;
            let session = door.needs_owned([Need::administer(Group(&which.group))])?;
            Reply::later(session.consume_directly(which))
        }
        request::RESUME_CHECKS => door.needs(ADMINISTRATOR)?.resume_checks(&frame.header()?)?,

        // Every tool starts with it, and it tells no more than a route.
        request::CLUSTERS => door.needs(ANY_USER)?.clusters(),
        request::RUNTIME_INFO => Reply::later(door.needs_owned(OBSERVER)?.runtime_info()),
        request::COUNTER => door.needs(OBSERVER)?.counter(&frame.header()?)?,
        request::SETTINGS => door.needs(OBSERVER)?.settings(),
        request::NAME_SERVER_SETTINGS => door.needs(OBSERVER)?.name_server_settings(),
        request::CHANGE_SETTINGS => {
            Reply::later(door.needs_owned(ADMINISTRATOR)?.change_settings(frame.body))
        }
        request::CLOSE_TO_PRODUCERS | request::OPEN_TO_PRODUCERS => {
            let is_offered = frame.code == request::OPEN_TO_PRODUCERS;
            door.needs(ADMINISTRATOR)?.offer_to_producers(&frame.header()?, is_offered)
        }
        // They neither tell nor change anything.
        request::PUT_VALUE | request::GET_VALUE | request::DELETE_VALUE => {
            door.needs(ANY_USER)?;
            Session::key_value(&frame.header()?)?
        }

        code => {
            let session = door.needs(ANY_USER)?;
            return Err(session.refuse_danger(code).unwrap_or_else(|| session.unsupported(code)));
        }
    })
}

impl Session {
    fn unsupported(&self, code: i16) -> Rejection {
        // Tools poll, and one line says all there is to say.
        let mut seen = self.unsupported_seen.lock();
        if seen.len() < LOGGED_CODES && seen.insert(code) {
            warn!(code, client = %self.peer.address, "answered \"not supported\" to a request");
        }
        Rejection::new(response::NOT_SUPPORTED, format!("Halfmoon does not support request {code}"))
    }
}

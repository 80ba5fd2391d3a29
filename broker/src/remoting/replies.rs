//! Request-reply: a responder's message is stored, then handed straight to the client that waits.
//!
//! A request names its client, and the responder copies that name. Anyone can claim a client id, so
//! on a broker with users the name is stored with the requester's user, who alone gets the reply.

use std::sync::Arc;
use std::time::Duration;

use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::{request, response};
use halfmoon_protocol::remoting::headers::{self, PushReply};
use halfmoon_protocol::{Properties, properties};

use super::{Rejection, Reply, Session};
use crate::access::Need;
use crate::rules::Publish;
use crate::writer::now;

const REQUESTER_PATIENCE: Duration = Duration::from_secs(10);
/// Stands between a client id and a user's name.
const OF_USER: &str = "#user:";

impl Session {
    /// Adds the sender's user to the return address of a request. One that is passed on keeps its own.
    pub(super) fn address_request(&self, all: &mut Properties) {
        if !self.broker.access.is_open()
            && let Some(client) = all.get(properties::REPLY_TO_CLIENT)
            && !client.contains(OF_USER)
            && let Some(user) = self.peer.caller().name()
        {
            let address = format!("{client}{OF_USER}{user}");
            all.set(properties::REPLY_TO_CLIENT, &address);
        }
    }

    pub fn send_reply(
        self: &Arc<Self>,
        header: headers::Send,
        frame: Frame,
    ) -> Result<Reply, Rejection> {
        self.admit(&header, &frame.body)?;
        let undeliverable = |why| Rejection::new(response::SYSTEM_ERROR, why);
        let requester = header.properties.get(properties::REPLY_TO_CLIENT);
        let requester = requester.and_then(|address| match address.rsplit_once(OF_USER) {
            Some((client, user)) => self.broker.clients.named(client, Some(user)),
            None => self.broker.clients.named(address, None),
        });
        // A connection outlasts the removal of its user.
        let requester =
            requester.filter(|peer| peer.check_access(&self.broker.access, [Need::SignIn]).is_ok());
        let requester = requester.ok_or_else(|| undeliverable("the requester is not connected"))?;

        let first =
            self.message(&header, header.properties.clone(), header.flag, frame.body.clone())?;
        let destination = self.destination(&header)?;
        let bytes = first.body.len();
        let publish = Publish { first, rest: Vec::new(), destination, delay: None };
        let stored = self.broker.propose_holding(publish, bytes);
        let session = self.clone();
        Ok(Reply::later(async move {
            let stored = stored.await?;
            let push = PushReply {
                producer_group: header.producer_group.unwrap_or_default(),
                topic: header.topic,
                default_topic: header.default_topic.unwrap_or_default(),
                default_queues: header.default_queues.unwrap_or_default(),
                queue: stored.queue,
                sys_flag: header.sys_flag,
                born_at: header.born_at,
                flag: header.flag,
                properties: header.properties,
                redeliveries: 0,
                unit_mode: false,
                born_host: session.peer.address.to_string(),
                store_host: session.store_host.to_string(),
                stored_at: now(),
            };
            let push = Frame::request(request::PUSH_REPLY, &push).with_body(frame.body);
            match requester.ask(push, REQUESTER_PATIENCE).await {
                Some(taken) if taken.code == response::SUCCESS => {
                    Ok(Frame::success(&session.sent(stored, 1)))
                }
                _ => Err(undeliverable("the requester did not take the reply")),
            }
        }))
    }
}

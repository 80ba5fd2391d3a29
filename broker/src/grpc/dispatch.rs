//! The list of calls: what each needs, and its handler.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use halfmoon_protocol::grpc::{
    AckRequest, AssignmentRequest, ChangeInvisibleRequest, DeadLetterRequest,
    EndTransactionRequest, HeartbeatRequest, RecallRequest, ReceiveRequest, RouteRequest, header,
    path,
};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request};

use super::connection::Connection;
use super::door::Door;
use super::wire::{self, Response, read, reply};
use super::{Rejection, send};
use crate::access::{Need, Resource};

pub fn answer(
    connection: Arc<Connection>,
    request: Request<Incoming>,
) -> impl Future<Output = Response> + Send {
    let (head, body) = request.into_parts();
    let door = Door::new(connection.clone(), &head.headers);

    // Each is boxed by itself, so that an acknowledgement's future is not the size of a receive's.
    macro_rules! call {
        ($door:ident => $handle:expr) => {
            async move {
                let handled = async {
                    let $door = door?;
                    Ok::<_, Rejection>($handle)
                };
                handled.await.unwrap_or_else(wire::refusal)
            }
            .boxed()
        };
    }
    match head.uri.path() {
        path::SEND => call!(door => {
            let messages = send::open(wire::read_send(&connection, body).await?)?;
            let call = door.needs(messages.iter().map(|it| Need::publish(&it.topic.name)))?;
            reply(call.send(messages).await?)
        }),
        path::END_TRANSACTION => call!(door => {
            let request: EndTransactionRequest = read(&connection, body).await?;
            let call = door.needs([Need::publish(&request.topic.name)])?;
            reply(call.end_transaction(request).await?)
        }),
        path::RECALL => call!(door => {
            let request: RecallRequest = read(&connection, body).await?;
            reply(door.needs([Need::publish(&request.topic.name)])?.recall(request).await?)
        }),
        path::RECEIVE => {
            let timeout = timeout(&head.headers);
            call!(door => {
                let request: ReceiveRequest = read(&connection, body).await?;
                let needs = Need::consume(&request.group.name, &request.queue.topic.name);
                door.needs(needs)?.receive(request, timeout).await?
            })
        }
        path::ACK => call!(door => {
            let request: AckRequest = read(&connection, body).await?;
            let call = door.needs(Need::consume(&request.group.name, &request.topic.name))?;
            reply(call.acknowledge(request).await?)
        }),
        path::CHANGE_INVISIBLE => call!(door => {
            let request: ChangeInvisibleRequest = read(&connection, body).await?;
            let call = door.needs(Need::consume(&request.group.name, &request.topic.name))?;
            reply(call.change_invisible(request).await)
        }),
        path::FORWARD_TO_DEAD_LETTERS => call!(door => {
            let request: DeadLetterRequest = read(&connection, body).await?;
            let call = door.needs(Need::consume(&request.group.name, &request.topic.name))?;
            reply(call.bury(request).await?)
        }),
        path::QUERY_ROUTE => call!(door => {
            let request: RouteRequest = read(&connection, body).await?;
            let topic = request.topic.name.as_str();
            let call = door.needs([Need::Any(Resource::Topic(topic))])?;
            // To ask for a missing topic creates it, which an observer must not.
            if call.broker().store.topic(topic).is_none() {
                let as_producer = call.check_access([Need::publish(topic)]);
                as_producer.or_else(|_| call.check_access([Need::read(topic)]))?;
            }
            reply(call.route(request).await?)
        }),
        path::QUERY_ASSIGNMENT => call!(door => {
            let request: AssignmentRequest = read(&connection, body).await?;
            let call = door.needs(Need::consume(&request.group.name, &request.topic.name))?;
            reply(call.assign(request).await?)
        }),
        path::TELEMETRY => call!(door => door.needs([Need::SignIn])?.telemetry(body)),
        path::HEARTBEAT => call!(door => {
            read::<HeartbeatRequest>(&connection, body).await?;
            reply(door.needs([Need::SignIn])?.heartbeat())
        }),
        path::NOTIFY_TERMINATION => call!(door => {
            read::<HeartbeatRequest>(&connection, body).await?;
            reply(door.needs([Need::SignIn])?.terminate())
        }),
        _ => {
            let unknown = tonic::Status::unimplemented("Halfmoon does not serve this call");
            std::future::ready(unknown.into_http()).boxed()
        }
    }
}

/// How long the client waits for the call.
fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(header::TIMEOUT)?.to_str().ok()?;
    let (number, unit) = text.split_at(text.len().checked_sub(1)?);
    let unit = match unit {
        "H" => Duration::from_secs(3600),
        "M" => Duration::from_secs(60),
        "S" => Duration::from_secs(1),
        "m" => Duration::from_millis(1),
        "u" => Duration::from_micros(1),
        "n" => Duration::from_nanos(1),
        _ => return None,
    };
    Some(unit * number.parse().ok()?)
}

//! A call's messages as bytes, within the limits of what one call and one connection may hold.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use halfmoon_protocol::grpc::{Code, SendRequest, StatusReply};
use halfmoon_protocol::limits;
use http_body_util::{BodyExt, BodyStream, StreamBody};
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use tokio::sync::OwnedSemaphorePermit;
use tonic::body::Body;
use tonic::codec::{BufferSettings, EncodeBody, Streaming};
use tonic_prost::{ProstDecoder, ProstEncoder};

use super::Rejection;
use super::connection::Connection;

pub type Response = hyper::Response<Body>;

/// A body of the largest size, with room for its properties.
const SEND_BYTES: usize = limits::BODY_BYTES + REQUEST_BYTES;
/// Any other request. The largest hold a filter, or a list of topics.
const REQUEST_BYTES: usize = 128 << 10;
/// A request this small takes no room, so that no verdict is refused for the lack of it.
const FREE_BYTES: usize = 4 << 10;

/// Most messages are small, and a buffer grows as needed.
fn buffers(first_size: usize) -> BufferSettings {
    BufferSettings::new(first_size, 64 << 10)
}

pub trait Wire: prost::Message + Default + 'static {}
impl<T: prost::Message + Default + 'static> Wire for T {}

/// The requests of a call that streams them.
pub fn read_all<T: Wire>(body: Incoming) -> Streaming<T> {
    Streaming::new_request(ProstDecoder::new(buffers(512)), body, None, Some(REQUEST_BYTES))
}

pub async fn read<T: Wire>(connection: &Connection, body: Incoming) -> Result<T, Rejection> {
    read_within(connection, body, 512, REQUEST_BYTES).await
}

pub async fn read_send(connection: &Connection, body: Incoming) -> Result<SendRequest, Rejection> {
    read_within(connection, body, 2048, SEND_BYTES).await
}

/// Each part of a request takes room as it arrives, until all of it has.
async fn read_within<T: Wire>(
    connection: &Connection,
    body: Incoming,
    first_size: usize,
    limit: usize,
) -> Result<T, Rejection> {
    let (room, mut taken) = (connection.room_to_arrive.clone(), None::<OwnedSemaphorePermit>);
    let mut arrived = 0;
    let parts = BodyStream::new(body).map(move |part| {
        let part = part.map_err(|error| tonic::Status::from_error(error.into()))?;
        let bytes = part.data_ref().map_or(0, Bytes::len);
        arrived += bytes;
        if arrived > FREE_BYTES {
            let permit = room.clone().try_acquire_many_owned(bytes as u32);
            let why = "too much is being sent on this connection at once; send again shortly";
            let permit = permit.map_err(|_| tonic::Status::resource_exhausted(why))?;
            match &mut taken {
                Some(taken) => taken.merge(permit),
                None => taken = Some(permit),
            }
        }
        Ok::<_, tonic::Status>(part)
    });
    let decoder = ProstDecoder::new(buffers(first_size));
    only(Streaming::new_request(decoder, StreamBody::new(parts), None, Some(limit))).await
}

async fn only<T>(mut requests: Streaming<T>) -> Result<T, Rejection> {
    match (requests.message().await?, requests.message().await?) {
        (Some(request), None) => Ok(request),
        _ => Err(Rejection::new(Code::BadRequest, "this call takes one request")),
    }
}

fn encode<T: Wire>(
    replies: impl Stream<Item = T> + Send + 'static,
    first_size: usize,
) -> impl hyper::body::Body<Data = Bytes, Error = tonic::Status> + Send {
    let encoder = ProstEncoder::new(buffers(first_size));
    EncodeBody::new_server(encoder, replies.map(Ok), None, Default::default(), None)
}

fn respond(body: Body) -> Response {
    let mut response = Response::new(body);
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

pub fn reply<T: Wire>(reply: T) -> Response {
    stream(stream::iter([reply]))
}

pub fn refusal(rejection: Rejection) -> Response {
    reply(StatusReply { status: rejection.into() })
}

pub fn stream<T: Wire>(replies: impl Stream<Item = T> + Send + 'static) -> Response {
    respond(Body::new(encode(replies, 256)))
}

/// Replies that keep their `room` until the last of their bytes has gone to the socket.
pub fn replies_within<T: Wire>(replies: Vec<T>, room: OwnedSemaphorePermit) -> Response {
    struct Part {
        bytes: Bytes,
        _room: Arc<OwnedSemaphorePermit>,
    }
    impl AsRef<[u8]> for Part {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    let (size, room) = (room.num_permits().min(64 << 10), Arc::new(room));
    let parts = encode(stream::iter(replies), size.max(256)).map_frame(move |frame| {
        frame.map_data(|bytes| Bytes::from_owner(Part { bytes, _room: room.clone() }))
    });
    respond(Body::new(parts))
}

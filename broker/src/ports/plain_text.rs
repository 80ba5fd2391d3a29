//! Tells a client that speaks plain text, in its own protocol, that the broker requires TLS. It would
//! otherwise report only a closed connection.

use std::io;

use bytes::BytesMut;
use halfmoon_protocol::api::{Problem, ProblemCode};
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::codes::response;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Protocol;

const WHY: &str =
    "this broker requires TLS; turn it on in the client (--tls-ca, https:// or useTLS)";
/// A client's first request asks for a route, and is far smaller.
const REQUEST_BYTES: u64 = 8 << 10;

pub async fn refuse(socket: &mut TcpStream, protocol: Protocol) -> io::Result<()> {
    let (reader, mut writer) = socket.split();
    let (mut reader, mut input, mut output) =
        (reader.take(REQUEST_BYTES), BytesMut::new(), Vec::new());
    match protocol {
        Protocol::Remoting => {
            while output.is_empty() && reader.read_buf(&mut input).await? > 0 {
                if let Some(Frame { opaque, .. }) =
                    Frame::decode(&mut input).map_err(io::Error::other)?
                {
                    Frame { opaque, ..Frame::failure(response::NO_PERMISSION, WHY) }
                        .encode(&mut output);
                }
            }
        }
        Protocol::Http => {
            output.extend(b"HTTP/1.0 403 Forbidden\r\ncontent-type: application/json\r\n\r\n");
            let problem = Problem { code: ProblemCode::Forbidden, message: WHY.into() };
            serde_json::to_writer(&mut output, &problem)?;
        }
        Protocol::Grpc => return Ok(()),
    }
    writer.write_all(&output).await
}

//! The requests that are refused whoever sends them, because no network input may choose a path,
//! a command, a security setting or where clients are sent.

use halfmoon_protocol::remoting::codes::response;
use tracing::warn;

use crate::remoting::{Rejection, Session};

/// What the request would do, if it is a dangerous one.
fn danger(code: i16) -> Option<&'static str> {
    Some(match code {
        50 | 51 | 53 | 54 => "read or change access control",
        103 | 104 | 217 | 322 | 901 | 904..=908 => "speak for another broker",
        301 | 302 => "run a filter server or uploaded code",
        318 | 2004 => "change how the server uses its files",
        355 => "write files on the server",
        902 | 903 => "start or stop a broker",
        1001..=1020 => "act on a controller",
        _ => return None,
    })
}

impl Session {
    /// The refusal of the request `code`, if it is a dangerous one.
    pub fn refuse_danger(&self, code: i16) -> Option<Rejection> {
        let why = format!("request {code} would {}, which Halfmoon never allows", danger(code)?);
        if self.unsupported_seen.lock().insert(code) {
            warn!(client = %self.peer.address, "{why}");
        }
        Some(Rejection::new(response::NO_PERMISSION, why))
    }
}

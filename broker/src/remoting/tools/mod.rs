//! The requests of RocketMQ's tools: `mqadmin`, the dashboard and the exporter.
//!
//! They translate, and leave every decision to [`Admin`] or to a rule. `docs/tools.md` says what each
//! figure means.

mod clients;
mod dangers;
mod figures;
mod groups;
mod parked;
mod progress;
mod settings;
mod topics;

use halfmoon_protocol::api::Via;
use halfmoon_protocol::remoting::Frame;
use halfmoon_protocol::remoting::bodies::BrokerQueue;
use halfmoon_protocol::remoting::codes::response;
use halfmoon_protocol::remoting::tools::DataVersion;
use halfmoon_protocol::{Name, OffsetId, Position, QueueId};
use halfmoon_store::tables::Actor;
use serde::Serialize;
use tracing::info;

use super::{Rejection, Reply, Session};
use crate::admin::{Admin, AdminError};

fn json(body: &impl Serialize) -> Reply {
    Reply::Now(Frame::success(&()).with_json(body))
}

fn position_of(offset_id: &str) -> Result<Position, Rejection> {
    let id = offset_id.trim().parse::<OffsetId>();
    Ok(id.map_err(|why| Rejection::new(response::INVALID_PARAMETER, why))?.position)
}

impl Session {
    fn admin(&self) -> Admin {
        Admin::new(self.broker.clone())
    }

    fn broker_queue(&self, topic: &Name, queue: QueueId) -> BrokerQueue {
        let broker = self.broker.settings.broker_name.clone();
        BrokerQueue { topic: topic.clone(), broker, queue }
    }

    fn catalog_version(&self) -> DataVersion {
        let counter = self.broker.store.catalog().revision;
        DataVersion { timestamp: self.broker.traffic.started_at, counter }
    }

    /// The tool, for the audit record.
    fn actor(&self) -> Actor {
        let address = self.peer.address.to_string();
        let who = self.peer.caller().name().cloned().unwrap_or_else(|| self.peer.name());
        Actor { who, address, via: Via::Rocketmq, why: None }
    }

    /// Logs a change that lasts only until the next start, with the address that asked for it.
    fn audit(&self, change: std::fmt::Arguments<'_>) {
        info!(client = %self.peer.address, who = ?self.actor().who, "a tool {change}");
    }

    /// The response to a deletion. Tools delete on every broker, so what is not here counts as done,
    /// and they cannot force one.
    fn deleted(outcome: Result<(), AdminError>) -> Result<Frame, Rejection> {
        match outcome {
            Ok(()) | Err(AdminError::NotFound { .. }) => {}
            Err(AdminError::StillOwed { kind, name, owed }) => {
                let why = format!(
                    "{kind} {name} still has {owed}; \
                     to delete it anyway, run `halfmoon {kind} delete {name} --force`"
                );
                return Err(Rejection::new(response::NO_PERMISSION, why));
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Frame::success(&()))
    }
}

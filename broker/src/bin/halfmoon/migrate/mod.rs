//! `halfmoon migrate`: the steps of a move from an Apache RocketMQ broker that `mqadmin` has no
//! command for. They only read the old broker, and each can be run again.

mod brokers;
mod dead_letters;
mod prepare;
mod status;

use anyhow::Result;

use self::brokers::Brokers;
use crate::context::{Port, Reach, credentials_in};
use crate::examples;

/// Take over from an Apache RocketMQ broker while clients keep running
#[derive(clap::Subcommand)]
pub enum Migrate {
    /// Copy the old broker's topics, closed to producers for now, and its groups
    #[command(after_help = examples(&[
        ("halfmoon migrate prepare --from old-broker:10911", "before any producer writes here"),
    ]))]
    Prepare(Ends),
    /// Show what the old broker still has to deliver
    #[command(after_help = examples(&[
        ("halfmoon migrate status --from old-broker:10911", "halves, timers, retries and lag"),
        ("halfmoon migrate status --from old-broker:10911 --json | jq -e .drained", "in a script"),
    ]))]
    Status {
        #[command(flatten)]
        ends: Ends,
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
    /// Copy the old broker's dead letters, each once, so that `halfmoon dlq` can replay them
    #[command(after_help = examples(&[
        ("halfmoon migrate dead-letters --from old-broker:10911", "those of every group"),
    ]))]
    DeadLetters(Ends),
}

#[derive(clap::Args)]
pub struct Ends {
    /// The Apache RocketMQ broker, not its name server. If it has users, set HALFMOON_FROM_USER and
    /// HALFMOON_FROM_SECRET
    #[arg(long, value_name = "HOST:PORT")]
    from: String,
    /// Halfmoon's broker port [default: the context's server, or 127.0.0.1:10911]
    #[arg(long, value_name = "HOST:PORT")]
    to: Option<String>,
    #[command(flatten, next_help_heading = "For --to")]
    reach: Reach,
}

impl Migrate {
    pub async fn run(self) -> Result<()> {
        let (Self::Prepare(ends) | Self::Status { ends, .. } | Self::DeadLetters(ends)) = &self;
        let to = ends.reach.target(Port::Broker, ends.to.as_deref())?;
        let credentials = credentials_in("HALFMOON_FROM_USER", "HALFMOON_FROM_SECRET")?;
        let brokers = Brokers::connect(ends.from.trim(), credentials, to).await?;
        match self {
            Self::Prepare(_) => prepare::run(&brokers).await,
            Self::Status { json, .. } => status::run(&brokers, json).await,
            Self::DeadLetters(_) => dead_letters::run(&brokers).await,
        }
    }
}

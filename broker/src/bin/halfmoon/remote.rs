//! The flags by which commands find a running broker.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use halfmoon_client::admin::{Admin, AdminError, api};
use halfmoon_client::{Client, ConnectOptions};
use halfmoon_protocol::Name;
use halfmoon_protocol::names::{InvalidName, Kind};
use serde::Serialize;

use crate::context::{Port, Reach, Target};
use crate::terminal::{Paint, Plain, remark, say_json};

/// What every administering command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Api {
    /// The broker's HTTP API [default: the context's, or 127.0.0.1:9877]
    #[arg(long, global = true, env = "HALFMOON_API", value_name = "HOST:PORT")]
    api: Option<String>,
    #[command(flatten)]
    reach: Reach,
    /// See or act on this shard alone
    #[arg(long, global = true, value_name = "BROKER-NAME")]
    shard: Option<String>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

impl Api {
    pub fn admin(&self) -> Result<Admin> {
        let Target { address, tls, credentials } =
            self.reach.target(Port::Api, self.api.as_deref())?;
        if credentials.is_some() && tls.is_none() && !is_on_this_machine(&address) {
            remark(
                "Your secret crosses the network unencrypted. To stop that, see --tls-ca.".wary(),
            );
        }
        let admin = match tls {
            Some(tls) => Admin::with_tls(&address, tls)?,
            None => Admin::new(&address)?,
        };
        let admin =
            admin.on_shard(self.shard.as_deref()).tolerating_missing_shards(warn_of_missing);
        Ok(admin.credentials(credentials).acting_as(&login_name()))
    }

    /// Prints `result` as JSON if that was asked for, and otherwise `for_people`.
    pub fn print<T: Serialize>(
        &self,
        result: &T,
        for_people: impl FnOnce(&T) -> Result<()>,
    ) -> Result<()> {
        if self.json { say_json(result) } else { for_people(result) }
    }
}

fn warn_of_missing(shards: &str) {
    static LAST_TOLD: parking_lot::Mutex<String> = parking_lot::Mutex::new(String::new());
    if std::mem::replace(&mut *LAST_TOLD.lock(), shards.into()) != shards {
        remark(format!("This leaves out {}, from which there is no answer.", Plain(shards)).wary());
    }
}

/// Who is at the keyboard, for the audit record of a broker that cannot tell.
pub fn login_name() -> String {
    std::env::var("USER").or_else(|_| std::env::var("USERNAME")).unwrap_or_default()
}

fn is_on_this_machine(address: &str) -> bool {
    let address = address.trim_start_matches("http://").trim_end_matches('/');
    address.starts_with("localhost:")
        || address.parse().is_ok_and(|it: SocketAddr| it.ip().is_loopback())
}

/// What every command takes whose act is audited.
#[derive(clap::Args)]
pub struct Why {
    /// The reason, for the audit record
    #[arg(long, value_name = "TEXT")]
    pub why: Option<String>,
}

impl Why {
    pub fn given_to(&self, admin: &Admin) -> Admin {
        admin.because(self.why.as_deref().unwrap_or_default())
    }
}

/// What every command that deletes takes.
#[derive(clap::Args)]
pub struct Deleting {
    /// Delete even messages that are still owed to someone
    #[arg(long)]
    force: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    pub why: Why,
}

impl Deleting {
    /// Asks `question` only if `delete` would succeed, then deletes.
    pub async fn ask_and_delete(
        &self,
        question: &str,
        delete: impl AsyncFn(api::Deletion) -> Result<(), AdminError>,
    ) -> Result<()> {
        let explain = |error| match error {
            AdminError::Refused(api::Problem { code: api::ProblemCode::StillOwed, message }) => {
                anyhow::anyhow!(message.replace("use force", "pass --force"))
            }
            other => other.into(),
        };
        delete(api::Deletion { force: self.force, dry_run: true }).await.map_err(explain)?;
        crate::terminal::confirm(question, self.yes)?;
        delete(api::Deletion { force: self.force, dry_run: false }).await.map_err(explain)
    }
}

pub fn topic_name(text: &str) -> Result<Name, InvalidName> {
    Kind::Topic.validate(text.trim()).map(|()| text.trim().into())
}

pub fn group_name(text: &str) -> Result<Name, InvalidName> {
    Kind::ConsumerGroup.validate(text.trim()).map(|()| text.trim().into())
}

/// What every command that acts as a RocketMQ client takes.
#[derive(clap::Args)]
pub struct NameServer {
    /// The name server, Halfmoon's or Apache RocketMQ's [default: the context's, or 127.0.0.1:9876]
    #[arg(long, env = "HALFMOON_SERVER", value_name = "HOST:PORT")]
    server: Option<String>,
    #[command(flatten)]
    reach: Reach,
}

impl NameServer {
    /// Where and how to connect, as the flags and the context say.
    pub fn options(&self) -> Result<(String, ConnectOptions)> {
        let Target { address, tls, credentials } =
            self.reach.target(Port::NameServer, self.server.as_deref())?;
        Ok((address, ConnectOptions::new().tls(tls).credentials(credentials)))
    }

    pub async fn connect(&self) -> Result<Client> {
        // The client reports here the trouble that it deals with by itself, such as a lost connection.
        crate::serve::start_logging("warn")?;
        let (address, options) = self.options()?;
        let options = options.name("halfmoon-cli").retry_for(Duration::from_secs(5));
        Ok(options.connect(address).await?)
    }
}

//! Six small applications on the client's database patterns. `docs/patterns.md` explains them.
//!
//! Each plays all of its services in one process, and keeps nothing in memory that matters: kill it
//! at any moment, start it again, and it carries on.

mod flash_sale;
mod guild;
mod merchant;
mod notice;
mod sign_up;
mod stage;
mod steps;
mod transfer;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use crate::stage::{Result, Stage};

/// Runs an application that keeps messages and databases in step.
#[derive(Parser)]
struct Arguments {
    example: Example,
    /// The broker's name server
    #[arg(long, env = "HALFMOON_SERVER", default_value = "127.0.0.1:9876")]
    server: String,
    /// A sqlite:, postgres: or mysql: URL. With {service} in it, each service has its own database
    #[arg(long, default_value = "sqlite:halfmoon-{service}.db?mode=rwc")]
    database: String,
    /// Print each step and wait for Enter, so that you can kill this or the broker right there
    #[arg(long)]
    step: bool,
    /// Go on serving after the report, until Ctrl-C
    #[arg(long)]
    stay: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Example {
    /// More buyers than stock: a producer and an inbox
    FlashSale,
    /// A coupon for each new user: the outbox
    SignUp,
    /// Many payments to one balance: merged updates
    Merchant,
    /// Money between two banks: try, confirm, cancel
    Transfer,
    /// Joining a guild across three services: a saga
    Guild,
    /// Telling a merchant's server of a payment: best-effort notification
    Notice,
}

// One thread, so that a pause at a step holds up the whole application.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let outcome = run(Arguments::parse()).await;
    outcome
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| 0.into())
}

async fn run(arguments: Arguments) -> Result<()> {
    steps::log(arguments.step);
    let mut stage = Stage::new(&arguments.server, arguments.database).await?;
    let report = match arguments.example {
        Example::FlashSale => flash_sale::run(&mut stage).await,
        Example::SignUp => sign_up::run(&mut stage).await,
        Example::Merchant => merchant::run(&mut stage).await,
        Example::Transfer => transfer::run(&mut stage).await,
        Example::Guild => guild::run(&mut stage).await,
        Example::Notice => notice::run(&mut stage).await,
    };
    println!("Done: {}.", report?);
    if arguments.stay {
        tokio::signal::ctrl_c().await?;
    }
    stage.close().await
}

//! The `halfmoon` command: which commands there are, and how the process ends.
//!
//! Each command lives in the module of its name. Results go to standard output and everything else
//! to standard error, so that a pipe carries nothing but results.

mod audit;
mod bench;
mod cluster;
mod config;
mod consume;
mod context;
mod demo;
mod dlq;
mod download;
mod group;
mod health;
mod job;
mod migrate;
mod msg;
mod pages;
mod remote;
mod repair;
mod secure;
mod send;
mod serve;
mod storage;
mod terminal;
mod times;
mod topic;
mod txn;
mod user;

use std::io::Write;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use rustix::fs::Mode;
use tokio::runtime::Builder;

use crate::terminal::{ClosedPipe, Paint, Plain};

/// The writer, and the reads that wait for the disk. Each thread keeps megabytes of its own heap.
const DISK_THREADS: usize = 8;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A transactional message broker that unmodified RocketMQ clients connect to
#[derive(Parser)]
#[command(name = "halfmoon", version, max_term_width = 100, after_help = examples(&[
    ("halfmoon demo", "see what it does, with no set-up"),
    ("halfmoon serve", "run a broker"),
    ("halfmoon send greetings hello", "then, in another terminal, send a message"),
    ("halfmoon consume greetings --since 1h", "and read it"),
]))]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    Serve(serve::Serve),
    /// Play the life of a transactional message on a throwaway broker
    #[command(after_help = examples(&[
        ("halfmoon demo", "a commit, a rollback, a lost verdict, retries, a dead letter, a replay"),
    ]))]
    Demo,
    Send(send::Send),
    Consume(consume::Consume),
    Status(health::Status),
    Doctor(health::Doctor),
    Topic(topic::Topic),
    Group(group::Group),
    Msg(msg::Msg),
    Txn(txn::Txn),
    Dlq(dlq::Dlq),
    Job(job::Job),
    Audit(audit::Audit),
    User(user::User),
    #[command(subcommand)]
    Context(context::Command),
    Backup(storage::Backup),
    Verify(storage::Verify),
    Restore(storage::Restore),
    Repair(storage::Repair),
    Cluster(cluster::Cluster),
    Bench(bench::Bench),
    #[command(subcommand)]
    Migrate(migrate::Migrate),
    #[command(subcommand)]
    Config(config::Command),
    /// Print a script that completes these commands in your shell
    #[command(after_help = examples(&[
        ("source <(halfmoon completions bash)", "in ~/.bashrc"),
        ("source <(halfmoon completions zsh)", "in ~/.zshrc"),
        ("halfmoon completions fish | source", "in ~/.config/fish/config.fish"),
    ]))]
    Completions {
        /// The shell to write the script for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Serve(serve) => serve.run().await,
            Self::Demo => demo::run().await,
            Self::Send(send) => send.run().await,
            Self::Consume(consume) => consume.run().await,
            Self::Status(status) => status.run().await,
            Self::Doctor(doctor) => doctor.run().await,
            Self::Topic(topic) => topic.run().await,
            Self::Group(group) => group.run().await,
            Self::Msg(msg) => msg.run().await,
            Self::Txn(txn) => txn.run().await,
            Self::Dlq(dlq) => dlq.run().await,
            Self::Job(job) => job.run().await,
            Self::Audit(audit) => audit.run().await,
            Self::User(user) => user.run().await,
            Self::Context(command) => command.run(),
            Self::Backup(backup) => backup.run().await,
            Self::Verify(verify) => verify.run(),
            Self::Restore(restore) => restore.run(),
            Self::Repair(repair) => repair.run(),
            Self::Cluster(cluster) => cluster.run().await,
            Self::Bench(bench) => bench.run().await,
            Self::Migrate(migrate) => migrate.run().await,
            Self::Config(command) => command.run(),
            Self::Completions { shell } => completions(shell),
        }
    }
}

fn main() -> ExitCode {
    let command = Cli::parse().command;
    // Whatever it writes may hold messages or secrets, even in a directory that others can read.
    rustix::process::umask(Mode::RWXG | Mode::RWXO);
    let runtime =
        Builder::new_multi_thread().max_blocking_threads(DISK_THREADS).enable_all().build();
    let outcome = runtime.map_err(Into::into).and_then(|runtime| {
        let outcome = runtime.block_on(command.run());
        // Dropping it would wait for a read of standard input, which may never end.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading, `head` for instance, has all that it wanted.
        Err(error) if error.is::<ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) if error.is::<storage::Losses>() => ExitCode::from(3),
        Err(error) => {
            report(&error);
            ExitCode::FAILURE
        }
    }
}

/// Prints an error, whose lines each read "cause; remedy", with the remedy on a line of its own.
fn report(error: &anyhow::Error) {
    let mut stderr = anstream::stderr();
    for line in error.to_string().lines() {
        let (cause, remedy) = line.rsplit_once("; ").unwrap_or((line, ""));
        let _ = writeln!(stderr, "{} {}", "error:".bad(), Plain(cause));
        if !remedy.is_empty() {
            let _ = writeln!(stderr, "{} {}", " help:".accent(), Plain(remedy));
        }
    }
}

fn completions(shell: clap_complete::Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "halfmoon", &mut script);
    terminal::write_bytes(&script)
}

/// The end of a `--help` page: commands, each with what it does.
fn examples(examples: &[(&str, &str)]) -> String {
    let heading = anstyle::Style::new().bold().underline();
    let entries = examples
        .iter()
        .map(|(command, purpose)| format!("\n  {}\n  {command}", format!("# {purpose}").faint()));
    format!("{heading}Examples:{heading:#}{}", entries.collect::<String>())
}

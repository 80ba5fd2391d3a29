//! `halfmoon status` and `halfmoon doctor`.

use std::time::Duration;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use halfmoon_protocol::api::{self, Severity};

use crate::remote::Api;
use crate::terminal::{Paint, Plain, count, say, say_facts};
use crate::{examples, times};

/// Show the broker at a glance
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon status", "traffic, lag, transactions, dead letters and the disk"),
    ("halfmoon status --json | jq .lag", "one figure, for a script"),
]))]
pub struct Status {
    #[command(flatten)]
    api: Api,
}

/// Name what is wrong, and the remedy. Exits with 1 if anything needs attention
#[derive(clap::Args)]
#[command(after_help = examples(&[
    ("halfmoon doctor", "stuck transactions, lag, dead letters, mismatched members, the disk"),
    ("halfmoon doctor --json | jq -r '.[].summary'", "a line for each finding"),
]))]
pub struct Doctor {
    #[command(flatten)]
    api: Api,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        self.api.print(&self.api.admin()?.status().await?, say_status)
    }
}

impl Doctor {
    pub async fn run(self) -> Result<()> {
        let findings = self.api.admin()?.doctor().await?;
        self.api.print(&findings, |findings| say_findings(findings))?;
        let pressing = findings.iter().filter(|it| it.severity != Severity::Notice).count();
        ensure!(pressing == 0, "the doctor found {}", count(pressing as u64, "problem"));
        Ok(())
    }
}

fn say_status(status: &api::Status) -> Result<()> {
    let api::Status { broker, cluster, version, conflicts, disk, .. } = status;
    let (sent, delivered) = (status.sent_per_second, status.delivered_per_second);
    let (open, parked) = (status.open_transactions, status.parked_transactions);
    let (data, free) = (ByteSize(disk.data_bytes), ByteSize(disk.free_bytes));
    let refusing = if disk.refuses_sends { ": sends are refused" } else { "" };
    let (label, broker) = match &status.shards[..] {
        [] => ("Broker", broker.to_string()),
        shards => ("Shards", shards.join(", ")),
    };
    say_facts(&[
        (label, &format!("{broker} of {cluster}, Halfmoon {version}")),
        ("Started", &times::ago(status.started_at)),
        ("Topics", &status.topics),
        ("Groups", &status.groups),
        ("Clients", &status.clients),
        ("Last minute", &format!("{sent:.1} sent and {delivered:.1} delivered a second")),
        ("Lag", &count(status.lag, "message")),
        ("Transactions", &format!("{open} open, {parked} parked, {conflicts} in conflict")),
        ("Dead letters", &status.dead_letters),
        (
            "Disk",
            &format!("{data} of data, {free} free, {:.0}% full{refusing}", disk.fullness() * 100.0),
        ),
        ("Retention", &retention(&status.retention)),
        ("Sync", &disk.sync_ms.map_or("idle".into(), |mean| format!("{mean:.1} ms"))),
    ])
}

fn retention(status: &api::RetentionStatus) -> String {
    let time = times::duration(Duration::from_millis(status.retention_ms));
    let limit = status.limit_bytes.map(|bytes| format!(" or {}", ByteSize(bytes)));
    let lost = count(status.lost_by_groups + status.lost_unread, "message");
    format!("{time}{}, {lost} expired unconsumed", limit.unwrap_or_default())
}

fn say_findings(findings: &[api::Finding]) -> Result<()> {
    if findings.is_empty() {
        return say("Nothing needs attention.".good());
    }
    findings.iter().try_for_each(|finding| {
        let label = match finding.severity {
            Severity::Critical => "critical".bad(),
            Severity::Warning => " warning".wary(),
            Severity::Notice => "  notice".accent(),
        };
        let (summary, remedy) = (Plain(&finding.summary).strong(), Plain(&finding.remedy));
        say(format!("{label}  {summary}\n          {remedy}\n"))
    })
}

//! How the shards are doing, all together.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::Method;
use axum::response::IntoResponse;
use halfmoon_protocol::Name;
use halfmoon_protocol::api::{self, Finding, FindingKind, Severity};
use halfmoon_store::tables::{SharedItem, SharedName};

use super::Answer;
use super::inquiry::{Ask, Inquiry, Parts};
use super::merge::sum;

/// What is not a figure is this shard's own.
pub async fn status(all: &mut Inquiry) -> Answer {
    let mut parts: Parts<api::Status> = all.gather(all.asked.clone()).await?;
    let shards = parts.iter().map(|(shard, _)| shard.clone()).collect();
    parts.sort_by_key(|(shard, _)| shard != all.shards.own_name());
    Ok(Json(api::Status { shards, ..sum(parts, add_status) }).into_response())
}

/// Every shard has the same topics, groups and clients.
fn add_status(whole: &mut api::Status, part: api::Status) {
    whole.topics = whole.topics.max(part.topics);
    whole.groups = whole.groups.max(part.groups);
    whole.clients = whole.clients.max(part.clients);
    whole.sent_per_second += part.sent_per_second;
    whole.delivered_per_second += part.delivered_per_second;
    whole.lag += part.lag;
    whole.open_transactions += part.open_transactions;
    whole.parked_transactions += part.parked_transactions;
    whole.conflicts += part.conflicts;
    whole.dead_letters += part.dead_letters;
    let api::Status { disk, retention, .. } = whole;
    disk.data_bytes += part.disk.data_bytes;
    disk.used_bytes += part.disk.used_bytes;
    disk.free_bytes += part.disk.free_bytes;
    disk.reserve_bytes += part.disk.reserve_bytes;
    disk.refuses_sends |= part.disk.refuses_sends;
    disk.sync_ms = disk.sync_ms.into_iter().chain(part.disk.sync_ms).reduce(f64::max);
    retention.kept_records += part.retention.kept_records;
    retention.kept_bytes += part.retention.kept_bytes;
    retention.lost_by_groups += part.retention.lost_by_groups;
    retention.lost_unread += part.retention.lost_unread;
    retention.last_loss_at = retention.last_loss_at.max(part.retention.last_loss_at);
}

/// The longest history, with what the others had last counted at each of its moments.
pub fn history(mut parts: Parts<Vec<api::Sample>>) -> Vec<api::Sample> {
    parts.sort_by_key(|(_, samples)| std::cmp::Reverse(samples.len()));
    sum(parts, |whole, part| {
        for sample in whole {
            let before = part.partition_point(|it| it.at <= sample.at);
            let Some(other) = part.get(before.saturating_sub(1)) else { continue };
            sample.sent += other.sent;
            sample.delivered += other.delivered;
            sample.committed += other.committed;
            sample.rolled_back += other.rolled_back;
            sample.lag += other.lag;
        }
    })
}

pub async fn doctor(all: &mut Inquiry) -> Answer {
    all.is_partial = true;
    let parts: Parts<Vec<Finding>> = all.gather(all.asked.clone()).await?;
    let mut findings = Vec::new();
    for (shard, own) in parts {
        let listing = match shard == *all.shards.own_name() {
            true => all.shards.own_listing(),
            false => all.shards.peer(&shard).map(|peer| peer.listing).ok(),
        };
        let kept = listing.iter().flat_map(|listing| listing.kept()).map(kept);
        let on_shard = |it: Finding| Finding { summary: format!("{shard}: {}", it.summary), ..it };
        findings.extend(own.into_iter().chain(kept).map(on_shard));
    }
    findings.extend(all.missing.iter().map(|(shard, why)| {
        Finding {
            severity: Severity::Critical,
            kind: FindingKind::ShardAway,
            group: None,
            summary: format!("The shard {shard} is away: {why}"),
            remedy:
                "Start most of its nodes, or see why they cannot be reached. Its messages wait \
                 until then."
                    .into(),
        }
    }));
    findings.sort_by_key(|finding| (finding.severity, finding.kind));
    Ok(Json(findings).into_response())
}

fn kept(item: &SharedItem) -> Finding {
    let consume = |kind: &str, name: &Name| {
        let remedy = match item.agreed.definition {
            None => format!(" To drop them, run `halfmoon {kind} delete {name} --force`."),
            Some(_) => String::new(),
        };
        (
            format!("The {kind} {name} is kept as it was, since messages here are still owed"),
            format!("It follows the other shards once those have been dealt with.{remedy}"),
        )
    };
    let (summary, remedy) = match &item.name {
        SharedName::Topic(name) => consume("topic", name),
        SharedName::Group(name) => consume("group", name),
        SharedName::User(name) => (
            format!("The user {name} is kept as it was, since it is the last administrator here"),
            "Add another with `halfmoon user add NAME --admin`.".into(),
        ),
    };
    Finding {
        severity: Severity::Warning,
        kind: FindingKind::ShardDiffers,
        group: None,
        summary,
        remedy,
    }
}

pub async fn shards(all: &mut Inquiry) -> Answer {
    all.is_partial = true;
    let found = all.gather(Ask::new(Method::GET, "/api/cluster")).await?;
    let mut found: BTreeMap<Name, api::Cluster> = found.into_iter().collect();
    let describe = |name: &Name| api::Shard {
        name: name.clone(),
        trouble: all.missing.get(name).cloned(),
        cluster: found.remove(name),
    };
    Ok(Json(all.meant().map(describe).collect::<Vec<_>>()).into_response())
}

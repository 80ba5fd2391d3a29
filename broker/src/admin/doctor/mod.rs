//! Names what is wrong, and the remedy. The findings are a pure function of a [`Survey`].

mod retention;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytesize::ByteSize;
use halfmoon_protocol::api::FindingKind as Kind;
use halfmoon_protocol::api::Severity::{Critical, Notice, Warning};
use halfmoon_protocol::api::{Finding, Severity};
use halfmoon_protocol::filter::Filter;
use halfmoon_protocol::remoting::bodies::Sharing;
use halfmoon_protocol::{Name, Timestamp, names};

use super::survey::{EXAMINED, GroupSurvey, Survey, Unsettled};
use super::{Admin, Result};
use crate::clients::Subscription;
use crate::wording::count;

/// Consumers report their offsets every few seconds, so a shorter wait proves nothing.
const BEHIND_AFTER: Duration = Duration::from_secs(60);
const OLD_AFTER: Duration = Duration::from_secs(3600);
/// Clients send a heartbeat every 30 s. A connection that is quieter has probably been replaced.
const HEARD_WITHIN: Duration = Duration::from_secs(40);
const SLOW_SYNC_MS: f64 = 100.0;

impl Admin {
    /// Every finding, the most severe first.
    pub async fn doctor(&self) -> Result<Vec<Finding>> {
        Ok(diagnose(&self.survey().await?))
    }
}

pub(super) fn diagnose(survey: &Survey) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (group, unsettled) in &survey.unsettled {
        findings.extend(transactions(group, unsettled).map(about(group)));
    }
    for group in &survey.groups {
        let found = [
            mixed_subscriptions(group),
            duplicate_client_ids(group, survey.now),
            growing_lag(group, survey.now),
            dead_letters(group),
        ];
        findings.extend(found.into_iter().flatten().map(about(&group.name)));
    }
    let checks = [conflicts, oldest_backlog, filling_disk, slow_disk];
    findings.extend(checks.iter().filter_map(|check| check(survey)));
    findings.extend(retention::findings(survey));
    findings.extend(nodes_away(survey));
    findings.sort_by_key(|finding| (finding.severity, finding.kind));
    findings
}

fn finding(severity: Severity, kind: Kind, summary: String, remedy: &str) -> Finding {
    Finding { severity, kind, group: None, summary, remedy: remedy.into() }
}

fn about(group: &Name) -> impl Fn(Finding) -> Finding {
    |finding| Finding { group: Some(group.clone()), ..finding }
}

fn transactions(group: &Name, of: &Unsettled) -> impl Iterator<Item = Finding> {
    let parked = "Look each one up in your database, then commit it or roll it back. \
                  `halfmoon txn list --state parked` lists them.";
    let offline = "Start a producer of that group, which will be asked for the verdicts.";
    let silent = "See whether the producer's check blocks or throws. Once its checks run out, a \
                  transaction is parked.";
    let unknown = "Make the producer's check look the outcome up in your database. Once its \
                   checks run out, a transaction is parked.";
    let stuck = |count, why, remedy| (count, Warning, Kind::StuckTransactions, why, remedy);
    let cases = [
        (of.parked, Critical, Kind::ParkedTransactions, "parked: the checks ran out", parked),
        stuck(of.without_producer, "stuck: no producer is online", offline),
        stuck(of.unanswered, "stuck: checks get no answer", silent),
        stuck(of.answered_unknown, "stuck: checks are answered \"unknown\"", unknown),
    ];
    let is_sample = of.open > EXAMINED;
    cases.into_iter().filter(|case| case.0 > 0).map(move |(number, severity, kind, why, remedy)| {
        let (subject, verb) =
            (count(number, "transaction"), if number == 1 { "is" } else { "are" });
        let bound = if is_sample && kind == Kind::StuckTransactions { "At least " } else { "" };
        finding(severity, kind, format!("{bound}{subject} of {group} {verb} {why}"), remedy)
    })
}

fn nodes_away(survey: &Survey) -> impl Iterator<Item = Finding> {
    let remedy = "Start it, with an empty data directory if its disk is lost, or see why it cannot \
                  be reached. If it is gone for good, run `halfmoon cluster remove`.";
    survey.cluster.iter().flat_map(move |cluster| {
        let severity = if cluster.spare_nodes == 0 { Critical } else { Warning };
        cluster.nodes.iter().filter_map(move |node| {
            let (address, trouble) = (&node.address, node.trouble.as_ref()?);
            if node.is_disk_full {
                let summary = format!("The disk of the node {address} is nearly full");
                let remedy = "Sends are refused while a node that votes has no room. Grow its \
                              volume, shorten the retention, or stop it to go on without it.";
                return Some(finding(Critical, Kind::FillingDisk, summary, remedy));
            }
            let summary = format!("The node {address} is away: {trouble}");
            Some(finding(severity, Kind::NodeAway, summary, remedy))
        })
    })
}

fn conflicts(survey: &Survey) -> Option<Finding> {
    let summary = format!("{} got contradicting verdicts", count(survey.conflicts, "transaction"));
    let remedy = "Compare each with your database, which may disagree with what consumers saw. \
                  `halfmoon txn list --state conflict` lists them.";
    (survey.conflicts > 0)
        .then(|| finding(Critical, Kind::ConflictingTransactions, summary, remedy))
}

fn mixed_subscriptions(group: &GroupSurvey) -> Option<Finding> {
    let members = group.members.iter().filter_map(|profile| {
        let membership = profile.consumes.get(&group.name)?;
        let shares_queues = membership.sharing == Sharing::Clustering;
        shares_queues.then_some((profile.client.as_ref()?, &membership.subscriptions))
    });
    let members: Vec<_> = members.collect();
    let mut topics: BTreeSet<_> = members.iter().flat_map(|(_, topics)| topics.keys()).collect();
    topics.remove(&names::retry_topic(&group.name));
    let (first, others) = members.split_first()?;
    let (topic, other) = topics.into_iter().find_map(|topic| {
        let differs =
            |it: &&(_, &BTreeMap<_, _>)| filter(it.1.get(topic)) != filter(first.1.get(topic));
        Some((topic, others.iter().find(differs)?))
    })?;
    let [one, other] = [first, other].map(|(client, topics)| match topics.get(topic) {
        Some(subscription) => format!("{client} takes \"{:.80}\"", subscription.as_sent.expression),
        None => format!("{client} does not read it"),
    });
    let summary = format!("The members of {} disagree about {topic}: {one}, {other}", group.name);
    let remedy = "Give every member the same topics and filters, or use a group for each. Members \
                  divide the queues, so one gets messages that only another wants.";
    Some(finding(Critical, Kind::MixedSubscriptions, summary, remedy))
}

fn filter(subscription: Option<&Subscription>) -> Option<Option<&Filter>> {
    subscription.map(|subscription| subscription.filter.as_deref().ok())
}

fn duplicate_client_ids(group: &GroupSurvey, now: Timestamp) -> Option<Finding> {
    let live = group.members.iter().filter(|it| now.since(it.heartbeat_at) < HEARD_WITHIN);
    let mut seen = BTreeSet::new();
    let id = live.filter_map(|it| it.client.as_ref()).find(|&id| !seen.insert(id))?;
    let summary = format!("Several connections of {} have the client id {id}", group.name);
    let remedy = "Give each process its own instance name. Members with one id take the same \
                  queues, and other queues go unread.";
    Some(finding(Critical, Kind::DuplicateClientId, summary, remedy))
}

fn growing_lag(group: &GroupSurvey, now: Timestamp) -> Option<Finding> {
    let (name, lag) = (&group.name, group.lag());
    let growth = lag.checked_sub(group.lag_a_minute_ago?).filter(|&growth| growth > 0)?;
    let wait = Some(now.since(group.oldest_waiting()?.0)).filter(|&wait| wait >= BEHIND_AFTER)?;
    let (lag, wait) = (count(lag, "message"), roughly(wait));
    let summary =
        format!("{name} is {lag} and {wait} behind, and its lag grew by {growth} in a minute");
    let remedy = match group.members.is_empty() {
        true => "No member is online. Start one, or delete the group if it is retired.".into(),
        false => format!(
            "Add members, up to one for each queue, or speed up the handler. \
             `halfmoon group show {name}` tells whether one queue is stuck."
        ),
    };
    Some(finding(Warning, Kind::GrowingLag, summary, &remedy))
}

fn dead_letters(group: &GroupSurvey) -> Option<Finding> {
    let name = &group.name;
    (group.dead_letters > 0).then(|| {
        let summary = format!("{name} has {}", count(group.dead_letters, "dead letter"));
        let remedy = format!(
            "Fix what made them fail, then replay or discard them. `halfmoon dlq list {name}` \
             lists them."
        );
        finding(Warning, Kind::DeadLetters, summary, &remedy)
    })
}

fn oldest_backlog(survey: &Survey) -> Option<Finding> {
    let waits = survey.groups.iter().filter_map(|it| Some((it.oldest_waiting()?, &it.name)));
    let ((since, topic), name) = waits.min()?;
    let wait = roughly(Some(survey.now.since(since)).filter(|&wait| wait >= OLD_AFTER)?);
    let summary = format!("{name} has the oldest unconsumed message, in {topic} for {wait}");
    let remedy = format!(
        "Run its consumers, or if it is retired, `halfmoon group delete {name} --force`. \
         Retention spares what it has not consumed until it has been offline for {}.",
        roughly(Duration::from_millis(survey.retention.status.hold_ms))
    );
    Some(about(name)(finding(Notice, Kind::OldestBacklog, summary, &remedy)))
}

fn filling_disk(survey: &Survey) -> Option<Finding> {
    let percent = survey.disk.fullness() * 100.0;
    let (severity, effect) = match percent {
        // In a cluster it may be another node's disk, which has a finding of its own.
        _ if survey.disk.refuses_sends && survey.cluster.is_none() => {
            (Critical, ", so sends are refused")
        }
        95.0.. => (Critical, ""),
        85.0.. => (Warning, ""),
        _ => return None,
    };
    let [free, reserve] = [survey.disk.free_bytes, survey.disk.reserve_bytes].map(ByteSize);
    let summary = format!("The disk is {percent:.0}% full, with {free} left{effect}");
    let remedy = &format!(
        "Grow the volume, shorten the retention, or let groups that lag catch up. Sends are refused \
         from {reserve} down, and resume by themselves."
    );
    Some(finding(severity, Kind::FillingDisk, summary, remedy))
}

fn slow_disk(survey: &Survey) -> Option<Finding> {
    let (severity, summary) = match survey.disk.sync_ms {
        _ if survey.is_overloaded => (Critical, "The disk is so far behind that sends fail".into()),
        Some(mean @ SLOW_SYNC_MS..) => (Warning, format!("A sync to disk takes {mean:.0} ms")),
        _ => return None,
    };
    let remedy = "Every send waits for a sync. See what else is using the disk or the processors, \
                  or move the data directory to a faster disk.";
    Some(finding(severity, Kind::SlowDisk, summary, remedy))
}

fn roughly(wait: Duration) -> String {
    match wait.as_secs() / 60 {
        minutes @ ..120 => count(minutes, "minute"),
        minutes @ ..2880 => count(minutes / 60, "hour"),
        minutes => count(minutes / 1440, "day"),
    }
}

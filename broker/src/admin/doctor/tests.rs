use std::sync::Arc;

use halfmoon_protocol::remoting::bodies;
use halfmoon_protocol::{QueueId, QueueOffset, api};

use super::*;
use crate::clients::{Membership, Profile};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const MINUTE: Duration = Duration::from_secs(60);

fn member(client: &str, subscriptions: &[(&str, &str)]) -> Profile {
    let subscriptions = subscriptions.iter().map(|&(topic, tags)| {
        let as_sent = bodies::Subscription { expression: tags.into(), ..Default::default() };
        (topic.into(), Subscription { as_sent, filter: Filter::parse(None, tags).map(Arc::new) })
    });
    let (style, start) = (bodies::ConsumeStyle::Push, bodies::StartFrom::default());
    let subscriptions = subscriptions.collect();
    let membership =
        Membership { style, start, sharing: Sharing::Clustering, leases: false, subscriptions };
    let consumes = [("g".into(), membership)].into();
    Profile { client: Some(client.into()), heartbeat_at: NOW, consumes, ..Default::default() }
}

fn with_members<const N: usize>(members: [Profile; N]) -> GroupSurvey {
    GroupSurvey { name: "g".into(), members: members.map(Arc::new).into(), ..Default::default() }
}

fn behind(name: &str, before: u64, lag: u64, minutes: u32) -> GroupSurvey {
    let progress = vec![api::Progress {
        topic: "orders".into(),
        queue: QueueId(0),
        offset: QueueOffset(0),
        end: QueueOffset(lag),
        lag,
        waiting_since: Some(NOW - MINUTE * minutes),
        shard: None,
    }];
    GroupSurvey {
        name: name.into(),
        progress,
        lag_a_minute_ago: Some(before),
        ..Default::default()
    }
}

fn summaries<const N: usize>(groups: [GroupSurvey; N]) -> Vec<String> {
    let survey = Survey { now: NOW, groups: groups.into(), ..Default::default() };
    diagnose(&survey).into_iter().map(|finding| finding.summary).collect()
}

#[test]
fn members_disagree_by_what_they_take_and_not_by_how_they_spell_it() {
    let beside = |other| summaries([with_members([member("a", &[("t", "x||y")]), other])]);
    assert!(beside(member("b", &[("t", "y || x"), ("%RETRY%g", "*")])).is_empty());
    assert_eq!(
        beside(member("b", &[("t", "x")])),
        [r#"The members of g disagree about t: a takes "x||y", b takes "x""#]
    );
    assert_eq!(
        beside(member("b", &[("t", "x||y"), ("u", "*")])),
        [r#"The members of g disagree about u: a does not read it, b takes "*""#]
    );
}

#[test]
fn a_client_id_is_a_duplicate_only_while_both_connections_are_heard_from() {
    let twins = with_members([member("a", &[]), member("b", &[]), member("a", &[])]);
    assert_eq!(summaries([twins]), ["Several connections of g have the client id a"]);
    let replaced = Profile { heartbeat_at: NOW - MINUTE, ..member("a", &[]) };
    assert!(summaries([with_members([replaced, member("a", &[])])]).is_empty());
}

#[test]
fn lag_is_reported_when_it_is_both_old_and_growing() {
    assert_eq!(
        summaries([behind("burst", 0, 900, 0), behind("gaining", 9, 8, 5), behind("g", 3, 10, 5)]),
        ["g is 10 messages and 5 minutes behind, and its lag grew by 7 in a minute"]
    );
}

#[test]
fn only_the_group_with_the_oldest_backlog_is_named() {
    assert_eq!(
        summaries([behind("old", 1, 1, 90), behind("older", 1, 1, 3 * 1440)]),
        ["older has the oldest unconsumed message, in orders for 3 days"]
    );
}

#[test]
fn a_disk_is_reported_as_it_fills_or_slows() {
    let found = |used_bytes, sync_ms, is_overloaded| {
        let free_bytes = 100 - used_bytes;
        let disk = api::Disk { used_bytes, free_bytes, sync_ms, ..Default::default() };
        let findings = diagnose(&Survey { disk, is_overloaded, ..Default::default() });
        findings.iter().map(|it| (it.severity, it.kind)).collect::<Vec<_>>()
    };
    assert_eq!(found(84, Some(99.0), false), []);
    assert_eq!(found(86, None, false), [(Warning, Kind::FillingDisk)]);
    assert_eq!(
        found(96, Some(100.0), false),
        [(Critical, Kind::FillingDisk), (Warning, Kind::SlowDisk)]
    );
    assert_eq!(found(0, None, true), [(Critical, Kind::SlowDisk)]);
}

#[test]
fn each_cause_of_a_stuck_transaction_has_a_remedy_of_its_own() {
    let (parked, without_producer, unanswered, answered_unknown) = (1, 2, 3, 4);
    let of =
        Unsettled { parked, without_producer, unanswered, answered_unknown, ..Default::default() };
    let unsettled = [("shop".into(), of)].into();
    let findings = diagnose(&Survey { unsettled, conflicts: 5, ..Default::default() });
    assert_eq!(
        findings.iter().map(|it| &it.summary).collect::<Vec<_>>(),
        [
            "5 transactions got contradicting verdicts",
            "1 transaction of shop is parked: the checks ran out",
            "2 transactions of shop are stuck: no producer is online",
            "3 transactions of shop are stuck: checks get no answer",
            "4 transactions of shop are stuck: checks are answered \"unknown\"",
        ]
    );
    assert_eq!(findings.iter().map(|it| &it.remedy).collect::<BTreeSet<_>>().len(), 5);
}

#[test]
fn a_loss_to_retention_is_announced_before_it_happens_and_shown_for_a_day_after() {
    let (day, mut survey) = (1440 * MINUTE, Survey { now: NOW, ..Default::default() });
    let retention = &mut survey.retention;
    retention.status.hold_ms = (30 * day).as_millis() as u64;
    retention.status.last_loss_at = Some(NOW - 5 * MINUTE);
    (retention.status.limit_bytes, retention.stored_bytes) = (Some(1 << 30), 2 << 30);
    retention.absent = vec![("a".into(), 22 * day), ("b".into(), 23 * day), ("c".into(), 31 * day)];
    retention.unread = vec![("new".into(), NOW + 8 * day), ("old".into(), NOW + 3 * day)];
    assert_eq!(
        diagnose(&survey).iter().map(|it| &it.summary).collect::<Vec<_>>(),
        [
            "c has been offline for 31 days; what it is owed now expires",
            "Messages expired before they were consumed, 5 minutes ago",
            "b has been offline for 23 days; what it is owed starts to expire in 7 days",
            "No group has read old, whose oldest message expires in 3 days",
            "The store takes 2.0 GiB, over its limit of 1.0 GiB",
        ]
    );
    survey.now = NOW + day;
    assert!(diagnose(&survey).iter().all(|it| it.kind != Kind::ExpiredUnconsumed));
}

//! The findings about retention: what it is about to take, has taken, or cannot take.

use std::time::Duration;

use bytesize::ByteSize;
use halfmoon_protocol::api::Finding;
use halfmoon_protocol::api::FindingKind as Kind;
use halfmoon_protocol::api::Severity::{Critical, Warning};

use super::{about, finding, roughly};
use crate::admin::survey::Survey;

const LOSS_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);
/// The warning comes when one part in this many of the hold is left.
const NOTICE_SHARE: u32 = 4;
/// The limit is kept a segment at a time, and the newest cannot be dropped.
const SIZE_SLACK: u64 = 192 << 20;

pub fn findings(survey: &Survey) -> impl Iterator<Item = Finding> {
    let once = [recent_loss(survey), over_size_limit(survey)].into_iter().flatten();
    once.chain(lapsing_groups(survey)).chain(unread_topics(survey))
}

fn hold(survey: &Survey) -> Duration {
    Duration::from_millis(survey.retention.status.hold_ms)
}

fn recent_loss(survey: &Survey) -> Option<Finding> {
    let ago = survey.now.since(survey.retention.status.last_loss_at?);
    let summary = format!("Messages expired before they were consumed, {} ago", roughly(ago));
    let remedy = "`halfmoon audit` says how many, of which topic, and who was owed them. Delete \
                  groups and topics that are retired, or raise `--hold`.";
    (ago < LOSS_SHOWN_FOR).then(|| finding(Warning, Kind::ExpiredUnconsumed, summary, remedy))
}

fn lapsing_groups(survey: &Survey) -> impl Iterator<Item = Finding> {
    let hold = hold(survey);
    survey.retention.absent.iter().filter_map(move |(name, away)| {
        let (severity, fate) = match hold.saturating_sub(*away) {
            Duration::ZERO => (Critical, "now expires".into()),
            left if left <= hold / NOTICE_SHARE => {
                (Warning, format!("starts to expire in {}", roughly(left)))
            }
            _ => return None,
        };
        let away = roughly(*away);
        let summary = format!("{name} has been offline for {away}; what it is owed {fate}");
        let remedy = format!(
            "Start a member, which renews its hold, or if it is retired, \
             `halfmoon group delete {name} --force`."
        );
        Some(about(name)(finding(severity, Kind::LapsingHold, summary, &remedy)))
    })
}

fn unread_topics(survey: &Survey) -> impl Iterator<Item = Finding> {
    survey.retention.unread.iter().filter_map(|(name, expiry)| {
        let left =
            Some(expiry.since(survey.now)).filter(|&it| it <= hold(survey) / NOTICE_SHARE)?;
        let summary =
            format!("No group has read {name}, whose oldest message expires in {}", roughly(left));
        let remedy = format!(
            "Start its consumers, or keep it longer with `halfmoon topic set {name} --retention`."
        );
        Some(finding(Warning, Kind::LapsingHold, summary, &remedy))
    })
}

fn over_size_limit(survey: &Survey) -> Option<Finding> {
    let (stored, limit) = (survey.retention.stored_bytes, survey.retention.status.limit_bytes?);
    let summary =
        format!("The store takes {}, over its limit of {}", ByteSize(stored), ByteSize(limit));
    let remedy = "The limit never takes what is still owed. `halfmoon group list` shows who lags; \
                  topics that nobody reads, dead letters and parked transactions count too.";
    let is_over = stored > limit.saturating_add(SIZE_SLACK);
    is_over.then(|| finding(Warning, Kind::OverSizeLimit, summary, remedy))
}

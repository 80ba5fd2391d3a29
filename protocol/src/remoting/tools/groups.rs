//! A consumer group's settings, and what RocketMQ's two retry policies mean as a ladder.

use serde::{Deserialize, Serialize};

use crate::Name;

/// What tools send as `retryMaxTimes` when nobody has chosen a limit.
const UNSET_MAX_RETRIES: u32 = 16;
/// A customized policy is laid out like the delay levels, whose first two no retry uses.
const UNUSED_STEPS: usize = 2;
/// The customized policy that nobody has changed.
const UNSET_STEPS_SECONDS: [u64; 18] =
    [1, 5, 10, 30, 60, 120, 180, 240, 300, 360, 420, 480, 540, 600, 1200, 1800, 3600, 7200];
/// An exponential policy stops growing after this many steps.
const EXPONENTIAL_STEPS: u32 = 32;

/// The part of a group's settings that has a meaning here. Tools fill in defaults for the rest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupSettings {
    pub group_name: Name,
    pub consume_enable: bool,
    pub consume_message_orderly: bool,
    retry_max_times: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    group_retry_policy: Option<RetryPolicy>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RetryPolicy {
    r#type: PolicyKind,
    customized_retry_policy: Option<Customized>,
    #[serde(skip_serializing)]
    exponential_retry_policy: Option<Exponential>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum PolicyKind {
    #[default]
    Customized,
    Exponential,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Customized {
    next: Vec<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Exponential {
    initial: u64,
    max: u64,
    multiplier: u64,
}

impl Default for Exponential {
    fn default() -> Self {
        Self { initial: 5000, max: 2 * 3600 * 1000, multiplier: 2 }
    }
}

impl Default for GroupSettings {
    fn default() -> Self {
        Self::new(Name::default(), true, None, &[])
    }
}

impl GroupSettings {
    /// `retry_delays_ms` is empty for a group without a ladder of its own.
    pub fn new(
        group_name: Name,
        consume_enable: bool,
        max_retries: Option<u32>,
        retry_delays_ms: &[u64],
    ) -> Self {
        let group_retry_policy = retry_delays_ms.first().map(|&first| {
            let next = [&[first; UNUSED_STEPS], retry_delays_ms].concat();
            RetryPolicy { customized_retry_policy: Some(Customized { next }), ..Default::default() }
        });
        let retry_max_times = max_retries.unwrap_or(UNSET_MAX_RETRIES);
        let consume_message_orderly = false;
        Self {
            group_name,
            consume_enable,
            consume_message_orderly,
            retry_max_times,
            group_retry_policy,
        }
    }

    /// The limit on redeliveries, if someone has chosen one.
    pub fn max_retries(&self) -> Option<u32> {
        Some(self.retry_max_times).filter(|&limit| limit != UNSET_MAX_RETRIES)
    }

    /// The wait before each redelivery, of which the last repeats, if someone has chosen them.
    pub fn retry_delays_ms(&self) -> Option<Vec<u64>> {
        let policy = self.group_retry_policy.as_ref()?;
        match policy.r#type {
            PolicyKind::Customized => {
                let next = &policy.customized_retry_policy.as_ref()?.next;
                let first = UNUSED_STEPS.min(next.len().saturating_sub(1));
                let is_unset = *next == UNSET_STEPS_SECONDS.map(|seconds| seconds * 1000);
                (!is_unset).then(|| next[first..].to_vec())
            }
            PolicyKind::Exponential => {
                let Exponential { initial, max, multiplier } = policy.exponential_retry_policy?;
                let delay = |step| initial.saturating_mul(multiplier.saturating_pow(step)).min(max);
                let mut delays: Vec<_> = (0..=EXPONENTIAL_STEPS).map(delay).collect();
                delays.dedup();
                Some(delays)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_policy(policy: &str) -> GroupSettings {
        let json = format!(r#"{{"groupName":"g","retryMaxTimes":16,"groupRetryPolicy":{policy}}}"#);
        serde_json::from_str(&json).unwrap()
    }

    fn customized(next: &[u64]) -> Option<Vec<u64>> {
        with_policy(&format!(r#"{{"customizedRetryPolicy":{{"next":{next:?}}}}}"#))
            .retry_delays_ms()
    }

    #[test]
    fn what_tools_send_unasked_sets_nothing() {
        let unasked = with_policy(r#"{"type":"CUSTOMIZED"}"#);
        assert_eq!((unasked.max_retries(), unasked.retry_delays_ms()), (None, None));
        assert_eq!(customized(&UNSET_STEPS_SECONDS.map(|seconds| seconds * 1000)), None);
    }

    #[test]
    fn a_customized_policy_starts_at_its_third_step_or_else_its_last() {
        assert_eq!(customized(&[1, 2, 3, 4]), Some(vec![3, 4]));
        assert_eq!(customized(&[1, 2]), Some(vec![2]));
        assert_eq!(customized(&[]), Some(vec![]));
    }

    #[test]
    fn an_exponential_policy_grows_to_its_limit() {
        let policy = r#"{"type":"EXPONENTIAL",
            "exponentialRetryPolicy":{"initial":100,"max":1000,"multiplier":3}}"#;
        assert_eq!(with_policy(policy).retry_delays_ms(), Some(vec![100, 300, 900, 1000]));
    }

    #[test]
    fn settings_that_a_tool_reads_and_writes_back_stay_the_same() {
        let shown = serde_json::to_string(&GroupSettings::new("g".into(), true, Some(3), &[7, 9]));
        let back: GroupSettings = serde_json::from_str(&shown.unwrap()).unwrap();
        assert_eq!((back.max_retries(), back.retry_delays_ms()), (Some(3), Some(vec![7, 9])));
    }
}

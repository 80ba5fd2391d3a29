//! Durations and instants, as people type and read them.

use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, ensure};
use halfmoon_protocol::{Timestamp, limits};
use jiff::fmt::friendly::{Spacing, SpanPrinter};
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo};

/// Parses `500ms`, `30s`, `1h30m`, `2 days` and the like.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let span = text.trim().to_lowercase().parse::<Span>();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    signed.and_then(Duration::try_from).map_err(|_| {
        anyhow!("{text:?} is not a duration; write a number and ms, s, m, h or d, as in 30s")
    })
}

/// Parses a duration that a broker can wait for.
pub fn parse_wait(text: &str) -> Result<Duration> {
    let wait = parse_duration(text)?;
    let range = Duration::from_millis(1)..=Duration::from_secs(365 * 24 * 60 * 60);
    ensure!(range.contains(&wait), "{text:?} is out of range; use a duration from 1ms to 365d");
    Ok(wait)
}

/// Parses a time for which messages can be kept.
pub fn parse_retention(text: &str) -> Result<Duration> {
    let time = parse_duration(text)?;
    ensure!(
        limits::RETENTION.contains(&time),
        "{text:?} is out of range; use a duration from 1s to 3650d"
    );
    Ok(time)
}

/// Parses waits that are separated by spaces or commas.
pub fn parse_ladder(text: &str) -> Result<Vec<Duration>> {
    let steps = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|step| !step.is_empty());
    let ladder = steps.map(parse_wait).collect::<Result<Vec<_>>>()?;
    ensure!(!ladder.is_empty(), "the list is empty; give at least one delay, as in \"1s 5s 10s\"");
    Ok(ladder)
}

/// Parses `start`, `now`, how long ago, or a date with an optional time and offset.
pub fn parse_instant(text: &str) -> Result<Timestamp> {
    let text = text.trim().to_lowercase();
    match text.as_str() {
        "start" => return Ok(Timestamp(0)),
        "now" => return Ok(now()),
        _ => {}
    }
    if let Ok(ago) = parse_duration(text.trim_end_matches("ago")) {
        return Ok(now() - ago);
    }
    let local = || text.parse::<jiff::civil::DateTime>()?.to_zoned(TimeZone::system());
    let instant = text.parse::<jiff::Timestamp>().or_else(|_| local().map(Into::into));
    instant.map(|instant| SystemTime::from(instant).into()).map_err(|_| {
        anyhow!(
            "{text:?} is not a time; write start, now, how long ago as in 2h, or a date as in \
             2025-01-31, \"2025-01-31 14:30\" or 2025-01-31T14:30:00Z"
        )
    })
}

pub fn now() -> Timestamp {
    SystemTime::now().into()
}

/// Spells a duration so that [`parse_duration`] reads it back.
pub fn duration(duration: Duration) -> String {
    SpanPrinter::new().spacing(Spacing::None).unsigned_duration_to_string(&duration)
}

/// Spells waits so that [`parse_ladder`] reads them back.
pub fn ladder(ladder: &[Duration]) -> String {
    ladder.iter().copied().map(duration).collect::<Vec<_>>().join(" ")
}

/// Spells an instant in the local time zone, to the second.
pub fn instant(at: Timestamp) -> String {
    local(at, "%Y-%m-%d %H:%M:%S")
}

/// The same, to the millisecond.
pub fn precise_instant(at: Timestamp) -> String {
    local(at, "%Y-%m-%d %H:%M:%S%.3f")
}

fn local(at: Timestamp, format: &str) -> String {
    let at = jiff::Timestamp::try_from(SystemTime::from(at)).unwrap_or(jiff::Timestamp::MAX);
    at.to_zoned(TimeZone::system()).strftime(format).to_string()
}

/// Says roughly how long ago an instant was.
pub fn ago(at: Timestamp) -> String {
    match now().since(at).as_secs() {
        seconds @ ..120 => format!("{seconds}s ago"),
        seconds @ ..7_200 => format!("{}m ago", seconds / 60),
        seconds @ ..172_800 => format!("{}h ago", seconds / 3_600),
        seconds => format!("{}d ago", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_however_they_are_spelled() {
        let spellings = [("250ms", 250), (" 6S ", 6_000), ("1h30m", 5_400_000), ("1.5s", 1_500)];
        for (text, millis) in spellings.into_iter().chain([("2 days", 172_800_000)]) {
            let parsed = parse_duration(text).unwrap();
            assert_eq!(parsed, Duration::from_millis(millis), "{text}");
            assert_eq!(parse_duration(&duration(parsed)).unwrap(), parsed);
        }
    }

    #[test]
    fn a_wait_needs_a_unit_and_a_sensible_size() {
        for text in ["", "6", "-1s", "0s", "366d", "1 month", "99999999999999999999s"] {
            assert!(parse_wait(text).is_err(), "{text}");
        }
    }

    #[test]
    fn instants_are_absolute_or_count_back_from_now() {
        assert_eq!(parse_instant("1970-01-01T01:00:01+01:00").unwrap(), Timestamp(1_000));
        assert_eq!(parse_instant("1970-01-01T00:00:02Z").unwrap(), Timestamp(2_000));
        assert_eq!(instant(parse_instant("2025-01-31 14:30").unwrap()), "2025-01-31 14:30:00");
        assert_eq!(instant(parse_instant("2025-01-31").unwrap()), "2025-01-31 00:00:00");
        for text in ["2h", "2h ago"] {
            let at = parse_instant(text).unwrap();
            assert_eq!(now().since(at).as_secs() / 600, 12);
        }
        assert!(parse_instant("01/02/2025").is_err());
    }
}

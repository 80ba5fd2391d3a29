//! Words that refusals, findings and commands share.

/// "1 queue" or "2 queues".
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

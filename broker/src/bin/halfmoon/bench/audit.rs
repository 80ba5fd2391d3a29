//! Which group has received which message, and everything that arrived when it should not have.

use fixedbitset::FixedBitSet;
use serde::Serialize;

use super::stamp::Stamp;

/// Each is a number of deliveries, so a message that two groups lack is missing twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Faults {
    pub missing: u64,
    pub duplicated: u64,
    /// Delivered although rolled back or filtered out.
    pub unwanted: u64,
    pub damaged: u64,
    pub reordered: u64,
}

impl Faults {
    /// What went wrong, if anything did.
    pub fn describe(&self) -> Option<String> {
        let kinds = [
            (self.missing, "missing"),
            (self.duplicated, "duplicated"),
            (self.unwanted, "delivered although rolled back or filtered out"),
            (self.damaged, "damaged"),
            (self.reordered, "out of order"),
        ];
        let found = kinds.iter().filter(|(count, _)| *count > 0);
        let found: Vec<_> = found.map(|(count, kind)| format!("{count} {kind}")).collect();
        (!found.is_empty()).then(|| found.join(", "))
    }
}

pub struct Audit {
    groups: usize,
    /// A bit for each message and group.
    received: FixedBitSet,
    /// Where order matters, the latest sequence for each lane and group.
    latest: Option<foldhash::HashMap<(u32, usize), u64>>,
    /// The deliveries that have yet to arrive.
    owed: u64,
    pub faults: Faults,
}

impl Audit {
    pub fn new(groups: usize, is_ordered: bool) -> Self {
        let (received, owed, faults) = Default::default();
        Self { groups, received, latest: is_ordered.then(Default::default), owed, faults }
    }

    /// Notes a wanted message, before it is sent.
    pub fn expect(&mut self) {
        self.owed += self.groups as u64;
    }

    /// Says whether this delivery was the last that the message was owed.
    pub fn receive(&mut self, group: usize, stamp: Stamp, is_wanted: bool) -> bool {
        if !is_wanted {
            self.faults.unwanted += 1;
            return false;
        }
        let first = stamp.sequence as usize * self.groups;
        self.received.grow((first + self.groups).next_power_of_two());
        if self.received.put(first + group) {
            self.faults.duplicated += 1;
            return false;
        }
        self.owed -= 1;
        if let Some(latest) = &mut self.latest {
            let before = latest.insert((stamp.lane, group), stamp.sequence);
            self.faults.reordered += u64::from(before > Some(stamp.sequence));
        }
        self.received.contains_all_in_range(first..first + self.groups)
    }

    pub fn owed(&self) -> u64 {
        self.owed
    }

    /// The faults, if nothing more arrives.
    pub fn close(&self) -> Faults {
        Faults { missing: self.faults.missing + self.owed, ..self.faults }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Two groups are owed messages 0 and 1, in order. Message 2 was rolled back.
    fn faults_after(deliveries: &[(usize, u64)]) -> Option<String> {
        let mut audit = Audit::new(2, true);
        audit.expect();
        audit.expect();
        for &(group, sequence) in deliveries {
            let stamp = Stamp { run: 0, lane: 0, sequence, due: Duration::ZERO };
            audit.receive(group, stamp, sequence != 2);
        }
        audit.close().describe()
    }

    #[test]
    fn each_kind_of_fault_fails_the_audit() {
        assert_eq!(faults_after(&[(0, 0), (1, 0), (1, 1), (0, 1)]), None);
        assert_eq!(faults_after(&[(0, 0), (1, 0), (1, 1)]).unwrap(), "1 missing");
        assert_eq!(
            faults_after(&[(0, 0), (1, 0), (1, 1), (1, 1)]).unwrap(),
            "1 missing, 1 duplicated"
        );
        assert_eq!(
            faults_after(&[(0, 0), (1, 0), (1, 1), (0, 1), (0, 2)]).unwrap(),
            "1 delivered although rolled back or filtered out"
        );
        assert_eq!(faults_after(&[(0, 0), (1, 1), (1, 0), (0, 1)]).unwrap(), "1 out of order");
    }

    #[test]
    fn a_message_counts_once_when_the_last_group_has_it() {
        let mut audit = Audit::new(3, false);
        audit.expect();
        let stamp = Stamp { run: 0, lane: 0, sequence: 1000, due: Duration::ZERO };
        let counts = [2, 0, 0, 1, 1].map(|group| audit.receive(group, stamp, true));
        assert_eq!(counts, [false, false, false, true, false]);
    }
}

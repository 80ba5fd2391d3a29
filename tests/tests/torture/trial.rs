//! The steps that every trial is made of, and the count of what it proved.

use std::ops::Range;

use crate::audit::{audit, give_verdicts};
use crate::ledger::Ledger;
use crate::load::{Load, Troubles};
use crate::process::Broker;

/// How many sends are acknowledged before a fault strikes.
const SENDS: Range<usize> = 20..1200;
/// Every audit reads the whole store, so a long trial moves on to a new one.
const FAULTS_ON_ONE_STORE: usize = 20;

/// The rounds of a trial of `faults`, store by store.
pub fn stores(faults: usize) -> impl Iterator<Item = Range<usize>> {
    let starts = (0..faults).step_by(FAULTS_ON_ONE_STORE);
    starts.map(move |start| start..faults.min(start + FAULTS_ON_ONE_STORE))
}

#[derive(Default)]
pub struct Trial {
    pub ledger: Ledger,
    /// What earlier stores had promised.
    earlier: [usize; 4],
}

impl Trial {
    pub fn on_a_new_store(&mut self) {
        self.earlier = self.promises();
        self.ledger = Ledger::default();
    }

    /// Starts a load, which has the ledger until it is [stopped](Self::stop).
    pub fn start(&mut self, broker: &Broker) -> Load {
        Load::start(broker.address, std::mem::take(&mut self.ledger))
    }

    /// Starts a load, and returns at some moment when it is in full swing.
    pub async fn load(&mut self, broker: &Broker) -> Load {
        let load = self.start(broker);
        load.sends(fastrand::usize(SENDS)).await;
        load
    }

    pub async fn stop(&mut self, load: Load) -> Troubles {
        let (ledger, troubles) = load.stop().await;
        self.ledger = ledger;
        troubles
    }

    /// Makes sure that `broker` has kept every promise.
    pub async fn audit(&mut self, broker: &Broker) {
        let losses = audit(broker, &mut self.ledger).await.expect("the broker can be read");
        assert_none("wrong", &self.ledger.wrongs);
        assert_none("lost", &losses);
        give_verdicts(broker, &mut self.ledger).await.expect("the broker takes verdicts");
    }

    fn promises(&self) -> [usize; 4] {
        let promises = self.ledger.promises();
        std::array::from_fn(|kind| self.earlier[kind] + promises[kind])
    }

    /// Prints the counts.
    pub fn report(&self, faults: &str) {
        let counts @ [sends, verdicts, reports, consumed] = self.promises();
        assert!(!counts.contains(&0), "the load left something out: {counts:?}");
        println!(
            "\n{faults}: none lost of {sends} sends, {verdicts} verdicts, {reports} failure \
             reports and {consumed} consumed offsets"
        );
    }
}

#[track_caller]
pub fn assert_none(what: &str, found: &[impl std::fmt::Debug]) {
    assert!(
        found.is_empty(),
        "{} {what}, such as {:#?}",
        found.len(),
        &found[..found.len().min(8)]
    );
}

//! What the property tests share.

use proptest::test_runner::{Config, RngSeed};

/// Tries the same `cases` on every run, so a failure needs no file to come back.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

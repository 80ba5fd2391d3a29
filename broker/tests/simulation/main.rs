//! A seeded simulation of the real rules and store.
//!
//! A seed decides every step of a run: what clients and operators do, how the clock moves, where
//! batches end, and when the broker crashes. A plain [model] predicts each reply, and after each batch
//! the [audit] compares the store with it.
//!
//! `SEEDS=n` says how many seeds to run. `SEED=n` runs that one alone, and prints its steps.

mod audit;
mod machine;
mod model;
mod steps;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;

use machine::Template;
use model::{Counts, EXERCISED};
use steps::Run;

const DEFAULT_SEEDS: u64 = 200;
/// This many seeds reach every case that the model counts.
const THOROUGH_SEEDS: u64 = 200;

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

#[test]
fn the_broker_does_what_the_model_says() {
    let template = Template::new();
    if let Some(seed) = setting("SEED") {
        Run::new(seed, &template, true).finish();
        return;
    }
    let seeds = setting("SEEDS").unwrap_or(DEFAULT_SEEDS);
    let (next, first_failed) = (AtomicU64::new(0), AtomicU64::new(seeds));
    let total = Mutex::new(Counts::new());
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
        for seed in taken.take_while(|&seed| seed < first_failed.load(Relaxed)) {
            match catch_unwind(AssertUnwindSafe(|| Run::new(seed, &template, false).finish())) {
                Ok(counts) => {
                    let mut total = total.lock().unwrap();
                    counts
                        .into_iter()
                        .for_each(|(what, count)| *total.entry(what).or_default() += count);
                }
                Err(_) => _ = first_failed.fetch_min(seed, Relaxed),
            }
        }
    };
    thread::scope(|scope| {
        (0..thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work));
    });
    let seed = first_failed.into_inner();
    assert!(seed == seeds, "seed {seed} failed; replay it with `make simulate SEED={seed}`");

    let total = total.into_inner().unwrap();
    println!("{seeds:>10} seeds agreed with the model");
    for what in EXERCISED {
        let count = total.get(what).copied().unwrap_or_default();
        println!("{count:>10} {what}");
        assert!(count > 0 || seeds < THOROUGH_SEEDS, "no seed had any {what}");
    }
}

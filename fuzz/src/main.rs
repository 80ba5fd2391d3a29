//! The fuzzer. `FUZZ_TARGET` names what it feeds; without that, it lists the targets.
//!
//! No input may panic, hang or exhaust memory, and whatever is read must survive being written and
//! read again. The parsers of the store and the broker are compiled in from their source files,
//! because those crates would bring RocksDB with them, and keep their parsers private.

#![no_main]

extern crate self as halfmoon;
extern crate self as halfmoon_store;

mod config;
mod disk;
#[allow(dead_code, unused_imports)]
#[path = "../../store/src/format/mod.rs"]
mod format;
#[path = "../../broker/src/rules/leases/receipt.rs"]
mod receipt;
#[allow(dead_code)]
#[path = "../../broker/src/settings.rs"]
mod settings;
#[allow(dead_code)]
#[path = "../../broker/src/bin/halfmoon/times.rs"]
mod times;
mod wire;

/// The broker has the last word on an imported user. Here every one passes.
mod rules {
    pub use self::validate_user as validate_grant;

    pub fn validate_user<T>(_: &T) -> Result<(), std::convert::Infallible> {
        Ok(())
    }
}

use std::sync::LazyLock;

use self::disk::{Error, Result};
use self::format::keys::{Queue, TopicId};
use self::settings::*;

type Target = fn(&[u8]);

const TARGETS: &[(&str, Target)] = &[
    ("frames", wire::frames),
    ("headers", wire::headers),
    ("bodies", wire::bodies),
    ("properties", wire::properties),
    ("batches", wire::batches),
    ("records", wire::records),
    ("sql", wire::sql),
    ("tags", wire::tags),
    ("ids", wire::ids),
    ("credentials", wire::credentials),
    ("times", config::times),
    ("broker_conf", config::broker_conf),
    ("toml", config::toml),
    ("plain_acl", config::plain_acl),
    ("chunks", disk::chunks),
    ("journal", disk::journal),
    ("history", disk::history),
    ("rows", disk::rows),
];

static CHOSEN: LazyLock<Target> = LazyLock::new(|| {
    let Ok(name) = std::env::var("FUZZ_TARGET") else {
        TARGETS.iter().for_each(|(name, _)| println!("{name}"));
        std::process::exit(0);
    };
    TARGETS.iter().find(|(known, _)| *known == name).expect("FUZZ_TARGET names no target").1
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&CHOSEN), |input: &[u8]| CHOSEN(input));

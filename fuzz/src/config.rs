//! What people type and save.

#[allow(dead_code)]
#[path = "../../broker/src/bin/halfmoon/config/broker_conf.rs"]
mod broker_conf;
#[allow(dead_code)]
#[path = "../../broker/src/bin/halfmoon/config/catalog.rs"]
mod catalog;
#[path = "../../broker/src/bin/halfmoon/config/given.rs"]
mod given;
#[allow(dead_code)]
#[path = "../../broker/src/bin/halfmoon/user/plain_acl.rs"]
mod plain_acl;
#[path = "../../broker/src/bin/halfmoon/config/toml_file.rs"]
mod toml_file;

use std::cell::RefCell;

pub use self::catalog::switch;
use self::given::{Given, nearest, refuse};
use crate::{Settings, times};

pub fn times(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    _ = times::parse_duration(text).map(times::duration);
    _ = times::parse_instant(text).map(times::precise_instant);
    if let Ok(ladder) = times::parse_ladder(text) {
        assert_eq!(times::parse_ladder(&times::ladder(&ladder)).unwrap(), ladder);
    }
}

pub fn broker_conf(input: &[u8]) {
    if let Ok((given, _)) = broker_conf::parse(&String::from_utf8_lossy(input), "broker.conf") {
        apply(given);
    }
}

pub fn toml(input: &[u8]) {
    if let Ok(given) = toml_file::parse(&String::from_utf8_lossy(input), "halfmoon.toml") {
        apply(given);
    }
}

thread_local! {
    static FILE: RefCell<String> = RefCell::default();
}

/// Stands in for reading the file to import.
pub fn read(_: &std::path::Path) -> anyhow::Result<String> {
    Ok(FILE.take())
}

pub fn plain_acl(input: &[u8]) {
    FILE.set(String::from_utf8_lossy(input).into());
    _ = plain_acl::read(&["plain_acl.yml".into()], &[]);
}

/// What `config show` prints for a setting must be accepted in its turn.
fn apply(given: Vec<Given>) {
    let mut settings = Settings::default();
    for Given { setting, text, .. } in given {
        if (setting.set)(&mut settings, text.trim()).is_ok() {
            let shown = setting.text(&settings);
            assert!(shown.is_empty() || (setting.set)(&mut settings, &shown).is_ok(), "{shown:?}");
        }
    }
}

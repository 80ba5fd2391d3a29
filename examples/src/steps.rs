//! What the examples log: warnings always, and with `--step` each step, followed by a pause.

use std::io::{self, Write};

use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt;
use tracing_subscriber::prelude::*;

pub fn log(pauses_at_steps: bool) {
    let warnings = fmt::layer().without_time().with_ansi(false).with_writer(io::stderr);
    let steps = pauses_at_steps.then(|| {
        let targets = ["halfmoon_client::sql", module_path!().trim_end_matches("::steps")];
        let targets = Targets::new().with_targets(targets.map(|target| (target, Level::DEBUG)));
        let plain = fmt::layer().without_time().with_ansi(false).with_level(false);
        plain.with_target(false).with_writer(|| Pausing).with_filter(targets)
    });
    tracing_subscriber::registry().with(warnings.with_filter(LevelFilter::WARN)).with(steps).init();
}

struct Pausing;

impl Write for Pausing {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        io::stdout().write_all(line)?;
        io::stdin().read_line(&mut String::new())?;
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

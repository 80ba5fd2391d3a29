//! `halfmoon config show`: what `serve` would run with, and why.

use anyhow::Result;
use serde_json::{Map, json};

use super::broker_conf::Outcome;
use super::catalog::CATALOG;
use super::{Config, Sources};
use crate::examples;
use crate::terminal::Column::Text;
use crate::terminal::{Column, Paint, Plain, Table, remark, say_json};

/// Check settings without starting a broker
#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the settings that `serve` would use, and what becomes of each key in a broker.conf
    #[command(after_help = examples(&[
        ("halfmoon config show", "the defaults, with what the environment changes"),
        ("halfmoon config show -c conf/broker.conf", "what Halfmoon makes of a RocketMQ file"),
    ]))]
    Show {
        #[command(flatten)]
        sources: Sources,
        /// Print JSON, for scripts
        #[arg(long)]
        json: bool,
    },
}

impl Command {
    pub fn run(self) -> Result<()> {
        let Self::Show { sources, json } = self;
        let config = sources.load()?;
        if json { print_json(&config) } else { print_tables(&config) }
    }
}

fn origin<'a>(config: &'a Config, name: &str) -> &'a str {
    config.origins.get(name).map_or("default", String::as_str)
}

fn print_json(config: &Config) -> Result<()> {
    let (mut settings, mut origins) = (Map::new(), Map::new());
    for setting in CATALOG {
        settings.insert(setting.name.into(), (setting.get)(&config.settings));
        origins.insert(setting.name.into(), origin(config, setting.name).into());
    }
    let warnings = config.warnings();
    say_json(
        &json!({"settings": settings, "origins": origins, "keys": config.keys, "warnings": warnings}),
    )
}

fn print_tables(config: &Config) -> Result<()> {
    let mut table = Table::new(&[Text("SETTING"), Text("FROM"), Text("VALUE")]);
    for setting in CATALOG {
        table.row(&[&setting.name, &origin(config, setting.name), &setting.text(&config.settings)]);
    }
    table.print()?;
    let mut table =
        Table::new(&[Column::Number("LINE"), Text("KEY"), Text("OUTCOME"), Text("NOTE")]);
    for key in &config.keys {
        let outcome = if key.outcome == Outcome::Applied { "applied" } else { "ignored" };
        table.row(&[&key.line, &format!("{:.60}", key.key), &outcome, &key.note]);
    }
    table.print_below()?;
    for warning in config.warnings() {
        remark(format!("\n{} {}", "warning:".wary(), Plain(&warning)));
    }
    Ok(())
}

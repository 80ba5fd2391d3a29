//! How a broker's settings are gathered: defaults, then a file, then the environment, then flags.

mod broker_conf;
mod catalog;
mod given;
mod show;
mod toml_file;

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail, ensure};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, ValueHint};
use halfmoon::Settings;
use tracing::{info, warn};

use self::broker_conf::{Key, Outcome};
pub use self::catalog::node_address;
pub use self::catalog::switch;
use self::catalog::{CATALOG, SWITCH};
use self::given::{Given, nearest, refuse};
pub use self::show::Command;
use crate::terminal::{Plain, count};

const FILE_BYTES: u64 = 1 << 20;

/// Where settings come from, as the command line names them.
#[derive(clap::Args)]
pub struct Sources {
    /// A file of settings: Halfmoon's own if its name ends in .toml, else a RocketMQ broker.conf
    #[arg(short, long, env = "HALFMOON_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    flags: Flags,
}

/// The settings in effect, and how they came about.
#[derive(Default)]
pub struct Config {
    pub settings: Settings,
    /// Where each setting was last given, by its name.
    origins: HashMap<&'static str, String>,
    /// What became of each key, if the file is a broker.conf.
    keys: Vec<Key>,
    file: Option<PathBuf>,
}

impl Sources {
    /// Reads and checks every source. The error has a line for each fault.
    pub fn load(self) -> Result<Config> {
        let mut config = Config::default();
        let mut given = Vec::new();
        if let Some(path) = &self.config {
            let (text, name) = (read(path)?, path.display().to_string());
            if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml")) {
                given = toml_file::parse(&text, &name)?;
            } else {
                (given, config.keys) = broker_conf::parse(&text, &name)?;
            }
        }
        config.file = self.config;
        let mut faults = Vec::new();
        let mut given: Vec<_> = given.into_iter().chain(self.flags.0).collect();
        // Only the value that wins is checked, so a flag can stand in for a bad line.
        given.reverse();
        for Given { setting, text, origin } in given {
            if config.origins.contains_key(setting.name) {
                continue;
            }
            if let Err(fault) = (setting.set)(&mut config.settings, text.trim()) {
                faults.push(format!("{origin}: {fault}"));
            }
            config.origins.insert(setting.name, origin);
        }
        faults.reverse();
        refuse(&faults)?;
        config.check_ports()?;
        Ok(config)
    }
}

/// A small text file, as any editor may have saved it.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| anyhow!("cannot read {}: {error}; check the path", path.display()))?;
    ensure!(
        bytes.len() as u64 <= FILE_BYTES,
        "{} is over 1 MiB, too large to be settings; check the path",
        path.display()
    );
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

impl Config {
    fn check_ports(&self) -> Result<()> {
        let Settings { namesrv_port, broker_port, grpc_port, http_port, .. } = self.settings;
        let ports = [
            ("namesrv-port", namesrv_port),
            ("broker-port", broker_port),
            ("the VIP port (broker-port minus 2)", broker_port.saturating_sub(2)),
            ("grpc-port", grpc_port),
            ("http-port", http_port),
        ];
        for (index, &(name, port)) in ports.iter().enumerate() {
            if let Some((other, _)) = ports[..index].iter().find(|it| port != 0 && it.1 == port) {
                bail!("{other} and {name} are both {port}; give each a port of its own");
            }
        }
        Ok(())
    }

    /// What is allowed but unlikely to be meant.
    fn warnings(&self) -> Vec<String> {
        let Settings { listen, advertised_host, data_dir, .. } = &self.settings;
        let mut warnings = Vec::new();
        if let Some(host) = advertised_host
            && listen.is_loopback()
            && host != "localhost"
            && !host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
        {
            warnings.push(format!(
                "routes send clients to {host}, but the broker listens only on {listen}; add \
                 `--listen 0.0.0.0` to serve the network, or \
                 `--advertise {listen}` to serve this machine alone"
            ));
        }
        if data_dir.join("commitlog").is_dir() {
            warnings.push(format!(
                "{} holds an Apache RocketMQ store, whose messages Halfmoon does not read; pass \
                 --data-dir to keep the two apart",
                data_dir.display()
            ));
        }
        warnings
    }

    /// Logs the warnings and, in a few lines however long the file, what became of its keys.
    pub fn log(&self) {
        if let Some(file) = self.file.as_ref().filter(|_| !self.keys.is_empty()) {
            let file = file.to_string_lossy();
            let file = Plain(&file);
            let (applied, ignored): (Vec<_>, Vec<_>) =
                self.keys.iter().partition(|key| key.outcome == Outcome::Applied);
            if !applied.is_empty() {
                info!("{file}: applied {}", listed(&applied, applied.len()));
            }
            if !ignored.is_empty() {
                let ignored = listed(&ignored, 6);
                info!("{file}: ignored {ignored}; `halfmoon config show -c {file}` explains each");
            }
            for key in self.keys.iter().filter(|key| key.surprising).take(10) {
                warn!("{file}:{}: {} is ignored: {}", key.line, Plain(&key.key), key.note);
            }
        }
        for warning in self.warnings() {
            warn!("{}", Plain(&warning));
        }
    }
}

fn listed(keys: &[&Key], most: usize) -> String {
    let names: Vec<_> = keys.iter().take(most).map(|key| format!("{:.60}", key.key)).collect();
    let more = if keys.len() > most { ", ..." } else { "" };
    format!("{} ({}{more})", count(keys.len() as u64, "key"), Plain(&names.join(", ")))
}

/// The settings given as flags or in the environment.
struct Flags(Vec<Given>);

impl clap::Args for Flags {
    fn augment_args(command: clap::Command) -> clap::Command {
        command.args(CATALOG.iter().map(|setting| {
            let help = match setting.text(&Settings::default()) {
                default if default.is_empty() => setting.help.into(),
                default => format!("{} [default: {default}]", setting.help),
            };
            let flag = Arg::new(setting.name).long(setting.name).value_name(setting.value_name);
            let flag = flag.env(setting.variable()).hide_env(true).help(help);
            let flag =
                flag.help_heading("Settings (also in the environment, as in HALFMOON_DATA_DIR)");
            match setting.value_name {
                SWITCH => flag.num_args(0..=1).default_missing_value("true"),
                "DIR" => flag.value_hint(ValueHint::DirPath),
                "FILE" => flag.value_hint(ValueHint::FilePath),
                _ => flag,
            }
        }))
    }

    fn augment_args_for_update(command: clap::Command) -> clap::Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Flags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = CATALOG.iter().filter_map(|setting| {
            let text = matches.get_one::<String>(setting.name)?.clone();
            let origin = match matches.value_source(setting.name)? {
                // As `VARIABLE=` in a Compose file or a unit means.
                ValueSource::EnvVariable if text.is_empty() => return None,
                ValueSource::EnvVariable => setting.variable(),
                _ => format!("--{}", setting.name),
            };
            Some(Given { setting, text, origin })
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| self.0.extend(flags.0))
    }
}

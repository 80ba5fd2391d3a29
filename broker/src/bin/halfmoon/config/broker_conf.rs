//! An Apache RocketMQ `broker.conf`: which keys are applied, which are ignored, and which stop the
//! start because ignoring them would leave the broker less safe than its operator believes.
//!
//! Such files hold passwords, so the value of a key that is not applied is never shown.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use java_properties::{LineContent, PropertiesIter};
use serde::Serialize;

use super::catalog::{Setting, switch};
use super::{Given, nearest, refuse};

/// Each key that is applied, with its setting.
const APPLIED: &[(&str, &str)] = &[
    ("aclEnable", "require-users"),
    ("authenticationEnabled", "require-users"),
    ("authorizationEnabled", "require-users"),
    ("autoCreateTopicEnable", "auto-create-topics"),
    ("brokerClusterName", "cluster-name"),
    ("brokerIP1", "advertise"),
    ("brokerName", "broker-name"),
    ("fileReservedTime", "retention"),
    ("listenPort", "broker-port"),
    ("messageDelayLevel", "delay-levels"),
    ("namesrvAddr", "name-servers"),
    ("storePathRootDir", "data-dir"),
    ("tls.server.certPath", "tls-cert"),
    ("tls.server.keyPath", "tls-key"),
    ("tls.server.mode", "tls"),
    ("tls.server.trustCertPath", "tls-client-ca"),
    ("transactionCheckInterval", "check-interval"),
    ("transactionCheckMax", "max-checks"),
    ("transactionTimeOut", "first-check"),
];

const NO_TLS_OUT: &str = "asks for TLS to name servers, but Halfmoon registers in plain text";
const NO_TLS_FILE: &str = "names a file that Halfmoon does not read, so copy its lines here";
const CLIENT_AUTH: &str = "tls.server.need.client.auth";
const NO_REPLICAS: &str =
    "asks for Apache's replication, but Halfmoon has its own, in docs/cluster.md";
const NO_PERMISSIONS: &str = "asks to refuse reads or writes, but Halfmoon would allow both";

/// Keys about security and replication: the values that ask for nothing, and what others ask for.
const GUARDED: &[(&str, &[&str], &str)] = &[
    ("brokerPermission", &["6", "7"], NO_PERMISSIONS),
    ("tls.config.file", &[], NO_TLS_FILE),
    ("tls.enable", &["false"], NO_TLS_OUT),
    ("useTLS", &["false"], NO_TLS_OUT),
    ("allAckInSyncStateSet", &["false"], NO_REPLICAS),
    ("brokerId", &["0"], NO_REPLICAS),
    ("brokerRole", &["ASYNC_MASTER"], NO_REPLICAS),
    ("duplicationEnable", &["false"], NO_REPLICAS),
    ("enableControllerMode", &["false"], NO_REPLICAS),
    ("enableDLegerCommitLog", &["false"], NO_REPLICAS),
    ("enableSlaveActingMaster", &["false"], NO_REPLICAS),
    ("haMasterAddress", &[], NO_REPLICAS),
    ("inSyncReplicas", &["1"], NO_REPLICAS),
    ("minInSyncReplicas", &["1"], NO_REPLICAS),
    ("totalReplicas", &["1"], NO_REPLICAS),
];

/// Ignored keys whose effect users would notice: the one value that matches what Halfmoon does, if
/// others deserve a warning, and what it does.
const EXPLAINED: &[(&str, Option<&str>, &str)] = &[
    ("autoCreateSubscriptionGroup", Some("true"), "a consumer always creates its group"),
    ("bindAddress", None, "--listen chooses the address"),
    ("deleteWhen", None, "messages expire all through the day"),
    ("diskMaxUsedSpaceRatio", None, "--retention-size limits the store"),
    ("enablePropertyFilter", None, "SQL filters are always on"),
    ("flushDiskType", None, "every write is synced before it is acknowledged"),
    ("maxMessageSize", Some("4194304"), "a body may always be up to 4 MiB"),
    ("rejectTransactionMessage", Some("false"), "transactions are always accepted"),
    ("storePathCommitLog", None, "everything is stored in the data directory"),
    ("tls.server.authClient", None, "a client's certificate is always verified"),
    ("tls.server.keyPassword", Some(""), "the key must not be encrypted"),
    ("tls.server.mode", None, "a client may always use TLS"),
    ("tls.server.need.client.auth", Some("none"), "certificates are required or not asked for"),
    ("tls.server.trustCertPath", None, "tls.server.need.client.auth is not require"),
    ("tls.test.mode.enable", None, "a certificate is made only if none is named"),
    ("traceTopicEnable", None, "clients' traces are always accepted"),
];

/// What became of one line.
#[derive(Serialize)]
pub struct Key {
    pub key: String,
    pub line: usize,
    pub outcome: Outcome,
    /// The setting that it became, or why it is ignored.
    pub note: String,
    /// Whether ignoring it changes something that the file's author seems to have wanted.
    #[serde(skip)]
    pub surprising: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Applied,
    Ignored,
}

/// The setting that a RocketMQ key stands for.
pub fn setting_for(key: &str) -> Option<&'static Setting> {
    let (_, name) = APPLIED.iter().find(|(known, _)| known.eq_ignore_ascii_case(key))?;
    Setting::named(name)
}

pub fn parse(text: &str, file: &str) -> Result<(Vec<Given>, Vec<Key>)> {
    let (mut given, mut keys, mut faults) = (Vec::new(), Vec::new(), Vec::new());
    let entries = entries(text, file)?;
    let value_of = |name: &str| {
        let entry = entries.iter().find(|(_, key, _)| key.eq_ignore_ascii_case(name));
        entry.map_or(String::new(), |(_, _, value)| value.to_lowercase())
    };
    let wants_certificates = value_of(CLIENT_AUTH).starts_with("require");
    let has_authority = !value_of("tls.server.trustCertPath").is_empty();
    for (line, key, value) in entries {
        let origin = format!("{file}:{line}");
        let setting = setting_for(&key).filter(|setting| match setting.name {
            "tls" => !value.eq_ignore_ascii_case("disabled"),
            // One of its keys being off must not undo another.
            "require-users" => !is_off(&value),
            "tls-client-ca" => wants_certificates,
            _ => true,
        });
        if let Some(fault) = objection(&key, &value) {
            faults.push(format!("{origin}: {fault}"));
        } else if wants_certificates && key.eq_ignore_ascii_case(CLIENT_AUTH) {
            if !has_authority {
                faults.push(format!(
                    "{origin}: {key} names no authority; add tls.server.trustCertPath"
                ));
            }
            let note = "goes with tls.server.trustCertPath".into();
            keys.push(Key { key, line, outcome: Outcome::Applied, note, surprising: false });
        } else if let Some(setting) = setting.filter(|_| !value.is_empty()) {
            let lacks_unit = setting.value_name == "DURATION" && value.parse::<u64>().is_ok();
            let unit = if setting.name == "retention" { "h" } else { "ms" };
            let text = if lacks_unit { value + unit } else { value };
            given.push(Given { setting, text, origin });
            let note = format!("sets {}", setting.name);
            keys.push(Key { key, line, outcome: Outcome::Applied, note, surprising: false });
        } else {
            let (note, surprising) = why_ignored(&key, &value);
            keys.push(Key { key, line, outcome: Outcome::Ignored, note, surprising });
        }
    }
    refuse(&faults).map(|()| (given, keys))
}

/// Each key with its line and value, in order. As in Java, the last of a repeated key wins.
fn entries(text: &str, file: &str) -> Result<Vec<(usize, String, String)>> {
    let mut entries = BTreeMap::new();
    for line in PropertiesIter::new_with_encoding(text.as_bytes(), encoding_rs::UTF_8) {
        let line = line.map_err(|error| {
            let line = error.line_number().unwrap_or(1);
            anyhow!("{file}:{line}: this line has a broken escape; write a backslash as \\\\")
        })?;
        let number = line.line_number();
        if let LineContent::KVPair(key, value) = line.consume_content() {
            // Java does not take a no-break space, as pasted from a web page, for a space.
            let (key, value) = (key.trim(), value.trim().trim_matches(['"', '\'']));
            if !key.is_empty() && !key.starts_with('#') {
                entries.insert(key.to_lowercase(), (number, key.to_owned(), value.to_owned()));
            }
        }
    }
    let mut entries = Vec::from_iter(entries.into_values());
    entries.sort();
    Ok(entries)
}

/// Why this line must stop the start, if it must.
fn objection(key: &str, value: &str) -> Option<String> {
    if Setting::named(&key.to_lowercase().replace('_', "-")).is_some() {
        return Some(format!(
            "{key} is one of Halfmoon's own settings, but this file is read as a RocketMQ \
             broker.conf; give it a name that ends in .toml"
        ));
    }
    if key.contains(['\0', '＝', '：']) {
        return Some("this is not a key and a value; write key=value, and save as UTF-8".into());
    }
    // RocketMQ would fall back to its default in silence, or use the comment as part of a path.
    let asks_for_nothing = |it: &Setting| it.name == "require-users" && is_off(value);
    if setting_for(key).is_some_and(|it| !asks_for_nothing(it)) && value.contains('#') {
        return Some(
            "a # after a value is part of the value; move the comment to its own line".into(),
        );
    }
    let (key, harmless, wish) = GUARDED.iter().find(|it| it.0.eq_ignore_ascii_case(key))?;
    let value = value.split('#').next().unwrap_or_default().trim();
    let is_off = harmless == &["false"] && is_off(value);
    let is_harmless = harmless.iter().any(|harmless| harmless.eq_ignore_ascii_case(value));
    (!value.is_empty() && !is_off && !is_harmless)
        .then(|| format!("{key} {wish}; remove the line if you can do without"))
}

fn is_off(value: &str) -> bool {
    switch(value.split('#').next().unwrap_or_default().trim()).is_ok_and(|on| !on)
}

/// The reason, and whether it deserves a warning.
fn why_ignored(key: &str, value: &str) -> (String, bool) {
    if value.is_empty() {
        return ("it has no value".into(), false);
    }
    if let Some((_, same, note)) = EXPLAINED.iter().find(|it| it.0.eq_ignore_ascii_case(key)) {
        return (note.to_string(), same.is_some_and(|same| !same.eq_ignore_ascii_case(value)));
    }
    let known = APPLIED.iter().map(|it| it.0).chain(GUARDED.iter().map(|it| it.0));
    match nearest(key, known) {
        (_, 1.0) => ("it asks for what Halfmoon does anyway".into(), false),
        (meant, 0.85..) if !key.eq_ignore_ascii_case("brokerIP2") => {
            (format!("did you mean {meant}?"), true)
        }
        _ => ("Halfmoon has no such setting".into(), false),
    }
}

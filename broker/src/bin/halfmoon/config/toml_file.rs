//! Halfmoon's own file of settings, whose keys are the flags' names. Every key must be known.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};
use toml::{Spanned, Value};

use super::catalog::{CATALOG, Setting};
use super::{Given, broker_conf, nearest, refuse};

pub fn parse(text: &str, file: &str) -> Result<Vec<Given>> {
    let line_ends: Vec<_> = text.match_indices('\n').map(|(at, _)| at).collect();
    let line = |at: usize| line_ends.partition_point(|&end| end < at);
    let place = |at: usize| format!("{file}:{}", line(at) + 1);
    let table: BTreeMap<Spanned<String>, Value> = toml::from_str(text).map_err(|error| {
        let at = error.span().unwrap_or_default().start;
        let cause = match text.lines().nth(line(at)).and_then(look_alike) {
            Some(it) => format!("it has U+{:04X} '{it}', which only looks like ASCII", it as u32),
            None => error.message().trim().replace('\n', ", "),
        };
        anyhow!(
            "{}: this is not TOML ({cause}); write each line like first-check = \"6s\"",
            place(at)
        )
    })?;
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| key.span().start);

    let (mut given, mut faults) = (Vec::<Given>::new(), Vec::new());
    for (key, value) in entries {
        let (origin, key) = (place(key.span().start), key.into_inner());
        let setting = Setting::named(&key.to_lowercase().replace('_', "-"));
        let earlier = given.iter().find(|it| Some(it.setting.name) == setting.map(|it| it.name));
        let fault = match (setting, as_text(&value), earlier) {
            _ if value.is_table() => format!("there are no sections; remove the line {key:?}"),
            (None, ..) => format!("{key:?} is not a setting; did you mean {}?", suggestion(&key)),
            (_, _, Some(earlier)) => format!("{} sets {key} too; remove one", earlier.origin),
            (_, None, _) => format!("{key} cannot take a {}; write it in quotes", value.type_str()),
            (Some(setting), Some(text), None) => {
                given.push(Given { setting, text, origin });
                continue;
            }
        };
        faults.push(format!("{origin}: {fault}"));
    }
    refuse(&faults).map(|()| given)
}

/// A space or a sign as a web page or a Chinese keyboard gives it, outside any comment.
fn look_alike(line: &str) -> Option<char> {
    line.chars().take_while(|&it| it != '#').find(|&it| "\u{a0}\u{3000}＝＃，“”‘’".contains(it))
}

/// The value as it would be typed after a flag.
fn as_text(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Integer(number) => Some(number.to_string()),
        Value::Boolean(switch) => Some(switch.to_string()),
        Value::Array(items) => {
            Some(items.iter().map(as_text).collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

fn suggestion(key: &str) -> &'static str {
    let names = CATALOG.iter().map(|setting| setting.name);
    broker_conf::setting_for(key).map_or_else(|| nearest(key, names).0, |setting| setting.name)
}

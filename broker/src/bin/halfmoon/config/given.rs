//! What every source of settings yields, and how its faults are reported.

use anyhow::{Result, ensure};

use super::catalog::Setting;

/// A value for a setting, not yet checked.
pub struct Given {
    pub setting: &'static Setting,
    pub text: String,
    /// The flag, variable or line that gave it.
    pub origin: String,
}

/// Fails with all of `faults`, if there are any.
pub fn refuse(faults: &[String]) -> Result<()> {
    const SHOWN: usize = 10;
    let mut lines = faults[..faults.len().min(SHOWN)].to_vec();
    if faults.len() > SHOWN {
        lines.push(format!("and {} more", faults.len() - SHOWN));
    }
    ensure!(lines.is_empty(), "{}", lines.join("\n"));
    Ok(())
}

/// The name among `names` that is most like `key`, and how alike they are, from 0 to 1.
pub fn nearest(key: &str, names: impl Iterator<Item = &'static str>) -> (&'static str, f64) {
    let key: String = key.chars().take(64).flat_map(char::to_lowercase).collect();
    let likeness = |name: &str| strsim::normalized_damerau_levenshtein(&key, &name.to_lowercase());
    let scored = names.map(|name| (name, likeness(name)));
    scored.max_by(|one, other| one.1.total_cmp(&other.1)).unwrap_or_default()
}

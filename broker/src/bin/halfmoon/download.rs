//! Saving a file that the broker streams.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use anyhow::{Result, anyhow};
use halfmoon_client::admin::Export;

use crate::terminal::{Plain, remark, write_bytes};

/// Writes to standard output, or to a file that only its owner can read. That appears only once it
/// is whole and synced, so that nobody relies on half of it.
pub async fn save(export: Export, output: Option<&Path>) -> Result<()> {
    let Some(path) = output else { return copy(export, write_bytes).await };
    let name = path.display().to_string();
    let failed = |error| anyhow!("cannot write {name}: {error}; choose another --output");
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    let mut file = tempfile::NamedTempFile::new_in(&folder).map_err(failed)?;
    copy(export, |piece| file.write_all(piece).map_err(failed)).await?;
    file.as_file().sync_all().map_err(failed)?;
    file.persist(path).map_err(|error| failed(error.error))?;
    File::open(folder).and_then(|folder| folder.sync_all()).map_err(failed)?;
    remark(format!("Wrote {}.", Plain(&name)));
    Ok(())
}

async fn copy(mut export: Export, mut write: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
    while let Some(piece) = export.next_piece().await? {
        write(&piece)?;
    }
    Ok(())
}

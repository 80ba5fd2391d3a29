//! Snapshots: a copy of the leader's store, sent file by file, that takes the place of a follower's.
//!
//! The copy is made only once the follower has answered, so it may be newer than the snapshot that
//! openraft asked for. It travels with its own description, and entries that it already has are
//! passed over later. Files that an interrupted transfer has delivered are not sent again.
//!
//! Under the cluster's folder, files arrive in `incoming`. Renaming that to `installing` is the
//! decision, after which a restart completes the exchange.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, Instant};

use bytes::{Bytes, BytesMut};
use openraft::raft::SnapshotResponse;
use openraft::type_config::alias::{SnapshotMetaOf, VoteOf};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::task::spawn_blocking;
use tracing::info;
use xxhash_rust::xxh3::Xxh3;

use super::{Consensus, Machine, Types};
use crate::cluster::DIR;
use crate::cluster::channel::{Channel, receive, send, within};

/// What a snapshot replaces in a data directory.
const STORE_PARTS: [&str; 3] = ["db", "log", "mark"];
const PIECE_BYTES: usize = 1 << 20;
/// For any one step, such as hashing a file or opening the store.
const PATIENCE: Duration = Duration::from_secs(60);

pub enum Snapshot {
    /// The store of this machine, as it will be when it is copied.
    Of(Machine),
    /// What is in `incoming`.
    Received,
}

#[derive(Serialize, Deserialize)]
struct Manifest {
    vote: VoteOf<Types>,
    meta: SnapshotMetaOf<Types>,
    files: Vec<PathBuf>,
}

/// A file's length and hash.
type Fingerprint = (u64, u128);

fn folder(data_dir: &Path, name: &str) -> PathBuf {
    data_dir.join(DIR).join(name)
}

/// A folder beside the store, so that a copy can share its files.
pub fn scratch(data_dir: &Path) -> io::Result<TempDir> {
    let parent = folder(data_dir, "scratch");
    fs::create_dir_all(&parent)?;
    TempDir::new_in(parent)
}

fn remove(path: &Path) -> io::Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

/// The files of the store in `dir`, relative to it.
fn files_of(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    for part in STORE_PARTS.map(Path::new) {
        if dir.join(part).is_dir() {
            for file in fs::read_dir(dir.join(part))? {
                files.push(part.join(file?.file_name()));
            }
        } else if dir.join(part).exists() {
            files.push(part.into());
        }
    }
    Ok(files)
}

async fn fingerprint(path: PathBuf) -> io::Result<Fingerprint> {
    spawn_blocking(|| {
        let (mut file, mut piece) = (File::open(path)?, vec![0; PIECE_BYTES]);
        let mut hash = Xxh3::new();
        while let read @ 1.. = file.read(&mut piece)? {
            hash.update(&piece[..read]);
        }
        Ok((file.metadata()?.len(), hash.digest128()))
    })
    .await?
}

impl Snapshot {
    /// The leader's side of a transfer.
    pub async fn send(
        self,
        vote: VoteOf<Types>,
        channel: &mut Channel,
    ) -> io::Result<SnapshotResponse<Types>> {
        let Self::Of(machine) = self else { unreachable!("openraft sends what the machine gave") };
        let _sending = machine.shared.sending.read().await;
        within(PATIENCE, receive::<()>(channel)).await?;
        let scratch = scratch(&machine.shared.data_dir)?;
        let dir = scratch.path().join("store");
        let meta = machine.copy_to(dir.clone()).await?;
        let manifest = Manifest { vote, meta, files: files_of(&dir)? };
        within(PATIENCE, send(channel, &manifest)).await?;
        for path in manifest.files.iter().map(|name| dir.join(name)) {
            within(PATIENCE, send(channel, &fingerprint(path.clone()).await?)).await?;
            let is_wanted = within(PATIENCE, receive(channel)).await?;
            let mut file = tokio::fs::File::open(path).await?;
            let mut piece = BytesMut::with_capacity(PIECE_BYTES);
            while is_wanted && file.read_buf(&mut piece).await? > 0 {
                within(PATIENCE, send(channel, &piece)).await?;
                piece.clear();
            }
        }
        within(PATIENCE, receive(channel)).await
    }

    pub async fn begin_installing(self, data_dir: &Path) -> io::Result<()> {
        let incoming = folder(data_dir, "incoming");
        if let Self::Of(machine) = self {
            remove(&incoming)?;
            machine.copy_to(incoming.clone()).await?;
        }
        fs::rename(incoming, folder(data_dir, "installing"))?;
        sync(&data_dir.join(DIR))
    }
}

impl Consensus {
    /// The follower's side of a transfer.
    pub(super) async fn receive_snapshot(&self, channel: &mut Channel) -> io::Result<()> {
        let shared = &self.machine.shared;
        let _one_at_a_time = shared.receiving.lock().await;
        send(channel, &()).await?;
        let Manifest { vote, meta, files } = within(PATIENCE, receive(channel)).await?;
        let is_plain =
            |name: &PathBuf| name.components().all(|it| matches!(it, Component::Normal(_)));
        if !files.iter().all(is_plain) {
            return Err(io::Error::other("a snapshot names a file outside the store"));
        }
        info!(files = files.len(), "receiving the leader's store");
        let dir = folder(&shared.data_dir, "incoming");
        for stale in files_of(&dir)?.iter().filter(|name| !files.contains(name)) {
            remove(&dir.join(stale))?;
        }
        let folders = [dir.join("db"), dir.join("log"), dir.clone()];
        folders.iter().try_for_each(fs::create_dir_all)?;
        for name in files {
            receive_file(dir.join(name), channel).await?;
        }
        spawn_blocking(move || folders.iter().try_for_each(|folder| sync(folder))).await??;
        let snapshot = openraft::Snapshot { meta, snapshot: Snapshot::Received };
        let answer = self.raft.install_full_snapshot(vote, snapshot).await;
        let answer = answer.map_err(io::Error::other)?;
        // It is still there if this node had no need of it.
        remove(&dir)?;
        info!("received the leader's store");
        send(channel, &answer).await
    }
}

async fn receive_file(path: PathBuf, channel: &mut Channel) -> io::Result<()> {
    let expected: Fingerprint = within(PATIENCE, receive(channel)).await?;
    let is_wanted = fingerprint(path.clone()).await.ok() != Some(expected);
    send(channel, &is_wanted).await?;
    if is_wanted {
        remove(&path)?;
        let (mut file, mut hash) = (tokio::fs::File::create(&path).await?, Xxh3::new());
        let mut length = 0;
        while length < expected.0 {
            let piece: Bytes = within(PATIENCE, receive(channel)).await?;
            hash.update(&piece);
            length += piece.len() as u64;
            file.write_all(&piece).await?;
        }
        file.flush().await?;
        if (length, hash.digest128()) != expected {
            return Err(io::Error::other("a file of the snapshot changed on its way"));
        }
    }
    spawn_blocking(move || sync(&path)).await?
}

/// Puts a snapshot that has been decided on in the place of the store, and clears away old copies.
pub fn finish_installing(data_dir: &Path) -> io::Result<()> {
    let (installing, lock_path) = (folder(data_dir, "installing"), data_dir.join("format"));
    if !lock_path.exists() {
        return Ok(());
    }
    let (lock, began) = (File::open(lock_path)?, Instant::now());
    while let Err(error) = lock.try_lock() {
        if !installing.exists() {
            // Opening the store reports it.
            return Ok(());
        } else if began.elapsed() > PATIENCE / 2 {
            return Err(error.into());
        }
        // A leader that has just stepped down may still be reading.
        std::thread::sleep(Duration::from_millis(10));
    }
    for part in STORE_PARTS.into_iter().filter(|part| installing.join(part).exists()) {
        remove(&data_dir.join(part))?;
        fs::rename(installing.join(part), data_dir.join(part))?;
        sync(&installing)?;
        sync(data_dir)?;
    }
    remove(&installing)?;
    remove(&folder(data_dir, "scratch"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_is_completed_wherever_a_crash_cut_it_off() {
        // Each part is first removed, and then replaced.
        for steps in 0..=2 * STORE_PARTS.len() {
            let dir = TempDir::new().unwrap();
            let (old, new) = (dir.path(), folder(dir.path(), "installing"));
            for (store, text) in [(old, "old"), (&new, "new")] {
                for file in [format!("db/{text}"), format!("log/{text}"), "mark".into()] {
                    fs::create_dir_all(store.join(&file).parent().unwrap()).unwrap();
                    fs::write(store.join(file), text).unwrap();
                }
            }
            fs::write(old.join("format"), "").unwrap();
            for step in 0..steps {
                let part = STORE_PARTS[step / 2];
                match step % 2 {
                    0 => remove(&old.join(part)).unwrap(),
                    _ => fs::rename(new.join(part), old.join(part)).unwrap(),
                }
            }
            finish_installing(old).unwrap();
            assert_eq!(files_of(old).unwrap(), ["db/new", "log/new", "mark"].map(PathBuf::from));
            assert_eq!(fs::read_to_string(old.join("mark")).unwrap(), "new");
            assert!(!new.exists());
        }
    }
}

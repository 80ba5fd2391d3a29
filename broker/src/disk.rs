//! The full-disk guard, and the ballast.
//!
//! Sends may fill the disk down to a reserve, which is left for everything else that the broker
//! writes. If another program takes that too, a write fails and the broker stops. The ballast is a
//! file of no other use that the next start deletes, so that there is room to recover and clean up.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use rustix::fs::{FallocateFlags, fallocate, statvfs};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tracing::{info, warn};

use crate::Settings;
use crate::broker::{Broker, Failure};

pub const BALLAST: &str = "ballast";
const MIB: u64 = 1 << 20;
pub const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The size of the volume that holds a directory.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    /// What is taken, by anyone.
    pub used_bytes: u64,
    /// What the broker may still take.
    pub free_bytes: u64,
}

impl Volume {
    pub fn of(dir: &Path) -> io::Result<Self> {
        let space = statvfs(dir)?;
        Ok(Self {
            used_bytes: (space.f_blocks - space.f_bfree) * space.f_frsize,
            free_bytes: space.f_bavail * space.f_frsize,
        })
    }

    /// What sends must leave free. The least is what RocksDB holds in memory and needs for a merge.
    /// The most lets a busy broker's consumers and transactions go on for hours.
    pub fn reserve_bytes(self, chosen: Option<u64>) -> u64 {
        let share = (self.used_bytes + self.free_bytes) / 50;
        chosen.unwrap_or(share.clamp(64 * MIB, 4096 * MIB))
    }

    fn ballast_bytes(self) -> u64 {
        ((self.used_bytes + self.free_bytes) / 10).min(128 * MIB)
    }

    fn room(self, chosen_reserve: Option<u64>, was_full: bool) -> Room {
        let (free_bytes, reserve_bytes) = (self.free_bytes, self.reserve_bytes(chosen_reserve));
        // Sends resume only with room to spare, so that they do not stop again at once.
        let margin = if was_full { reserve_bytes / 8 } else { 0 };
        let is_full = free_bytes <= reserve_bytes.saturating_add(margin);
        Room { free_bytes, reserve_bytes, is_full }
    }
}

/// What a disk has left for sends.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Room {
    free_bytes: u64,
    reserve_bytes: u64,
    pub is_full: bool,
}

impl Room {
    pub fn spare_bytes(self) -> u64 {
        if self.is_full { 0 } else { self.free_bytes - self.reserve_bytes }
    }
}

pub struct Guard {
    /// What sends may take before the next look.
    allowance: AtomicI64,
    is_full: AtomicBool,
    free_bytes: AtomicU64,
    refused: AtomicU64,
}

impl Guard {
    /// A guard that has had its first look. If the disk cannot be measured, sends are let through.
    pub fn new(dir: &Path, reserve: Option<u64>) -> Self {
        let (allowance, free_bytes) = (i64::MAX.into(), u64::MAX.into());
        let guard = Self { allowance, is_full: false.into(), free_bytes, refused: 0.into() };
        _ = Volume::of(dir).map(|volume| guard.observe(volume.room(reserve, false)));
        guard
    }

    /// Whether there is room for a send of `bytes`. Counting them keeps a burst between two looks
    /// out of the reserve.
    pub fn take(&self, bytes: usize) -> bool {
        let has_room = self.allowance.fetch_sub(bytes as i64, Relaxed) > 0;
        if !has_room {
            self.refused.fetch_add(1, Relaxed);
        }
        has_room
    }

    pub fn is_full(&self) -> bool {
        self.is_full.load(Relaxed)
    }

    /// As of the last look.
    pub fn free_bytes(&self) -> u64 {
        self.free_bytes.load(Relaxed)
    }

    /// The sends that have been refused since the start.
    pub fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    fn observe(&self, room: Room) {
        let Room { free_bytes: free, reserve_bytes: reserve, is_full } = room;
        self.allowance.store(room.spare_bytes().try_into().unwrap_or(i64::MAX), Relaxed);
        let was_full = self.is_full.swap(is_full, Relaxed);
        self.free_bytes.store(free, Relaxed);
        let (free_mib, reserve_mib) = (free / MIB, reserve / MIB);
        match (was_full, is_full) {
            (false, true) => warn!(
                free_mib,
                reserve_mib, "the disk is nearly full, so sends are refused; see `halfmoon doctor`"
            ),
            (true, false) => info!(free_mib, "the disk has room again, so sends are accepted"),
            _ => {}
        }
    }
}

/// Deletes the ballast, unless a broker that is running in `dir` holds it.
pub fn free_ballast(dir: &Path) {
    let path = dir.join(BALLAST);
    if let Ok(file) = File::open(&path)
        && file.try_lock().is_ok()
    {
        _ = fs::remove_file(path);
    }
}

fn lay_ballast(dir: &Path, bytes: u64) -> io::Result<File> {
    let file = File::create(dir.join(BALLAST))?;
    file.try_lock()?;
    fallocate(&file, FallocateFlags::empty(), 0, bytes)?;
    Ok(file)
}

/// Watches the disk of one data directory, and lays the ballast once there is room.
pub struct Lookout {
    dir: PathBuf,
    reserve: Option<u64>,
    is_full: bool,
    ballast: Option<io::Result<File>>,
}

impl Lookout {
    pub fn new(settings: &Settings) -> Self {
        let (dir, reserve) = (settings.data_dir.clone(), settings.disk_reserve);
        Self { dir, reserve, is_full: false, ballast: None }
    }

    /// `None` if the disk cannot be measured.
    pub async fn look(&mut self) -> Option<Room> {
        let dir = self.dir.clone();
        let volume = spawn_blocking(move || Volume::of(&dir)).await.ok()?.ok()?;
        let (room, bytes) = (volume.room(self.reserve, self.is_full), volume.ballast_bytes());
        self.is_full = room.is_full;
        if self.ballast.is_none() && room.free_bytes / 2 > bytes.max(room.reserve_bytes) {
            let dir = self.dir.clone();
            let laid = spawn_blocking(move || lay_ballast(&dir, bytes)).await.ok()?;
            self.ballast = Some(laid.inspect_err(|cause| {
                warn!("there is no ballast to free if the disk fills: {cause}");
            }));
        }
        Some(room)
    }
}

/// Keeps the guard up to date until the broker stops. In a cluster each node has its own lookout.
pub async fn watch(broker: &Broker) -> Result<(), Failure> {
    let mut lookout = Lookout::new(&broker.settings);
    loop {
        let room = match &broker.cluster {
            Some(group) => group.least_room(),
            None => lookout.look().await,
        };
        room.into_iter().for_each(|room| broker.disk.observe(room));
        sleep(LOOK_EVERY).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn volume(total_mib: u64, free_mib: u64) -> Volume {
        Volume { used_bytes: (total_mib - free_mib) * MIB, free_bytes: free_mib * MIB }
    }

    #[test]
    fn the_reserve_and_the_ballast_suit_small_and_large_volumes() {
        let mib = |total| {
            let volume = volume(total, 0);
            (volume.reserve_bytes(None) / MIB, volume.ballast_bytes() / MIB)
        };
        assert_eq!([300, 50_000, 4_000_000].map(mib), [(64, 30), (1000, 128), (4096, 128)]);
    }

    #[test]
    fn sends_stop_at_the_reserve_and_resume_with_room_to_spare() {
        let guard = Guard::new(Path::new("."), Some(0));
        let admits_at = |free_mib| {
            guard.observe(volume(300, free_mib).room(None, guard.is_full()));
            guard.take(1024)
        };
        assert_eq!([65, 64, 70, 73, 65].map(admits_at), [true, false, false, true, true]);
        // A burst cannot take more than the last look allowed.
        assert_eq!([(); 3].map(|()| guard.take(600 << 10)), [true, true, false]);
        assert_eq!(guard.refused(), 3);
    }

    #[test]
    fn a_start_frees_the_ballast_but_not_that_of_a_running_broker() {
        let dir = tempfile::tempdir().unwrap();
        let held = lay_ballast(dir.path(), MIB).unwrap();
        assert!(std::os::unix::fs::MetadataExt::blocks(&held.metadata().unwrap()) * 512 >= MIB);
        free_ballast(dir.path());
        assert!(dir.path().join(BALLAST).exists());
        drop(held);
        free_ballast(dir.path());
        assert!(!dir.path().join(BALLAST).exists());
    }
}

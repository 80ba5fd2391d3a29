//! An ext4 file system on an image of the test's own, which can lose power, stall and fill up.
//!
//! Each of those would be a disaster on any other file system, so each first proves its target.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

const BYTES: u64 = 2 << 30;

pub struct Volume {
    image: PathBuf,
    mount_point: PathBuf,
    _folder: TempDir,
}

impl Volume {
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (image, mount_point) = (root.join("image"), root.join("mounted"));
        File::create(&image).unwrap().set_len(BYTES).unwrap();
        fs::create_dir(&mount_point).unwrap();
        // With no blocks reserved, root finds the volume full when any user would.
        run(Command::new("mkfs.ext4").args(["-q", "-m0", "-Enodiscard"]).arg(&image));
        let volume = Self { image, mount_point, _folder: folder };
        volume.mount();
        volume
    }

    /// A loop device that `mount` sets up goes away with the mount.
    fn mount(&self) {
        run(Command::new("mount").arg("-oloop").args([&self.image, &self.mount_point]));
    }

    fn is_mounted(&self) -> bool {
        let mut findmnt = Command::new("findmnt");
        let device = run(findmnt.args(["-no", "SOURCE", "--target"]).arg(&self.mount_point));
        let mut losetup = Command::new("losetup");
        let ours = run(losetup.args(["-nO", "NAME", "--associated"]).arg(&self.image));
        device.starts_with("/dev/loop") && ours.lines().any(|ours| ours == device.trim())
    }

    fn proven(&self) -> &Path {
        assert!(self.is_mounted(), "{:?} is not on the test's loop device", self.mount_point);
        &self.mount_point
    }

    pub fn data_dir(&self) -> PathBuf {
        self.proven().join("data")
    }

    /// Stops the file system at once. Neither its cached data nor its journal reaches the image.
    pub fn cut_power(&self) {
        run(Command::new("xfs_io").args(["-x", "-c", "shutdown"]).arg(self.proven()));
    }

    /// Mounts what the image holds. Nothing may be using the volume.
    pub fn power_on(&self) {
        run(Command::new("umount").arg(self.proven()));
        self.mount();
    }

    /// Takes all the room but `left` bytes, as another program might.
    pub fn fill(&self, left: u64) {
        let free = run(Command::new("df").args(["--output=avail", "-B1"]).arg(self.proven()));
        let free: u64 = free.lines().last().unwrap().trim().parse().unwrap();
        let mut fallocate = Command::new("fallocate");
        fallocate.arg("--length").arg(if left == 0 { BYTES } else { free - left }.to_string());
        // Asked for more than there is, it fails and keeps what it got.
        let filled = fallocate.arg(self.proven().join("filler")).output().unwrap();
        assert_eq!(filled.status.success(), left > 0, "{filled:?}");
    }

    pub fn free(&self) {
        fs::remove_file(self.proven().join("filler")).unwrap();
    }

    /// Makes every write wait, until the guard is dropped.
    pub fn freeze(&self) -> impl Drop {
        struct Frozen<'a>(&'a Path);
        impl Drop for Frozen<'_> {
            fn drop(&mut self) {
                run(Command::new("fsfreeze").arg("--unfreeze").arg(self.0));
            }
        }
        let target = self.proven();
        run(Command::new("fsfreeze").arg("--freeze").arg(target));
        Frozen(target)
    }
}

impl Drop for Volume {
    fn drop(&mut self) {
        if self.is_mounted() {
            run(Command::new("umount").arg("--lazy").arg(&self.mount_point));
        }
    }
}

/// Copies what is in the directory `from` into `to`.
pub fn copy(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-a").args([&from.join("."), to]));
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {stderr}(disk faults need Linux and root)");
    String::from_utf8(output.stdout).unwrap()
}

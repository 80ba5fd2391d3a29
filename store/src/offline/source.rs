//! The files of a data directory or of a backup, which are read where they lie.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::OfflineError;
use crate::OpenError;
use crate::backup::{KEYS, files_in};
use crate::format::journal::segment_number;
use crate::open::check_format;

pub(super) struct Source {
    /// By their names in a data directory.
    files: BTreeMap<PathBuf, Place>,
    /// Why the rest of a backup cannot be found.
    pub broken_off: Option<io::Error>,
    pub has_format: bool,
    _lock: Option<File>,
}

enum Place {
    File(PathBuf),
    Part { archive: PathBuf, start: u64, bytes: u64 },
}

impl Source {
    pub fn open(path: &Path) -> Result<Self, OfflineError> {
        let unreadable = |cause| OfflineError::Unreadable { path: path.into(), cause };
        let mut source =
            Self { files: BTreeMap::new(), broken_off: None, has_format: false, _lock: None };
        let whole_path = path.canonicalize().map_err(unreadable)?;
        if whole_path.is_dir() {
            source._lock = File::open(path.join("format")).ok();
            if let Some(Err(TryLockError::WouldBlock)) =
                source._lock.as_ref().map(File::try_lock_shared)
            {
                return Err(OfflineError::InUse(path.into()));
            }
            source.list_directory(&whole_path).map_err(unreadable)?;
        } else {
            let file = File::open(path).map_err(unreadable)?;
            source.broken_off = source.list_archive(file, &whole_path).err();
        }
        let line = source.read(Path::new("format"));
        // A line that a flipped bit has spoilt must not stand in the way of a repair.
        match check_format(path, &String::from_utf8_lossy(&line)) {
            Ok(()) => source.has_format = true,
            Err(OpenError::NotOurs { .. }) if source.segments().next().is_some() => {}
            Err(OpenError::NotOurs { .. }) => return Err(OfflineError::NotOurs(path.into())),
            Err(other) => return Err(other.into()),
        }
        Ok(source)
    }

    fn list_directory(&mut self, dir: &Path) -> io::Result<()> {
        for folder in ["", KEYS, "db", "log"] {
            for path in files_in(&dir.join(folder))? {
                let name = Path::new(folder).join(path.file_name().unwrap_or_default());
                File::open(&path)?;
                self.files.insert(name, Place::File(path));
            }
        }
        Ok(())
    }

    fn list_archive(&mut self, file: File, archive: &Path) -> io::Result<()> {
        for entry in tar::Archive::new(file).entries_with_seek()? {
            let entry = entry?;
            let (archive, start, bytes) = (archive.into(), entry.raw_file_position(), entry.size());
            self.files.insert(entry.path()?.into(), Place::Part { archive, start, bytes });
        }
        Ok(())
    }

    /// The numbers of the journal's files, in order.
    pub fn segments(&self) -> impl Iterator<Item = u32> {
        self.folder("log").filter_map(|(name, _)| segment_number(name.to_str()?))
    }

    /// The files in `folder`. An archive's names are not trusted to lead anywhere else.
    fn folder(&self, folder: &str) -> impl Iterator<Item = (&Path, &Place)> {
        let inside =
            self.files.iter().filter(move |(name, _)| name.parent() == Some(folder.as_ref()));
        inside.filter_map(|(name, place)| Some((name.file_name()?.as_ref(), place)))
    }

    /// As much of a file as can be read. Its checksums tell whether that is all.
    pub fn read(&self, name: &Path) -> Bytes {
        let mut bytes = Vec::new();
        _ = self.files.get(name).map(|place| place.open()?.read_to_end(&mut bytes));
        bytes.into()
    }

    /// Gives RocksDB a folder that it may change. It never writes to a table file, so a link will do.
    pub fn lend_database(&self, to: &Path) -> io::Result<()> {
        fs::create_dir(to)?;
        self.folder("db").try_for_each(|(name, place)| match place {
            Place::File(path) if name.extension() == Some("sst".as_ref()) => {
                symlink(path, to.join(name))
            }
            _ => place.copy_to(&to.join(name)).map(drop),
        })
    }

    pub fn copy_keys(&self, dir: &Path) -> io::Result<()> {
        self.folder(KEYS).try_for_each(|(name, place)| {
            fs::create_dir_all(dir.join(KEYS))?;
            place.copy_to(&dir.join(KEYS).join(name))?.sync_all()?;
            File::open(dir.join(KEYS))?.sync_all()
        })
    }
}

impl Place {
    fn open(&self) -> io::Result<io::Take<File>> {
        let (path, start, bytes) = match self {
            Self::File(path) => (path, 0, u64::MAX),
            Self::Part { archive, start, bytes } => (archive, *start, *bytes),
        };
        let mut file = File::open(path)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(file.take(bytes))
    }

    fn copy_to(&self, path: &Path) -> io::Result<File> {
        let mut copy = File::options().write(true).create_new(true).mode(0o600).open(path)?;
        io::copy(&mut self.open()?, &mut copy)?;
        Ok(copy)
    }
}

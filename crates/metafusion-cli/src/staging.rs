//! Output appears whole or not at all: it is written in a hidden folder, and then moved.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A private folder inside a destination. It is removed when dropped.
pub struct Staging {
    folder: TempDir,
    destination: PathBuf,
}

impl Staging {
    /// Makes `destination` if need be, and fails at once if it cannot be written.
    pub fn new(destination: &Path) -> io::Result<Self> {
        fs::create_dir_all(destination)?;
        let folder = tempfile::Builder::new()
            .prefix(".metafusion-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(destination)?;
        Ok(Self { folder, destination: destination.into() })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Adds to a file that only its owner can read.
    pub fn write_private(&self, name: impl AsRef<Path>, bytes: &[u8]) -> io::Result<()> {
        File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(self.path().join(name))?
            .write_all(bytes)
    }

    /// Moves what was written into the destination. A file that is replaced keeps its permissions.
    pub fn publish(self) -> io::Result<()> {
        move_contents(self.path(), &self.destination)
    }
}

fn move_contents(from: &Path, to: &Path) -> io::Result<()> {
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() {
            fs::create_dir_all(&target)?;
            return move_contents(&source, &target);
        }
        let file = File::open(&source)?;
        if let Ok(old) = target.metadata() {
            file.set_permissions(old.permissions())?;
            // After a crash, the old contents must not be gone with the new ones still unwritten.
            file.sync_all()?;
        }
        fs::rename(source, target)
    })
}

use std::fmt::Display;
use std::sync::{Arc, OnceLock};

use hashbrown::HashSet;
use metafusion_ldiskfs::{self as ldiskfs, Device, Filesystem};
use metafusion_schema::{Cancel, Part};

use super::fld::SequenceRange;
use super::identity::{Identity, MdtName};
use super::landmarks::Landmarks;
use crate::{Error, Monitor, Result};

/// One open metadata target.
pub(crate) struct Mdt {
    /// The device, as the user named it.
    pub device: Arc<str>,
    pub name: MdtName,
    pub fs: Arc<Filesystem>,
    monitor: Monitor,
    _canceller: Arc<Canceller>,
    pub(super) landmarks: OnceLock<Landmarks>,
    pub(super) internal: OnceLock<HashSet<u32>>,
    pub(super) stores_every_fid: OnceLock<bool>,
    pub(super) ranges: OnceLock<Vec<SequenceRange>>,
}

struct Canceller(Arc<Filesystem>);

impl Cancel for Canceller {
    fn cancel(&self) {
        self.0.cancel();
    }
}

impl Mdt {
    pub fn new(device: String, bytes: impl Device, monitor: &Monitor) -> Result<Self> {
        let failed = |cause| Error::Device { device: device.clone(), cause };
        let fs = Arc::new(Filesystem::new(bytes).map_err(failed)?);
        let name = match Identity::of(&fs).map_err(failed)? {
            Identity::Mdt(name) => name,
            Identity::Other(found) => return Err(Error::NotAnMdt { device, found }),
        };
        if fs.superblock().needs_recovery() {
            monitor.notice(format!(
                "{device}: the journal has not been replayed (the target is mounted, or was not \
                 unmounted cleanly), so recent changes may be missing"
            ));
        }
        let canceller = Arc::new(Canceller(Arc::clone(&fs)));
        monitor.watch(&canceller);
        Ok(Self {
            device: device.into(),
            name,
            fs,
            monitor: monitor.clone(),
            _canceller: canceller,
            landmarks: OnceLock::new(),
            internal: OnceLock::new(),
            stores_every_fid: OnceLock::new(),
            ranges: OnceLock::new(),
        })
    }

    /// An error that ends the query.
    pub fn failure(&self, cause: ldiskfs::Error) -> Error {
        Error::Device { device: self.device.to_string(), cause }
    }

    /// Notes an inode that the answer lacks.
    pub fn report(&self, inode: u32, cause: impl Display) {
        self.monitor.unreadable(&self.device, Part::Inode(inode), cause);
    }

    /// Turns damage to one inode into a report and `None`. Any other error ends the query.
    pub fn salvage<T>(&self, inode: u32, outcome: ldiskfs::Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(ldiskfs::Error::Corrupt(cause)) => {
                self.report(inode, cause);
                Ok(None)
            }
            Err(other) => Err(self.failure(other)),
        }
    }

    /// Like [`Self::salvage`], in the name of the group's first inode.
    pub fn salvage_group(&self, group: u32, outcome: ldiskfs::Result<()>) -> Result<()> {
        self.salvage(group * self.fs.superblock().inodes_per_group + 1, outcome).map(drop)
    }

    /// Gives `None` for damage that the caller can work around without loss.
    pub fn unless_damaged<T>(&self, outcome: ldiskfs::Result<T>) -> Result<Option<T>> {
        match outcome {
            Ok(value) => Ok(Some(value)),
            Err(ldiskfs::Error::Corrupt(_)) => Ok(None),
            Err(other) => Err(self.failure(other)),
        }
    }

    /// Visits the entries of the directory with this inode number.
    pub(super) fn list(
        &self,
        inode: u32,
        visit: impl FnMut(ldiskfs::Entry),
    ) -> ldiskfs::Result<()> {
        let directory = self.fs.inode(inode)?;
        match directory.as_ref().map(|it| it.view()) {
            Some(directory) if directory.file_type() == ldiskfs::FileType::Directory => {
                self.fs.list(&directory, visit)
            }
            _ => Err(ldiskfs::Corrupt("a directory's inode is missing").into()),
        }
    }
}

/// Fills `cell` on first use. Two threads may both do the work; one result is kept.
#[inline(always)]
pub(super) fn get_or_load<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
    #[cold]
    fn fill<T>(cell: &OnceLock<T>, load: impl FnOnce() -> Result<T>) -> Result<&T> {
        load().map(|value| cell.get_or_init(|| value))
    }
    match cell.get() {
        Some(value) => Ok(value),
        None => fill(cell, load),
    }
}

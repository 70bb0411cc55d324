use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metafusion_ldiskfs::{Device, FileDevice, IoMode};

use super::Mdt;
use super::identity::MdtName;
use crate::memory::Claim;
use crate::namespace::Namespace;
use crate::{Counter, Error, Fid, MemoryPool, Monitor, Result, Tally};

/// How to read MDTs.
#[derive(Clone, Default)]
pub struct Options {
    /// Whether reads pass through the page cache.
    pub io_mode: IoMode,
    /// Who is told of unreadable inodes and of progress.
    pub monitor: Monitor,
    /// Where memory that grows with the file system comes from. `None` sets no limit.
    pub memory: Option<Arc<dyn MemoryPool>>,
    /// How many threads a search through directories may use. 0 means 1.
    pub threads: usize,
}

/// Some or all MDTs of one file system, open for one query.
///
/// What is read once is kept, so a later query needs its own `Mdts` to see later changes.
pub struct Mdts {
    pub(crate) targets: Vec<Mdt>,
    pub(crate) options: Options,
    pub(crate) namespace: Namespace,
    pub(crate) lookups: AtomicU64,
    pub(crate) directories_read: AtomicU64,
    bytes_counted: AtomicU64,
}

/// Which MDT a FID belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    /// One of those given, or none at all.
    Here,
    /// One that was left out. Without MDT 0, it is taken to be that one.
    LeftOut(u32),
}

impl Mdts {
    /// Opens block devices or image files, read-only.
    pub fn open(paths: &[impl AsRef<Path>], options: Options) -> Result<Self> {
        let open = |path: &Path| {
            let device = path.display().to_string();
            match FileDevice::open(path, options.io_mode) {
                Ok(file) => Ok((device, file)),
                Err(cause) => Err(Error::Device { device, cause }),
            }
        };
        let devices = paths.iter().map(|path| open(path.as_ref())).collect::<Result<Vec<_>>>()?;
        Self::from_devices(devices, options)
    }

    /// Reads devices of the caller's own, each with the name to show for it.
    pub fn from_devices(devices: Vec<(String, impl Device)>, options: Options) -> Result<Self> {
        let mut targets: Vec<Mdt> = Vec::new();
        for (device, bytes) in devices {
            let mdt = Mdt::new(device, bytes, &options.monitor)?;
            if let Some(other) = targets.iter().find(|it| it.name.filesystem != mdt.name.filesystem)
            {
                return Err(mixed(&mdt, other));
            }
            if let Some(first) = targets.iter().find(|it| it.name == mdt.name) {
                return Err(Error::Doubled {
                    target: mdt.name.to_string(),
                    first: first.device.to_string(),
                    second: mdt.device.to_string(),
                });
            }
            targets.push(mdt);
        }
        if targets.is_empty() {
            return Err(Error::NoDevices);
        }
        Ok(Self {
            targets,
            namespace: Namespace::new(options.memory.clone()),
            options,
            lookups: AtomicU64::new(0),
            directories_read: AtomicU64::new(0),
            bytes_counted: AtomicU64::new(0),
        })
    }

    /// The devices, as they were named.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|mdt| &*mdt.device)
    }

    /// Roughly how many inodes are in use.
    pub fn used_inodes(&self) -> u64 {
        self.targets.iter().map(|mdt| u64::from(mdt.fs.superblock().used_inodes)).sum()
    }

    /// Who is told of unreadable inodes.
    pub fn monitor(&self) -> &Monitor {
        &self.options.monitor
    }

    /// Makes every later read fail, on all threads.
    pub fn cancel(&self) {
        self.targets.iter().for_each(|mdt| mdt.fs.cancel());
    }

    /// The reads and look-ups since the last call.
    pub fn take_tally(&self) -> Tally {
        let bytes: u64 = self.targets.iter().map(|mdt| mdt.fs.bytes_read()).sum();
        let mut tally = Tally::default();
        tally[Counter::BytesRead] =
            bytes.saturating_sub(self.bytes_counted.fetch_max(bytes, Relaxed));
        tally[Counter::Lookups] = self.lookups.swap(0, Relaxed);
        tally[Counter::DirectoriesRead] = self.directories_read.swap(0, Relaxed);
        tally
    }

    /// Fails unless these are all the MDTs of one file system.
    pub fn require_all(&self) -> Result<()> {
        self.require_one_origin()?;
        match &self.left_out()?[..] {
            [] => Ok(()),
            indexes => Err(Error::LeftOut {
                targets: indexes.iter().map(|&index| self.target_name(index)).collect(),
                given: self.devices().map(String::from).collect(),
            }),
        }
    }

    /// Two file systems can share a name. Then MDT 0 has not granted the others their sequences.
    fn require_one_origin(&self) -> Result<()> {
        let Some(first) = self.by_index(0) else { return Ok(()) };
        let granted = first.ranges()?;
        for mdt in self.targets.iter().filter(|mdt| mdt.name.index != 0 && !granted.is_empty()) {
            let is_granted = |start| {
                granted.iter().any(|it| it.mdt == mdt.name.index && it.sequences.contains(start))
            };
            let mut own = mdt.ranges()?.iter().filter(|it| it.mdt == mdt.name.index);
            if !own.all(|range| is_granted(&range.sequences.start)) {
                return Err(mixed(mdt, first));
            }
        }
        Ok(())
    }

    /// The indexes of the MDTs that are known to exist, but were not given.
    pub(crate) fn left_out(&self) -> Result<Vec<u32>> {
        let mut known = BTreeSet::from([0]);
        for mdt in &self.targets {
            known.extend(mdt.ranges()?.iter().map(|range| range.mdt));
        }
        Ok(known.into_iter().filter(|&index| self.by_index(index).is_none()).collect())
    }

    pub(crate) fn home_of(&self, fid: Fid) -> Result<Home> {
        let index = self.index_of(fid)?.unwrap_or(0);
        Ok(if self.by_index(index).is_some() { Home::Here } else { Home::LeftOut(index) })
    }

    /// The index of the MDT that owns a FID, if the given MDTs know it.
    pub(crate) fn index_of(&self, fid: Fid) -> Result<Option<u32>> {
        for mdt in &self.targets {
            if let Some(range) = mdt.ranges()?.iter().find(|it| it.sequences.contains(&fid.seq)) {
                return Ok(Some(range.mdt));
            }
        }
        Ok((!fid.is_normal()).then_some(0))
    }

    /// Tells the user that an answer has NULLs, or lacks names, for want of an MDT.
    pub(crate) fn note_left_out(&self, index: u32, consequence: &str) {
        self.monitor()
            .notice(format!("{} was not given, so {consequence}", self.target_name(index)));
    }

    /// Warns that a table which skips files without a link attribute may lack users' files.
    pub(crate) fn note_old_format(&self) -> Result<()> {
        for mdt in &self.targets {
            if !mdt.stores_every_fid()? {
                self.monitor().notice(format!(
                    "{} dates from before Lustre 2.4, so files may lack a FID or link attribute; \
                     only lustre_files has those by default",
                    self.target_name(mdt.name.index)
                ));
            }
        }
        Ok(())
    }

    pub(crate) fn claim(&self) -> Claim {
        Claim::new(self.options.memory.clone())
    }

    /// Each MDT with its position in the list.
    pub(crate) fn enumerate(&self) -> impl Iterator<Item = (u16, &Mdt)> {
        (0..).zip(&self.targets)
    }

    #[inline]
    pub(crate) fn at(&self, position: u16) -> &Mdt {
        &self.targets[usize::from(position)]
    }

    fn by_index(&self, index: u32) -> Option<&Mdt> {
        self.targets.iter().find(|mdt| mdt.name.index == index)
    }

    fn target_name(&self, index: u32) -> String {
        MdtName { index, ..self.targets[0].name.clone() }.to_string()
    }
}

fn mixed(mdt: &Mdt, other: &Mdt) -> Error {
    Error::Mixed {
        device: mdt.device.to_string(),
        target: mdt.name.to_string(),
        other: other.device.to_string(),
        other_target: other.name.to_string(),
    }
}

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use metafusion_ldiskfs::{Device, IoMode};

use super::{Kind, Mdt, TargetName, Volume, open_files};
use crate::memory::Claim;
use crate::namespace::Namespace;
use crate::ost::Osts;
use crate::peers::Remote;
use crate::{Counter, Error, Fid, MemoryPool, Monitor, Peers, Result, Tally, Whereabouts};

/// How to read targets.
#[derive(Clone, Default)]
pub struct Options {
    /// Whether reads pass through the page cache.
    pub io_mode: IoMode,
    /// Whether to read devices as they are, without the changes that their journals hold.
    pub ignores_journal: bool,
    /// The indexes of MDTs that were emptied and removed. The others go on naming them.
    pub retired_mdts: Vec<u32>,
    /// Who is told of unreadable inodes and of progress.
    pub monitor: Monitor,
    /// Where memory that grows with the file system comes from. `None` sets no limit.
    pub memory: Option<Arc<dyn MemoryPool>>,
    /// How many threads a search through directories may use. 0 means 1.
    pub threads: usize,
    /// If it is set, it says where each device is, and a scan gives only the rows of those that are here.
    pub peers: Option<Arc<dyn Peers>>,
}

/// Some or all MDTs of one file system, open for one query.
///
/// What is read once is kept, so a later query needs its own `Mdts` to see later changes.
pub struct Mdts {
    pub(crate) targets: Vec<Mdt>,
    pub(crate) osts: Option<Osts>,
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
        let Some(peers) = &options.peers else {
            return Self::from_devices(open_files(paths, &options)?, options);
        };
        let mut volumes = Vec::new();
        for name in paths.iter().map(|it| it.as_ref().display().to_string()) {
            let volume = match peers.mdt(&name).map_err(Error::Caller)? {
                Whereabouts::Here(path) => Volume::new(
                    Kind::Mdt,
                    name,
                    open_files(&[path], &options)?.remove(0).1,
                    &options,
                ),
                Whereabouts::Elsewhere(device) => {
                    Volume::new(Kind::Mdt, name, Remote(device), &options)
                }
            };
            volumes.push(volume);
        }
        Ok(Self::of(Volume::together(Kind::Mdt, volumes)?, options))
    }

    /// Reads devices of the caller's own, each with the name to show for it.
    pub fn from_devices(devices: Vec<(String, impl Device)>, options: Options) -> Result<Self> {
        Ok(Self::of(Volume::open_all(Kind::Mdt, devices, &options)?, options))
    }

    pub(crate) fn of(volumes: Vec<Volume>, options: Options) -> Self {
        Self {
            targets: volumes.into_iter().map(Mdt::from).collect(),
            osts: None,
            namespace: Namespace::new(options.memory.clone()),
            options,
            lookups: AtomicU64::new(0),
            directories_read: AtomicU64::new(0),
            bytes_counted: AtomicU64::new(0),
        }
    }

    /// Adds some OSTs of the same file system. The table of files then has the sizes and times of
    /// their objects.
    pub fn with_osts(mut self, paths: &[impl AsRef<Path>]) -> Result<Self> {
        if let Some(peers) = self.options.peers.as_ref().filter(|_| !paths.is_empty()) {
            self.osts = Some(Osts::elsewhere(Arc::clone(peers)));
        } else if !paths.is_empty() {
            let osts = self.osts.insert(Osts::open(paths, &self.options)?);
            osts.volumes[0].require_beside(&self.targets[0])?;
        }
        Ok(self)
    }

    fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.targets.iter().map(|mdt| &**mdt).chain(self.osts.iter().flat_map(|it| &it.volumes))
    }

    /// The MDTs, as they were named.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        self.targets.iter().map(|mdt| &*mdt.device)
    }

    /// Whether some are on other servers.
    pub(crate) fn has_remote(&self) -> bool {
        self.targets.iter().any(|mdt| mdt.fs.is_remote())
    }

    /// Those on this server.
    pub(crate) fn own(&self) -> impl Iterator<Item = &Mdt> {
        self.targets.iter().filter(|mdt| !mdt.fs.is_remote())
    }

    /// Whether a FID is known to belong to an MDT on another server.
    pub(crate) fn is_remote(&self, fid: Fid) -> Result<bool> {
        let index = if fid.is_normal() { self.index_of(fid)? } else { None };
        Ok(index.and_then(|it| self.by_index(it)).is_some_and(|mdt| mdt.fs.is_remote()))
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
        self.volumes().for_each(|volume| volume.fs.cancel());
    }

    /// The reads and look-ups since the last call.
    pub fn take_tally(&self) -> Tally {
        let bytes: u64 = self.volumes().map(|volume| volume.fs.bytes_read()).sum();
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
                return Err(mdt.mixed_with(first));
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
        Ok(known.into_iter().filter(|&index| self.is_left_out(index)).collect())
    }

    fn is_left_out(&self, index: u32) -> bool {
        self.by_index(index).is_none() && !self.options.retired_mdts.contains(&index)
    }

    pub(crate) fn home_of(&self, fid: Fid) -> Result<Home> {
        let index = self.index_of(fid)?.unwrap_or(0);
        Ok(if self.is_left_out(index) { Home::LeftOut(index) } else { Home::Here })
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

    pub(crate) fn by_index(&self, index: u32) -> Option<&Mdt> {
        self.targets.iter().find(|mdt| mdt.name.index == index)
    }

    fn target_name(&self, index: u32) -> String {
        TargetName { index, ..self.targets[0].name.clone() }.to_string()
    }
}

//! Which inodes a scan reads.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use metafusion_schema::text::escape;
use parking_lot::Mutex;

use crate::records::{Location, Needs};
use crate::target::Volume;
use crate::{Fid, Mdts, PathPattern, Result};

/// Finding an inode through the object index costs about as much as scanning this many.
const SCANNED_PER_LOOKUP: u64 = 40;
/// The same, for finding one through its directory.
const SCANNED_PER_ENTRY: u64 = 8;
/// Keeps the list of inodes found through directories within 128 MiB.
const MAX_LISTED: u64 = 16 << 20;
const FEW_LISTED: u64 = 4096;

/// How the wanted inodes can be found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Target {
    /// Only by reading the inode tables.
    #[default]
    Everything,
    /// They have these FIDs, which ascend.
    Fids(Vec<Fid>),
    /// They have names in the directories with these FIDs, which ascend.
    ChildrenOf(Vec<Fid>),
    /// They have paths that match one of these.
    Paths(Vec<PathPattern>),
}

/// A superset of the inodes that can pass a scan's filters.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    /// How to find them.
    pub target: Target,
    /// The devices that they are on, if that is known.
    pub devices: Option<Vec<String>>,
    /// Ranges that hold their numbers, ascending and apart, if that is known.
    pub inodes: Option<Vec<Range<u64>>>,
}

/// The inodes of one group that are within a range.
pub(super) struct GroupPart {
    pub mdt: u16,
    pub group: u32,
    pub inodes: Range<u64>,
}

impl Access {
    /// How many keys are worth looking up, on MDTs with `used_inodes`.
    pub fn most_keys(used_inodes: u64) -> u64 {
        (used_inodes / SCANNED_PER_LOOKUP).max(256)
    }

    /// Falls back to reading the tables if that is cheaper on MDTs with `used_inodes`.
    pub fn or_scan(mut self, used_inodes: u64) -> Self {
        let count = match &self.target {
            Target::Everything => 0,
            Target::Fids(fids) | Target::ChildrenOf(fids) => fids.len(),
            Target::Paths(patterns) => patterns.len(),
        };
        if count as u64 > Self::most_keys(used_inodes) {
            self.target = Target::Everything;
        }
        self
    }

    /// The wanted inodes, ascending, or `None` if the tables must be read after all.
    /// `all_indexed` says that every inode that can give a row is in an object index.
    pub(crate) fn list(&self, mdts: &Mdts, all_indexed: bool) -> Result<Option<Vec<Location>>> {
        // Each server would walk the same directories, many of them over the network.
        let budget = if mdts.has_remote() { FEW_LISTED as usize } else { Self::most_entries(mdts) };
        let mut listed = self.find(mdts, all_indexed, budget)?;
        listed.iter_mut().for_each(|inodes| inodes.retain(|it| !mdts.at(it.mdt).fs.is_remote()));
        Ok(listed)
    }

    /// Past this many entries of directories, a scan is quicker than a walk.
    pub(crate) fn most_entries(mdts: &Mdts) -> usize {
        (mdts.used_inodes() / SCANNED_PER_ENTRY).clamp(FEW_LISTED, MAX_LISTED) as usize
    }

    /// Like [`Self::list`], with those that a walk of `budget` entries finds on other servers.
    pub(crate) fn find(
        &self,
        mdts: &Mdts,
        all_indexed: bool,
        budget: usize,
    ) -> Result<Option<Vec<Location>>> {
        match &self.target {
            Target::Everything => Ok(None),
            Target::ChildrenOf(parents) => mdts.children(parents, budget),
            Target::Paths(patterns) => mdts.matching(patterns, budget),
            // Lustre's own files have the same FIDs on every MDT.
            Target::Fids(fids) if !all_indexed && fids.iter().any(|fid| fid.is_local()) => Ok(None),
            Target::Fids(fids) => {
                let (found, mut fids) = (Mutex::new(Some(Vec::new())), fids.clone());
                if mdts.has_remote() {
                    fids.retain(|&fid| !mdts.is_remote(fid).unwrap_or(false));
                }
                let share = fids.len().div_ceil(mdts.options.threads.max(1));
                mdts.options.in_parallel(fids.chunks(share.clamp(256, 8192)), |fids| {
                    let located = mdts.locate(fids, Needs::NOTHING)?;
                    let mut found = found.lock();
                    found.take_if(|_| {
                        located.missing().iter().any(|&it| located.doubtful[it] || !all_indexed)
                    });
                    if let Some(found) = &mut *found {
                        found.extend((0..fids.len()).filter_map(|it| Some(located.inode(it)?.at)));
                    }
                    Ok(())
                })?;
                let mut found = found.into_inner();
                found.iter_mut().for_each(|found| found.sort_unstable());
                Ok(found)
            }
        }
    }

    /// The groups to read. The devices take turns, so that all are kept busy.
    pub(super) fn groups(&self, mdts: &Mdts) -> impl Iterator<Item = GroupPart> + use<> {
        let ranges = self.inodes.clone().unwrap_or_else(|| std::iter::once(0..u64::MAX).collect());
        let mut devices: VecDeque<_> = (mdts.enumerate())
            .filter(|(_, mdt)| self.includes(mdt))
            .map(|(position, mdt)| {
                let superblock = mdt.fs.superblock();
                let (per_group, count) =
                    (u64::from(superblock.inodes_per_group), superblock.group_count);
                ranges.clone().into_iter().flat_map(move |inodes| {
                    let first = inodes.start.saturating_sub(1) / per_group;
                    let end = inodes.end.saturating_sub(1).div_ceil(per_group).min(count.into());
                    (first..end).map(move |it| GroupPart {
                        mdt: position,
                        group: it as u32,
                        inodes: inodes.clone(),
                    })
                })
            })
            .collect();
        std::iter::from_fn(move || {
            loop {
                let mut device = devices.pop_front()?;
                if let Some(part) = device.next() {
                    devices.push_back(device);
                    return Some(part);
                }
            }
        })
    }

    /// Roughly how many inodes will be read.
    pub fn estimate(&self, mdts: &Mdts) -> u64 {
        let wanted = mdts.targets.iter().filter(|mdt| self.includes(mdt));
        let in_ranges = |ranges: &Vec<Range<u64>>| ranges.iter().map(|it| it.end - it.start).sum();
        let most = self.inodes.as_ref().map_or(u64::MAX, in_ranges);
        let all: u64 = wanted.map(|mdt| most.min(mdt.fs.superblock().used_inodes.into())).sum();
        let is_exact = |pattern: &PathPattern| matches!(pattern, PathPattern::Exact(_));
        all.min(match &self.target {
            Target::Everything => all,
            Target::Fids(fids) => fids.len() as u64,
            Target::ChildrenOf(parents) => 100 * parents.len() as u64,
            Target::Paths(patterns) if patterns.iter().all(is_exact) => patterns.len() as u64,
            Target::Paths(_) => all / SCANNED_PER_ENTRY,
        })
    }

    fn includes(&self, mdt: &Volume) -> bool {
        let text = escape(mdt.device.as_bytes());
        !mdt.fs.is_remote()
            && self.devices.as_ref().is_none_or(|devices| devices.iter().any(|it| *it == text))
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.target {
            Target::Everything => write!(f, "table_scan")?,
            Target::Fids(fids) => write!(f, "fid_lookup({})", fids.len())?,
            Target::ChildrenOf(parents) => write!(f, "directory_read({})", parents.len())?,
            Target::Paths(patterns) => write!(f, "path_walk({})", patterns.len())?,
        }
        if let Some(devices) = &self.devices {
            write!(f, ", only_devices=[{}]", devices.join(", "))?;
        }
        match self.inodes.as_deref() {
            None => Ok(()),
            Some([Range { start, end: u64::MAX }]) => write!(f, ", only_ino={start}.."),
            Some([range]) => write!(f, ", only_ino={range:?}"),
            Some(ranges) => write!(f, ", only_ino={} ranges", ranges.len()),
        }
    }
}

//! Object storage targets (OSTs), which alone know the true size of most files.
//!
//! Objects are looked up by name until that has cost a good part of a scan. Then all the OSTs are
//! scanned into a [`Catalogue`]. What that lacks is still looked up, as an object may be newer than
//! the scan, or too old to hold its own FID.

mod catalogue;
mod listing;
mod lookup;
mod merge;
mod ranks;
mod sweep;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use metafusion_ldiskfs::Inode;
use parking_lot::Mutex;

use self::catalogue::Catalogue;
pub use self::listing::OstObjects;
use crate::memory::Claim;
use crate::target::{Kind, Volume, open_files};
use crate::{Error, Options, Peers, Result};

/// A look-up costs about as much as scanning this many objects, between a warm cache and a disk.
const SCANNED_PER_LOOKUP: u64 = 400;
const FREE_LOOKUPS: u64 = 64;

/// An object's identity on its OST.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct ObjectId {
    pub sequence: u64,
    pub id: u64,
}

/// What an object adds to its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct ObjectStat {
    pub size: u64,
    pub blocks: u64,
    /// Its atime, mtime and ctime.
    pub times: [i64; 3],
}

impl ObjectStat {
    #[inline]
    fn of(inode: &Inode, ost: &Volume) -> Self {
        Self {
            size: inode.size(),
            blocks: inode.sectors(ost.fs.superblock().block_size),
            times: [inode.atime(), inode.mtime(), inode.ctime()],
        }
    }
}

#[derive(Default)]
pub(crate) struct Osts {
    /// Ascending.
    indexes: Vec<u32>,
    /// One for each index, unless there are peers.
    pub volumes: Vec<Volume>,
    peers: Option<Arc<dyn Peers>>,
    lookups: AtomicU64,
    /// One for each volume.
    catalogues: OnceLock<Vec<Catalogue>>,
    scanning: Mutex<()>,
}

impl Osts {
    pub fn open(paths: &[impl AsRef<Path>], options: &Options) -> Result<Self> {
        let mut volumes = Volume::open_all(Kind::Ost, open_files(paths, options)?, options)?;
        volumes.sort_by_key(|volume| volume.name.index);
        let indexes = volumes.iter().map(|it| it.name.index).collect();
        Ok(Self { indexes, volumes, ..Self::default() })
    }

    pub fn elsewhere(peers: Arc<dyn Peers>) -> Self {
        Self { indexes: peers.osts(), peers: Some(peers), ..Self::default() }
    }

    /// Whether [`Self::stats`] may wait for a disk.
    pub fn may_block(&self) -> bool {
        self.catalogues.get().is_none_or(|all| all.iter().any(Catalogue::is_spilled))
    }

    pub fn position_of(&self, index: u32) -> Option<usize> {
        let is_here = self.indexes.get(index as usize) == Some(&index);
        is_here.then_some(index as usize).or_else(|| self.indexes.binary_search(&index).ok())
    }

    /// Fills in `stats` for the objects that exist. Each OST has a list of the objects wanted, with
    /// their places in `stats`. Returns how many were looked up.
    pub fn stats(
        &self,
        options: &Options,
        mut wanted: Vec<Vec<(ObjectId, usize)>>,
        stats: &mut [Option<ObjectStat>],
    ) -> Result<u64> {
        if let Some(peers) = &self.peers {
            let by_ost = self.indexes.iter().zip(&wanted);
            let objects: Vec<_> =
                by_ost.flat_map(|(&ost, it)| it.iter().map(move |it| (ost, it.0))).collect();
            let found = peers.objects(&objects).map_err(Error::Caller)?;
            wanted.iter().flatten().zip(found).for_each(|(it, stat)| stats[it.1] = stat);
            return Ok(0);
        }
        let count = wanted.iter().map(Vec::len).sum::<usize>() as u64;
        let objects = self.volumes.iter().map(|it| u64::from(it.fs.superblock().used_inodes));
        let budget = FREE_LOOKUPS + objects.sum::<u64>() / SCANNED_PER_LOOKUP;
        if self.lookups.fetch_add(count, Relaxed) + count > budget {
            for (catalogue, wanted) in self.catalogues(options)?.iter().zip(&mut wanted) {
                catalogue.find(wanted, stats)?;
                wanted.retain(|&(_, place)| stats[place].is_none());
            }
        }
        let looked_up = wanted.iter().map(Vec::len).sum::<usize>() as u64;
        for (ost, wanted) in self.volumes.iter().zip(&mut wanted) {
            lookup::find(ost, wanted, stats)?;
        }
        Ok(looked_up)
    }

    fn catalogues(&self, options: &Options) -> Result<&[Catalogue]> {
        let _turn = self.scanning.lock();
        if self.catalogues.get().is_none() {
            let (store, done) =
                (catalogue::Store::new(Claim::new(options.memory.clone())), Mutex::new(Vec::new()));
            options.in_parallel(self.volumes.iter(), |ost| {
                let catalogue = Catalogue::of(ost, &store)?;
                done.lock().push((ost.name.index, catalogue));
                Ok(())
            })?;
            let mut done = done.into_inner();
            done.sort_by_key(|&(index, _)| index);
            let _ = self.catalogues.set(done.into_iter().map(|it| it.1).collect());
        }
        Ok(self.catalogues.get().map_or(&[], Vec::as_slice))
    }
}

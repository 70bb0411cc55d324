//! Where the blocks of every directory are, noted as a scan passes them.
//!
//! One file with more names than its link attribute holds sends a scan through all directories.
//! With the atlas, that needs no second pass over the inode tables.

use metafusion_ldiskfs::{Chunk, Entry, FileType, Inode, Listing};
use parking_lot::Mutex;

use super::entries::DIRECTORIES_PER_BATCH;
use crate::memory::Claim;
use crate::records::Location;
use crate::{Mdts, Result};

/// The map of a longer directory may lie outside its inode, and cost a read.
const MAX_MAPPED_BLOCKS: u64 = 4;

pub struct Atlas {
    /// By MDT, the listing that is being filled. Its tags are inode numbers.
    open: Vec<Listing>,
    full: Vec<(u16, Listing)>,
    unmapped: Vec<Location>,
    bytes: usize,
    claims: Vec<Claim>,
}

impl Atlas {
    pub fn new(mdts: &Mdts) -> Self {
        let open = mdts.targets.iter().map(|_| Listing::default()).collect();
        Self { open, full: Vec::new(), unmapped: Vec::new(), bytes: 0, claims: vec![mdts.claim()] }
    }

    /// Notes the directories of a chunk. Returns false if the memory is better left to others.
    pub fn note(&mut self, mdts: &Mdts, mdt: u16, chunk: &Chunk<u16>) -> bool {
        let (fs, listing) = (&mdts.at(mdt).fs, &mut self.open[usize::from(mdt)]);
        let longest = MAX_MAPPED_BLOCKS * fs.superblock().block_size as u64;
        for (number, raw) in chunk.inodes() {
            let inode = Inode::parse(number, raw).ok().flatten();
            if let Some(inode) = inode.filter(|it| it.file_type() == FileType::Directory)
                && (inode.size() > longest || listing.add(fs, &inode, number).is_err())
            {
                self.unmapped.push(Location { mdt, inode: number });
                self.bytes += size_of::<Location>();
            }
        }
        if listing.run_count() < DIRECTORIES_PER_BATCH {
            return true;
        }
        self.bytes += listing.shrink();
        self.full.push((mdt, std::mem::take(listing)));
        // What a query cannot do without must still find room.
        self.claims[0].grow_to(self.bytes).is_ok() && mdts.claim().grow(4 * self.bytes).is_ok()
    }

    /// Adds the directories that another thread noted.
    pub fn join(mut self, other: Self) -> Self {
        self.full.extend(other.full.into_iter().chain((0..).zip(other.open)));
        self.unmapped.extend(other.unmapped);
        self.claims.extend(other.claims);
        self
    }

    /// At least the directories with an entry that `is_wanted`, or that are damaged.
    pub fn holders(
        &mut self,
        mdts: &Mdts,
        is_wanted: impl Fn(Location, &Entry) -> bool + Sync,
    ) -> Result<Vec<Location>> {
        self.full.extend((0..).zip(std::mem::take(&mut self.open)));
        let holders = Mutex::new(self.unmapped.clone());
        mdts.options.in_parallel(self.full.iter_mut(), |(mdt, listing)| {
            let (at, device) = (|inode| Location { mdt: *mdt, inode }, mdts.at(*mdt));
            let outcome = listing.visit(&device.fs, |directory, entry| {
                if !entry.is_ok_and(|entry| !is_wanted(at(entry.inode), &entry)) {
                    holders.lock().push(at(directory));
                }
            });
            outcome.map_err(|cause| device.failure(cause))
        })?;
        Ok(holders.into_inner())
    }
}

//! The object index: from a FID to an inode number.

use metafusion_ldiskfs::{self as ldiskfs, Corrupt};

use super::Mdt;
use super::iam::Tree;
use crate::{Fid, Result};

/// A FID, then an inode number and a generation.
type Index<'a> = Tree<'a, 16, 24>;

/// What the index says of a FID. It may be out of date.
#[derive(Clone, Copy)]
pub struct Hit {
    /// The FID's position among those asked for.
    pub position: usize,
    pub inode: u32,
    /// 0 if it was not recorded.
    pub generation: u32,
}

impl Mdt {
    /// Looks up `fids` at `positions`, where they ascend. Gives `None` if the index is missing
    /// or damaged.
    pub fn look_up(&self, fids: &[Fid], positions: &[usize]) -> Result<Option<Vec<Hit>>> {
        let files = &self.landmarks()?.object_indexes;
        self.unless_damaged(self.search(files, fids, positions))
    }

    fn search(
        &self,
        files: &[(u32, u32)],
        fids: &[Fid],
        positions: &[usize],
    ) -> ldiskfs::Result<Vec<Hit>> {
        if !files.len().is_power_of_two()
            || !files.iter().map(|file| file.0).eq(0..files.len() as u32)
        {
            return Err(Corrupt("an object index file is missing").into());
        }
        let mut leaves = Vec::new();
        for mut rest in positions.chunk_by(|&a, &b| fids[a].seq == fids[b].seq) {
            let file = fids[rest[0]].seq as usize & (files.len() - 1);
            let tree = Index::open(&self.fs, files[file].1)?;
            while let Some(&first) = rest.first() {
                let leaf = tree.leaf_for(&fids[first].key().to_be_bytes())?;
                let end = leaf.end.map_or(u128::MAX, u128::from_be_bytes);
                let here;
                (here, rest) =
                    rest.split_at(rest.partition_point(|&at| fids[at].key() < end).max(1));
                leaves.push((leaf.block, here));
            }
        }
        leaves.sort_unstable_by_key(|&(block, _)| block);
        let mut hits = Vec::with_capacity(positions.len());
        self.fs.read_blocks(leaves, |positions, leaf| {
            let key_of = |row: &[u8; 24]| u128::from_be_bytes(row.as_chunks().0[0]);
            let mut rows = Index::rows(leaf)?;
            for &position in positions {
                let key = fids[position].key();
                // Neighbouring FIDs are often asked for together.
                if rows.first().is_some_and(|row| key_of(row) < key) {
                    rows = &rows[rows.partition_point(|row| key_of(row) < key)..];
                }
                if let Some((row, later)) = rows.split_first().filter(|(row, _)| key_of(row) == key)
                {
                    let [inode, generation] =
                        [4, 5].map(|at| u32::from_be_bytes(row.as_chunks().0[at]));
                    hits.push(Hit { position, inode, generation });
                    rows = later;
                }
            }
            Ok(())
        })?;
        Ok(hits)
    }
}

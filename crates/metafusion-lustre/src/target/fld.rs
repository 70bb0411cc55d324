//! The FID location database: which target owns which sequences. Only MDT 0 has all of it.

use std::ops::Range;

use metafusion_ldiskfs as ldiskfs;

use super::iam::Tree;
use super::mdt::{Mdt, get_or_load};
use crate::Result;

/// A key, then the start, end, target index and flags.
type Fld<'a> = Tree<'a, 8, 32>;

const FLAG_OST: u64 = 1;
/// Far more than the ranges of the largest file system.
const MAX_LEAVES: usize = 4096;

/// Sequences that belong to an MDT.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
#[allow(missing_docs)]
pub struct SequenceRange {
    pub sequences: Range<u64>,
    pub mdt: u32,
}

impl Mdt {
    /// The MDT ranges that this target knows of. None, if it has no readable database.
    pub(crate) fn ranges(&self) -> Result<&[SequenceRange]> {
        let ranges = get_or_load(&self.ranges, || match self.landmarks()?.fld {
            Some(inode) => Ok(self.unless_damaged(self.read_ranges(inode))?.unwrap_or_default()),
            None => Ok(Vec::new()),
        });
        Ok(ranges?)
    }

    fn read_ranges(&self, inode: u32) -> ldiskfs::Result<Vec<SequenceRange>> {
        let tree = Fld::open(&self.fs, inode)?;
        let (mut ranges, mut next) = (Vec::new(), Some([0; 8]));
        for _ in 0..MAX_LEAVES {
            let Some(key) = next else { break };
            let leaf = tree.leaf_for(&key)?;
            for row in Fld::rows(&self.fs.block(leaf.block)?)? {
                let [start, end, target] =
                    [1, 2, 3].map(|at| u64::from_be_bytes(row.as_chunks().0[at]));
                if start < end && target & FLAG_OST == 0 {
                    ranges
                        .push(SequenceRange { sequences: start..end, mdt: (target >> 32) as u32 });
                }
            }
            next = leaf.end;
        }
        Ok(ranges)
    }
}

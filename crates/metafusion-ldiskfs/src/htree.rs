//! The hash index of a large directory.

use crate::name_hash::half_md4;
use crate::{Filesystem, Inode, Result};

const INDEX_FLAG: u32 = 0x1000;
const CASEFOLD_FLAG: u32 = 0x4000_0000;
const HALF_MD4: u8 = 1;
/// Where an inner node's index starts, after the unused entry that hides it.
const INNER_INDEX_OFFSET: usize = 8;
/// More blocks than this for one hash means that the index is damaged.
const MAX_CANDIDATES: usize = 64;

impl Filesystem {
    /// The blocks of a directory that can hold `name`, or `None` if all must be searched.
    pub(crate) fn leaves_for(&self, directory: &Inode, name: &[u8]) -> Result<Option<Vec<u64>>> {
        let superblock = self.superblock();
        if matches!(name, b"." | b"..") || directory.size() <= superblock.block_size as u64 {
            return Ok(Some(vec![0]));
        }
        if directory.flags() & (INDEX_FLAG | CASEFOLD_FLAG) != INDEX_FLAG {
            return Ok(None);
        }
        let root = self.file_block(directory, 0)?;
        // The index hides behind `.` and `..`, whose lengths vary with the FIDs that they carry.
        let dots: usize = self.entries(&root).take(2).flatten().map(|dot| dot.used_len).sum();
        let Some([0, 0, 0, 0, HALF_MD4, 8, levels @ 0..=2, _, index @ ..]) = root.get(dots..)
        else {
            return Ok(None);
        };
        let hash = half_md4(name, superblock.hash_seed, superblock.hashes_unsigned);
        let mut blocks = Vec::new();
        let mut sound = push_children(index, hash, &mut blocks).is_some();
        for _ in 0..*levels {
            for node in std::mem::take(&mut blocks) {
                let node = self.file_block(directory, node)?;
                sound &= push_children(&node[INNER_INDEX_OFFSET..], hash, &mut blocks).is_some();
            }
        }
        Ok(sound.then_some(blocks))
    }
}

/// Adds the children of an index node that cover `hash`. `None` if the node is malformed.
fn push_children(index: &[u8], hash: u32, children: &mut Vec<u64>) -> Option<()> {
    let slots = index.as_chunks::<8>().0;
    let split = |slot: &[u8; 8]| {
        let both = u64::from_le_bytes(*slot);
        (both as u32, both >> 32 & 0x0FFF_FFFF)
    };
    // The first slot holds the limit and the count in place of a hash.
    let count = split(slots.first()?).0 >> 16;
    let later = slots.get(1..count as usize)?;
    let first = later.partition_point(|slot| split(slot).0 <= hash);
    // The low bit marks a block that carries on with the hash of the block before.
    let collisions = later[first..].iter().take_while(|slot| split(slot).0 == hash | 1).count();
    if children.len() + collisions >= MAX_CANDIDATES {
        return None;
    }
    children.extend(slots[first..=first + collisions].iter().map(|slot| split(slot).1));
    Some(())
}

//! IAM, the B-tree in a file that Lustre uses for its indexes. Headers are little-endian. Keys
//! and records are big-endian, so keys compare as bytes.

use std::sync::Arc;

use metafusion_ldiskfs::{Buffer, Corrupt, Filesystem, OwnedInode, Result};

const ROOT_MAGIC: u64 = 0xB_EDAB_B1ED;
const ROOT_HEADER_LEN: usize = 16;
const LEAF_MAGIC: u16 = 0x1976;
const POINTER_LEN: usize = 4;
const MAX_LEVELS: u8 = 5;
const MALFORMED: Corrupt = Corrupt("an index file is malformed");

/// A tree with keys of `KEY` bytes, and leaf rows (key and record) of `ROW` bytes.
pub struct Tree<'a, const KEY: usize, const ROW: usize> {
    fs: &'a Filesystem,
    inode: OwnedInode,
    root: Arc<Buffer>,
    inner_levels: u8,
}

/// Where a key would be.
pub struct Leaf<const KEY: usize> {
    /// The leaf's block on the device.
    pub block: u64,
    /// The first key of the next leaf.
    pub end: Option<[u8; KEY]>,
}

impl<'a, const KEY: usize, const ROW: usize> Tree<'a, KEY, ROW> {
    pub fn open(fs: &'a Filesystem, inode: u32) -> Result<Self> {
        let inode = fs.inode(inode)?.ok_or(MALFORMED)?;
        let root = fs.file_block(&inode.view(), 0)?;
        let sizes = [8, 10, 12].map(|at| usize::from(half(&root, at)));
        let inner_levels = root[14];
        let is_sound = root.starts_with(&ROOT_MAGIC.to_le_bytes())
            && sizes == [KEY, ROW - KEY, POINTER_LEN]
            && inner_levels <= MAX_LEVELS;
        if is_sound { Ok(Self { fs, inode, root, inner_levels }) } else { Err(MALFORMED.into()) }
    }

    /// Descends to the leaf for `key`. Freed blocks stay in the file, so there is no other way.
    pub fn leaf_for(&self, key: &[u8; KEY]) -> Result<Leaf<KEY>> {
        let (inode, mut end) = (self.inode.view(), None);
        let mut child = descend(&self.root[ROOT_HEADER_LEN..], key, &mut end).ok_or(MALFORMED)?;
        for _ in 0..self.inner_levels {
            child = descend(&self.fs.file_block(&inode, child)?, key, &mut end).ok_or(MALFORMED)?;
        }
        Ok(Leaf { block: self.fs.map_block(&inode, child)?.ok_or(MALFORMED)?, end })
    }

    /// The rows of a leaf, in the order of their keys.
    #[inline]
    pub fn rows(leaf: &[u8]) -> Result<&[[u8; ROW]], Corrupt> {
        let rows = leaf[4..].as_chunks().0.get(..half(leaf, 2).into());
        rows.filter(|_| half(leaf, 0) == LEAF_MAGIC).ok_or(MALFORMED)
    }
}

/// The child of a node that covers `key`. Narrows `end` to the next child's first key.
fn descend<const KEY: usize>(
    node: &[u8],
    key: &[u8; KEY],
    end: &mut Option<[u8; KEY]>,
) -> Option<u64> {
    // Slot 0 holds the limit and the count, which includes that slot.
    let slot_len = KEY + POINTER_LEN;
    let count = usize::from(half(node, 2));
    let slots = node.get(..count * slot_len).filter(|_| count >= 2)?;
    let slot = |index: usize| slots[index * slot_len..].split_first_chunk::<KEY>();
    let (mut covering, mut after) = (1, count);
    while after - covering > 1 {
        let middle = covering.midpoint(after);
        if slot(middle)?.0 <= key { covering = middle } else { after = middle }
    }
    *end = slot(after).map(|(first, _)| *first).or(*end);
    Some(u32::from_le_bytes(*slot(covering)?.1.first_chunk()?).into())
}

#[inline]
fn half(bytes: &[u8], at: usize) -> u16 {
    u16::from_le_bytes([bytes[at], bytes[at + 1]])
}

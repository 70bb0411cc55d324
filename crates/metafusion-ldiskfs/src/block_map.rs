//! From a file's blocks to the device's, through an extent tree or indirect blocks.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use zerocopy::little_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use crate::{Buffer, Corrupt, Filesystem, Inode, Result};

const EXTENTS_FLAG: u32 = 0x8_0000;
const EXTENT_MAGIC: u16 = 0xF30A;
const MAX_EXTENT_DEPTH: u16 = 5;
/// A longer length marks blocks that are allocated but read as zeros.
const MAX_WRITTEN_LEN: u16 = 32768;
const DIRECT_POINTERS: usize = 12;
const BAD_TREE: Corrupt = Corrupt("its extent tree is malformed");

/// Blocks that follow each other both in a file and on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// The first block's position in the file.
    pub logical: u64,
    /// Its position on the device.
    pub physical: u64,
    /// How many blocks.
    pub len: u64,
}

impl Run {
    pub(crate) fn is_followed_by(self, next: Self) -> bool {
        (self.logical + self.len, self.physical + self.len) == (next.logical, next.physical)
    }
}

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ExtentHeader {
    magic: U16,
    count: U16,
    _capacity: U16,
    depth: U16,
    _generation: U32,
}

/// A leaf holds (length, start high, start low), an index node (child low, child high, unused).
#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct ExtentEntry {
    logical: U32,
    halves: [U16; 4],
}

impl Filesystem {
    /// Visits, in order, the written runs of the blocks `wanted` of a file.
    pub fn visit_runs(
        &self,
        inode: &Inode,
        wanted: Range<u64>,
        visit: impl FnMut(Run),
    ) -> Result<()> {
        let size = inode.size().div_ceil(self.superblock().block_size as u64);
        let wanted = wanted.start..wanted.end.min(size);
        let mut walk = Walk { fs: self, wanted, visit, seen: None, nodes: 0, mapped: 0 };
        match inode.flags() & EXTENTS_FLAG {
            0 => walk.inode_pointers(inode.block_map()),
            _ => walk.extent_node(inode.block_map(), MAX_EXTENT_DEPTH),
        }
    }

    /// Where one block of a file is, or `None` in a hole or past the end.
    pub fn map_block(&self, inode: &Inode, logical: u64) -> Result<Option<u64>> {
        let mut physical = None;
        self.visit_runs(inode, logical..logical + 1, |run| physical = Some(run.physical))?;
        Ok(physical)
    }

    /// One block of a file that has no holes.
    pub fn file_block(&self, inode: &Inode, logical: u64) -> Result<Arc<Buffer>> {
        self.block(self.written_block(inode, logical)?)
    }

    pub(crate) fn written_block(&self, inode: &Inode, logical: u64) -> Result<u64> {
        Ok(self.map_block(inode, logical)?.ok_or(Corrupt("one of its blocks is missing"))?)
    }

    /// Fills `buffer` from the start of a file's block `first`. Holes read as zeros.
    pub fn read_file(&self, inode: &Inode, first: u64, buffer: &mut [u8]) -> Result<()> {
        let (block_size, mut runs) = (self.superblock().block_size, Vec::new());
        let wanted = first..first + buffer.len().div_ceil(block_size) as u64;
        self.visit_runs(inode, wanted, |run| runs.push(run))?;
        buffer.fill(0);
        let blocks = |run: Run| (0..run.len).map(move |at| (run.physical + at, run.logical + at));
        self.read_blocks(runs.into_iter().flat_map(blocks), |logical, block| {
            let rest = &mut buffer[(logical - first) as usize * block_size..];
            let len = rest.len().min(block_size);
            rest[..len].copy_from_slice(&block[..len]);
            Ok(())
        })
    }

    /// Replaces `contents` with the first `len` bytes of a small file that has no holes.
    pub fn read_start(&self, inode: &Inode, len: usize, contents: &mut Vec<u8>) -> Result<()> {
        contents.clear();
        for logical in 0..len.div_ceil(self.superblock().block_size) {
            contents.extend_from_slice(&self.file_block(inode, logical as u64)?);
        }
        contents.truncate(len);
        Ok(())
    }

    /// What a symbolic link points to. `scratch` receives a target too long for the inode.
    pub fn symlink_target<'a>(
        &self,
        inode: &Inode<'a>,
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a [u8]> {
        match inode.size() {
            len @ ..60 => Ok(&inode.block_map()[..len as usize]),
            len if len <= self.superblock().block_size as u64 => {
                self.read_start(inode, len as usize, scratch)?;
                Ok(scratch)
            }
            _ => Err(Corrupt("its link target is longer than a block").into()),
        }
    }
}

struct Walk<'a, F> {
    fs: &'a Filesystem,
    /// Its start advances with each run, so that runs can neither overlap nor go back.
    wanted: Range<u64>,
    visit: F,
    /// The nodes entered, kept once there are more than one look-up needs.
    seen: Option<HashSet<u64>>,
    nodes: u16,
    mapped: u64,
}

impl<F: FnMut(Run)> Walk<'_, F> {
    fn emit(&mut self, logical: u64, physical: u64, len: u64) -> Result<()> {
        let superblock = self.fs.superblock();
        let (start, end) = (logical.max(self.wanted.start), (logical + len).min(self.wanted.end));
        if start < end {
            superblock.check_blocks(physical, len)?;
            self.wanted.start = end;
            self.mapped += end - start;
            if self.mapped > superblock.block_count {
                return Err(Corrupt("it claims more blocks than the device has").into());
            }
            (self.visit)(Run {
                logical: start,
                physical: physical + start - logical,
                len: end - start,
            });
        }
        Ok(())
    }

    /// Reads a node. One that is shared could make the walk take for ever.
    fn enter(&mut self, block: u64) -> Result<Arc<Buffer>> {
        self.nodes = self.nodes.saturating_add(1);
        if self.nodes > MAX_EXTENT_DEPTH && !self.seen.get_or_insert_default().insert(block) {
            return Err(Corrupt("its block map loops").into());
        }
        self.fs.block(block)
    }

    fn extent_node(&mut self, node: &[u8], max_depth: u16) -> Result<()> {
        let (header, rest) = ExtentHeader::ref_from_prefix(node).map_err(|_| BAD_TREE)?;
        let (entries, _) =
            <[ExtentEntry]>::ref_from_prefix_with_elems(rest, header.count.get().into())
                .map_err(|_| BAD_TREE)?;
        let depth = header.depth.get();
        if header.magic != EXTENT_MAGIC || depth > max_depth {
            return Err(BAD_TREE.into());
        }
        let first = entries.partition_point(|it| u64::from(it.logical.get()) <= self.wanted.start);
        for entry in &entries[first.saturating_sub(1)..] {
            let logical = u64::from(entry.logical.get());
            if logical >= self.wanted.end {
                break;
            }
            let [a, b, c, d] = entry.halves.map(|half| u64::from(half.get()));
            if depth > 0 {
                let child = self.enter(a | b << 16 | c << 32)?;
                self.extent_node(&child, depth - 1)?;
            } else if a <= MAX_WRITTEN_LEN.into() {
                self.emit(logical, c | d << 16 | b << 32, a)?;
            }
        }
        Ok(())
    }

    fn inode_pointers(&mut self, map: &[u8; 60]) -> Result<()> {
        let (direct, indirect) = map.split_at(4 * DIRECT_POINTERS);
        self.pointers(direct, 0, 1)?;
        let (mut first, mut span) = (DIRECT_POINTERS as u64, 1);
        for pointer in indirect.chunks(4) {
            span *= self.pointers_per_block();
            self.pointers(pointer, first, span)?;
            first += span;
        }
        Ok(())
    }

    /// Follows pointers that each cover `span` blocks of the file, from block `first` on.
    fn pointers(&mut self, pointers: &[u8], first: u64, span: u64) -> Result<()> {
        let skip = self.wanted.start.saturating_sub(first) / span;
        for (index, &pointer) in pointers.as_chunks().0.iter().enumerate().skip(skip as usize) {
            let logical = first + index as u64 * span;
            match u64::from(u32::from_le_bytes(pointer)) {
                _ if logical >= self.wanted.end => break,
                0 => {}
                block if span == 1 => self.emit(logical, block, 1)?,
                block => {
                    let child = self.enter(block)?;
                    self.pointers(&child, logical, span / self.pointers_per_block())?;
                }
            }
        }
        Ok(())
    }

    fn pointers_per_block(&self) -> u64 {
        self.fs.superblock().block_size as u64 / 4
    }
}

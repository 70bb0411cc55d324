//! Streams the used parts of inode tables.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::disk::Disk;
use crate::group::is_set;
use crate::read_queue::ReadQueue;
use crate::{Buffer, Filesystem, Result};

/// Large enough to stream from a disk, small enough to be decoded from the core's own cache.
const CHUNK_BYTES: usize = 256 << 10;
/// Free inodes that span less than this are read with their neighbours.
const MAX_GAP_BYTES: usize = 32 << 10;
const CHUNKS_IN_FLIGHT: usize = 16;

struct Part<T> {
    tag: T,
    bitmap: Arc<Buffer>,
    /// The number of the group's first inode.
    base: u32,
    /// The wanted indexes within the group.
    indexes: Range<u32>,
    /// Where the first of them is in the bytes read.
    start: usize,
    inode_size: usize,
}

/// Reads ahead through the groups that it is given, each with a tag of the caller's.
pub struct TableReader<T> {
    queue: ReadQueue<Part<T>>,
    /// The disk, offset and length of reads that wait for room in the queue.
    planned: VecDeque<(Arc<Disk>, u64, usize, Part<T>)>,
}

impl<T> Default for TableReader<T> {
    fn default() -> Self {
        Self { queue: ReadQueue::default(), planned: VecDeque::new() }
    }
}

impl<T: Copy> TableReader<T> {
    /// Whether another group is needed to keep the device busy.
    pub fn wants_group(&self) -> bool {
        let ahead = if self.is_warm() { 2 } else { CHUNKS_IN_FLIGHT };
        self.queue.len() + self.planned.len() < ahead
    }

    /// Whether reads are being answered from memory, so that the next is unlikely to wait.
    pub fn is_warm(&self) -> bool {
        self.queue.is_warm()
    }

    /// Plans the reads for the inodes of group `number` that are in use and within `wanted`.
    pub fn add_group(
        &mut self,
        fs: &Filesystem,
        number: u32,
        wanted: Range<u64>,
        tag: T,
    ) -> Result<()> {
        let superblock = fs.superblock();
        let (block_size, inode_size) = (superblock.block_size, superblock.inode_size);
        let group = fs.group(number)?;
        let base = number * superblock.inodes_per_group + 1;
        let index_of =
            |inode: u64| inode.saturating_sub(base.into()).min(group.initialised.into()) as u32;
        let indexes = index_of(wanted.start)..index_of(wanted.end);
        if indexes.is_empty() {
            return Ok(());
        }
        let bitmap = fs.block(group.bitmap_block)?;
        let mut used = indexes.filter(|&index| is_set(&bitmap, index)).peekable();
        while let Some(&first) = used.peek() {
            let start = first as usize * inode_size % block_size;
            let limit = first + ((CHUNK_BYTES - start) / inode_size) as u32;
            let max_step = (MAX_GAP_BYTES / inode_size) as u32 + 1;
            let mut last = first;
            while let Some(index) = used.next_if(|&it| it < limit && it - last <= max_step) {
                last = index;
            }
            let offset = fs.offset_of(group.table_block) + (first as usize * inode_size - start) as u64;
            let len = (start + (last + 1 - first) as usize * inode_size).next_multiple_of(block_size);
            let bitmap = Arc::clone(&bitmap);
            let part = Part { tag, bitmap, base, indexes: first..last + 1, start, inode_size };
            self.planned.push_back((Arc::clone(&fs.disk), offset, len, part));
        }
        Ok(())
    }

    /// The next stretch of inodes with its group's tag, or `None` when all are read.
    pub fn next_chunk(&mut self) -> Option<(T, Result<Chunk<'_, T>>)> {
        while self.queue.len() < CHUNKS_IN_FLIGHT
            && let Some((disk, offset, len, part)) = self.planned.pop_front()
        {
            self.queue.push(&disk, offset, len, part);
        }
        let (part, bytes) = self.queue.pop()?;
        Some((part.tag, bytes.map(|bytes| Chunk { bytes: &bytes[part.start..], part })))
    }
}

/// A stretch of one inode table.
pub struct Chunk<'a, T> {
    bytes: &'a [u8],
    part: Part<T>,
}

impl<'a, T> Chunk<'a, T> {
    /// The number and bytes of each inode that the bitmap marks as used.
    #[inline]
    pub fn inodes(&self) -> impl Iterator<Item = (u32, &'a [u8])> {
        let (bitmap, base): (&[u8], _) = (&self.part.bitmap, self.part.base);
        (self.part.indexes.clone())
            .zip(self.bytes.chunks_exact(self.part.inode_size))
            .filter(move |&(index, _)| is_set(bitmap, index))
            .map(move |(index, raw)| (base + index, raw))
    }
}

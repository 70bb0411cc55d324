//! Streams the used parts of inode tables.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::buffer::HUGE_PAGE;
use crate::group::is_set;
use crate::read_queue::ReadQueue;
use crate::{Buffer, Corrupt, Filesystem, Result};

/// A chunk should be decoded while it is in the core's own cache. A buffered read is one chunk.
const CHUNK_BYTES: usize = 128 << 10;
/// Each request to a disk has a cost of its own.
const DIRECT_READ_BYTES: usize = HUGE_PAGE;
/// Free inodes that span less than this are read with their neighbours.
const MAX_GAP_BYTES: usize = 32 << 10;
const BYTES_IN_FLIGHT: usize = 5 << 20;
const READS_IN_FLIGHT: usize = 32;
const CACHE_LINE: usize = 64;

/// Some inodes of one group.
#[derive(Clone)]
struct Part<T> {
    tag: T,
    fs: Arc<Filesystem>,
    bitmap: Arc<Buffer>,
    table_block: u64,
    /// The number of the group's first inode.
    base: u32,
    indexes: Range<u32>,
}

impl<T: Clone> Part<T> {
    /// Splits off the next used inodes that one read of `max_bytes` can bring.
    fn take_chunk(&mut self, max_bytes: usize) -> Option<Self> {
        let superblock = self.fs.superblock();
        let is_used = |&index: &u32| is_set(&self.bitmap, index);
        let first = self.indexes.clone().find(is_used)?;
        let room = max_bytes - first as usize * superblock.inode_size % superblock.block_size;
        let limit = self.indexes.end.min(first + (room / superblock.inode_size) as u32);
        let max_step = (MAX_GAP_BYTES / superblock.inode_size) as u32 + 1;
        let mut end = first + 1;
        // Looking from the far end of each step finds a used inode at once in a full table.
        while let Some(index) = (end..limit.min(end + max_step)).rfind(is_used) {
            end = index + 1;
        }
        self.indexes.start = end;
        Some(Self { indexes: first..end, ..self.clone() })
    }

    /// Where the inodes are within their table, and the whole blocks around them.
    fn bytes(&self) -> (Range<usize>, Range<usize>) {
        let superblock = self.fs.superblock();
        let [start, end] =
            [self.indexes.start, self.indexes.end].map(|it| it as usize * superblock.inode_size);
        (
            start..end,
            start - start % superblock.block_size..end.next_multiple_of(superblock.block_size),
        )
    }
}

/// Reads ahead through the groups that it is given, each with a tag of the caller's.
pub struct TableReader<T> {
    unread: VecDeque<Part<T>>,
    queue: ReadQueue<Part<T>>,
    bytes_queued: usize,
    /// What is left of the last read, and where that read starts within its table.
    current: Option<(Part<T>, usize)>,
}

impl<T> Default for TableReader<T> {
    fn default() -> Self {
        Self {
            unread: VecDeque::new(),
            queue: ReadQueue::default(),
            bytes_queued: 0,
            current: None,
        }
    }
}

impl<T: Copy> TableReader<T> {
    /// Whether another group is needed to keep the device busy.
    pub fn wants_group(&mut self) -> bool {
        self.fill_queue();
        self.has_room()
    }

    /// Whether a read has waited for a disk since the last call, so that the next may too.
    pub fn take_waited(&mut self) -> bool {
        self.queue.take_waited()
    }

    /// Adds the inodes of group `number` that are in use and within `wanted`.
    ///
    /// After [`Error::Corrupt`](crate::Error::Corrupt) they have been added, but some are missing.
    pub fn add_group(
        &mut self,
        fs: &Arc<Filesystem>,
        number: u32,
        wanted: Range<u64>,
        tag: T,
    ) -> Result<()> {
        let group = fs.group(number)?;
        let base = number * fs.superblock().inodes_per_group + 1;
        let index_of =
            |inode: u64| inode.saturating_sub(base.into()).min(group.initialised.into()) as u32;
        let indexes = index_of(wanted.start)..index_of(wanted.end);
        if !indexes.is_empty() {
            let (bitmap, table_block) = (fs.block(group.bitmap_block)?, group.table_block);
            let marked: u32 = bitmap
                .iter()
                .take(fs.superblock().inodes_per_group as usize / 8)
                .map(|byte| byte.count_ones())
                .sum();
            self.unread.push_back(Part {
                tag,
                fs: Arc::clone(fs),
                bitmap,
                table_block,
                base,
                indexes,
            });
            // While the file system is mounted, the two are written at different times.
            if marked < group.used && !fs.superblock().needs_recovery() {
                return Err(Corrupt(
                    "its group's bitmap lacks inodes that the descriptor counts as used",
                )
                .into());
            }
        }
        Ok(())
    }

    /// The next stretch of inodes with its group's tag, or `None` when all are read.
    pub fn next_chunk(&mut self) -> Option<(T, Result<Chunk<'_, T>>)> {
        loop {
            if let Some((rest, start)) = &mut self.current
                && let Some(part) = rest.take_chunk(CHUNK_BYTES)
            {
                let (inodes, _) = part.bytes();
                let chunk = Chunk {
                    bytes: &self.queue.current()[inodes.start - *start..][..inodes.len()],
                    part,
                };
                if self.queue.is_in_background() {
                    chunk.pull_into_cache();
                }
                return Some((chunk.part.tag, Ok(chunk)));
            }
            self.fill_queue();
            let (part, outcome) = self.queue.pop()?;
            if let Err(error) = outcome {
                return Some((part.tag, Err(error)));
            }
            let (_, blocks) = part.bytes();
            self.bytes_queued -= blocks.len();
            self.current = Some((part, blocks.start));
        }
    }

    fn has_room(&self) -> bool {
        match self.queue.is_in_background() {
            false => self.queue.len() == 0,
            true => self.queue.len() < READS_IN_FLIGHT && self.bytes_queued < BYTES_IN_FLIGHT,
        }
    }

    fn fill_queue(&mut self) {
        while self.has_room()
            && let Some(part) = self.unread.front_mut()
        {
            let is_direct = self.queue.is_in_background() && !part.fs.disk.reads_ahead();
            let max_bytes = if is_direct { DIRECT_READ_BYTES } else { CHUNK_BYTES };
            let Some(chunk) = part.take_chunk(max_bytes) else {
                self.unread.pop_front();
                continue;
            };
            let (_, blocks) = chunk.bytes();
            self.bytes_queued += blocks.len();
            let offset = part.fs.offset_of(part.table_block) + blocks.start as u64;
            let is_streaming = blocks.len() + MAX_GAP_BYTES >= max_bytes;
            self.queue.push(&part.fs.disk, offset, blocks.len(), is_streaming, chunk);
        }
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
            .zip(self.bytes.chunks_exact(self.part.fs.superblock().inode_size))
            .filter(move |&(index, _)| is_set(bitmap, index))
            .map(move |(index, raw)| (base + index, raw))
    }

    /// Touches both ends of each inode, where its fields and attributes are. Bytes that a disk
    /// or another core delivered are far away, and these loads overlap where a parser's cannot.
    fn pull_into_cache(&self) {
        let ends = |raw: &[u8]| {
            let lines = (0..raw.len().min(256)).step_by(CACHE_LINE);
            lines.fold(0, |sum, at| sum ^ raw[at] ^ raw[raw.len() - 1 - at])
        };
        let inodes = self.bytes.chunks_exact(self.part.fs.superblock().inode_size);
        std::hint::black_box(inodes.fold(0, |sum, raw| sum ^ ends(raw)));
    }
}

use std::collections::VecDeque;
use std::collections::vec_deque::Drain;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;

use crate::disk::Disk;
use crate::features::INCOMPAT_RECOVER;
use crate::group::{descriptor_position, is_set};
use crate::journal::Journal;
use crate::read_queue::ReadQueue;
use crate::{
    Buffer, Device, Error, FileDevice, Group, Inode, IoMode, OwnedInode, Result, Superblock,
};

const CACHE_SHARDS: usize = 16;
const BLOCKS_PER_SHARD: usize = 128;
/// Reading this many unwanted blocks costs less than another request to the page cache, and to
/// a disk.
const MAX_GAP_BLOCKS: [u64; 2] = [2, 15];
const MAX_READ_BYTES: u64 = 256 << 10;
const READS_IN_FLIGHT: usize = 32;

/// Whether the blocks of a look-up will soon be wanted again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reuse {
    /// They are kept.
    Likely,
    /// They are not kept if the page cache has them.
    Unlikely,
}

/// An ext4 or ldiskfs file system, open for reading from many threads.
pub struct Filesystem {
    pub(crate) disk: Arc<Disk>,
    superblock: Superblock,
    /// Blocks that look-ups come back to: descriptors, bitmaps and the upper levels of trees.
    cache: [Mutex<HashMap<u64, Arc<Buffer>>>; CACHE_SHARDS],
}

impl Filesystem {
    /// Opens a block device or an image file.
    pub fn open(path: impl AsRef<Path>, mode: IoMode) -> Result<Self> {
        Self::new(FileDevice::open(path.as_ref(), mode)?)
    }

    /// Reads and checks the superblock, and nothing else.
    pub fn new(device: impl Device) -> Result<Self> {
        let disk = Disk::new(device);
        Ok(Self { superblock: Superblock::read(&disk)?, disk, cache: Default::default() })
    }

    /// The file system as it will be once its journal is replayed. Nothing is written.
    ///
    /// Every later read holds at least the changes that were committed before this call.
    pub fn with_journal(self) -> Result<Self> {
        if !self.superblock.needs_recovery() || self.disk.raw.device.is_ahead_of_journal() {
            return Ok(self);
        }
        let _ = self.disk.journal.set(Journal::open(&self)?);
        let mut superblock = Superblock::read(&self.disk)?;
        superblock.incompat |= INCOMPAT_RECOVER;
        Ok(Self { superblock, disk: self.disk, cache: Default::default() })
    }

    /// The geometry and identity.
    #[inline]
    pub fn superblock(&self) -> &Superblock {
        &self.superblock
    }

    /// The length of the device.
    pub fn device_size(&self) -> u64 {
        self.disk.size()
    }

    /// Whether each read crosses a network.
    pub fn is_remote(&self) -> bool {
        self.disk.raw.device.is_remote()
    }

    /// Some bytes of the device, with the journal's changes.
    pub fn read_device(&self, offset: u64, len: usize) -> Result<Vec<u8>> {
        Ok(self.disk.read_new(offset, len)?.to_vec())
    }

    /// How many bytes have been read from the device.
    pub fn bytes_read(&self) -> u64 {
        self.disk.bytes_read()
    }

    /// Whether any bytes have been missing from the page cache, so that more may be.
    pub fn has_waited(&self) -> bool {
        self.disk.has_waited()
    }

    /// Makes every later read fail with [`Error::Cancelled`], on all threads.
    pub fn cancel(&self) {
        self.disk.cancel();
    }

    /// One block, through the cache.
    pub fn block(&self, number: u64) -> Result<Arc<Buffer>> {
        let shard = &self.cache[number as usize % CACHE_SHARDS];
        let lock = || shard.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(block) = lock().get(&number) {
            return Ok(Arc::clone(block));
        }
        self.superblock.check_blocks(number, 1)?;
        let block =
            Arc::new(self.disk.read_new(self.offset_of(number), self.superblock.block_size)?);
        let mut blocks = lock();
        if blocks.len() == BLOCKS_PER_SHARD {
            blocks.clear();
        }
        blocks.insert(number, Arc::clone(&block));
        Ok(block)
    }

    pub(crate) fn part_of_block(
        &self,
        number: u64,
        part: Range<usize>,
        reuse: Reuse,
    ) -> Result<Vec<u8>> {
        self.superblock.check_blocks(number, 1)?;
        let mut bytes = vec![0; part.len()];
        if reuse == Reuse::Likely
            || !self.disk.read_cached(&mut bytes, self.offset_of(number) + part.start as u64)
        {
            bytes.copy_from_slice(&self.block(number)?[part]);
        }
        Ok(bytes)
    }

    /// Reads many blocks, merging neighbours and keeping several requests in flight. They are
    /// visited in the order given, which should be ascending.
    pub fn read_blocks<T>(
        &self,
        blocks: impl IntoIterator<Item = (u64, T)>,
        mut visit: impl FnMut(T, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let block_size = self.superblock.block_size;
        self.read_merged(blocks, |mut tags, bytes| {
            tags.try_for_each(|(start, tag)| visit(tag, &bytes[start..start + block_size]))
        })
    }

    /// Visits the bytes of each request, with the tags of its blocks and where they start.
    fn read_merged<T>(
        &self,
        blocks: impl IntoIterator<Item = (u64, T)>,
        mut visit: impl FnMut(Drain<(usize, T)>, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let block_size = self.superblock.block_size;
        let max_blocks = MAX_READ_BYTES / block_size as u64;
        let max_gap = MAX_GAP_BLOCKS[usize::from(self.disk.has_waited())];
        let mut blocks = blocks.into_iter().peekable();
        let mut queue = ReadQueue::default();
        let mut tags = VecDeque::new();
        loop {
            while queue.len() < READS_IN_FLIGHT
                && let Some(&(first, _)) = blocks.peek()
            {
                let (mut last, before) = (first, tags.len());
                while let Some((block, tag)) = blocks.next_if(|&(block, _)| {
                    block >= last && block - last <= max_gap + 1 && block - first < max_blocks
                }) {
                    last = block;
                    tags.push_back(((block - first) as usize * block_size, tag));
                }
                let count = last - first + 1;
                self.superblock.check_blocks(first, count)?;
                let len = count as usize * block_size;
                queue.push(&self.disk, self.offset_of(first), len, false, tags.len() - before);
            }
            let Some((count, bytes)) = queue.pop() else { return Ok(()) };
            visit(tags.drain(..count), bytes?)?;
        }
    }

    /// The descriptor of a block group.
    pub fn group(&self, number: u32) -> Result<Group> {
        let (block, offset) = descriptor_position(number, &self.superblock);
        let in_group = |cause| Error::CorruptGroup { group: number, cause };
        self.superblock.check_blocks(block, 1).map_err(in_group)?;
        let raw = &self.block(block)?[offset..offset + self.superblock.descriptor_size];
        Group::parse(raw, number, &self.superblock).map_err(in_group)
    }

    /// One inode, or `None` if it is not in use.
    pub fn inode(&self, number: u32) -> Result<Option<OwnedInode>> {
        self.inode_with(number, Reuse::Likely)
    }

    /// Like [`Self::inode`], with a hint.
    pub fn inode_with(&self, number: u32, reuse: Reuse) -> Result<Option<OwnedInode>> {
        let Some(&(block, (_, offset))) = self.slots(&[number])?.first() else { return Ok(None) };
        let raw = self.part_of_block(block, offset..offset + self.superblock.inode_size, reuse)?;
        Ok(Inode::parse(number, &raw)?.map(Inode::to_owned))
    }

    /// Visits the number and bytes of those of `numbers`, which should ascend, that the bitmap
    /// marks as used. Neighbours come together.
    pub fn read_inodes(
        &self,
        numbers: &[u32],
        mut visit: impl FnMut(&[(u32, &[u8])]),
    ) -> Result<()> {
        let inode_size = self.superblock.inode_size;
        self.read_merged(self.slots(numbers)?, |slots, bytes| {
            let inode = |(block, (number, offset)): (usize, (u32, usize))| {
                (number, &bytes[block + offset..][..inode_size])
            };
            visit(&slots.map(inode).collect::<Vec<_>>());
            Ok(())
        })
    }

    /// The block, number and offset of each used inode among `numbers`.
    fn slots(&self, numbers: &[u32]) -> Result<Vec<(u64, (u32, usize))>> {
        let Superblock { block_size, inode_size, inodes_per_group, .. } = self.superblock;
        let mut slots = Vec::with_capacity(numbers.len());
        let mut rest = numbers;
        while let Some(&number) = rest.first() {
            let Some((group, index)) = self.superblock.place(number) else {
                rest = &rest[1..];
                continue;
            };
            let index_of = |other: u32| other.wrapping_sub(number - index);
            let count = rest.iter().take_while(|&&it| index_of(it) < inodes_per_group).count();
            let (group, members) = (self.group(group)?, &rest[..count]);
            rest = &rest[count..];
            if group.initialised == 0 {
                continue;
            }
            let bitmap = self.block(group.bitmap_block)?;
            for &member in members {
                let index = index_of(member);
                if index < group.initialised && is_set(&bitmap, index) {
                    let offset = index as usize * inode_size;
                    let block = group.table_block + (offset >> block_size.ilog2()) as u64;
                    slots.push((block, (member, offset & (block_size - 1))));
                }
            }
        }
        Ok(slots)
    }

    pub(crate) fn offset_of(&self, block: u64) -> u64 {
        block * self.superblock.block_size as u64
    }
}

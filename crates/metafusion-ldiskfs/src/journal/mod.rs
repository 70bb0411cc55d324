//! Lays the committed transactions of the jbd2 journal over the device, as recovery would.
//!
//! Only the log's descriptors are read at the start. A block's newest copy is read when the block is.
//!
//! On a mounted device the log's tail moves, and the space behind it is used again. So a copy counts
//! only if the tail has not passed it once it is read. Nor does a passed copy mean that the block is
//! in place: a later transaction may have taken it over. So the index then catches up with the log.

mod format;
mod log;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{PoisonError, RwLock};

use self::format::{Position, is_before};
use self::log::{Log, Logged};
use crate::disk::RawDisk;
use crate::{Error, Filesystem, Result};

/// A log that outruns this many reads in a row cannot be followed.
const MAX_TRIES: usize = 100;
const TOO_FAST: Error =
    Error::CorruptJournal(crate::Corrupt("it moves faster than it can be read"));

pub(crate) struct Journal {
    log: Log,
    index: RwLock<Index>,
}

struct Index {
    /// The newest copy of each block.
    blocks: BTreeMap<u64, Logged>,
    /// Where the next transaction will be. `None` while the log is empty.
    head: Option<Position>,
}

impl Journal {
    pub fn open(fs: &Filesystem) -> Result<Self> {
        let index = RwLock::new(Index { blocks: BTreeMap::new(), head: None });
        let journal = Self { log: Log::open(fs)?, index };
        journal.catch_up(&fs.disk.raw).map(|()| journal)
    }

    /// Drops what the tail has passed, and adds what has been committed since the last call.
    fn catch_up(&self, disk: &RawDisk) -> Result<()> {
        let Index { blocks, head } =
            &mut *self.index.write().unwrap_or_else(PoisonError::into_inner);
        for _ in 0..MAX_TRIES {
            let Some(tail) = self.log.tail(disk)? else {
                (*blocks, *head) = (BTreeMap::new(), None);
                return Ok(());
            };
            blocks.retain(|_, copy| !is_before(copy.sequence, tail.sequence));
            let head = head.insert(head.filter(|it| !it.is_behind(Some(tail))).unwrap_or(tail));
            let outcome = self.log.replay(disk, head, blocks);
            // If the tail overtook us, the log did not end there, but was written over.
            if !head.is_behind(self.log.tail(disk)?) {
                return outcome;
            }
        }
        Err(TOO_FAST)
    }

    fn copies_within(&self, offset: u64, len: usize) -> Vec<(u64, Logged)> {
        let size = self.log.block_size as u64;
        let wanted = offset / size..(offset + len as u64).div_ceil(size);
        let index = self.index.read().unwrap_or_else(PoisonError::into_inner);
        index.blocks.range(wanted).map(|(&block, &copy)| (block * size, copy)).collect()
    }

    pub fn covers(&self, offset: u64, len: usize) -> bool {
        !self.copies_within(offset, len).is_empty()
    }

    /// Fills `buffer` with what the device will hold once the journal is replayed.
    pub fn read(&self, disk: &RawDisk, buffer: &mut [u8], offset: u64) -> Result<()> {
        for _ in 0..MAX_TRIES {
            let copies = self.copies_within(offset, buffer.len());
            disk.read(buffer, offset)?;
            if copies.is_empty() {
                return Ok(());
            }
            let outcome = copies.iter().try_for_each(|&(start, copy)| {
                let block = self.log.contents(disk, copy)?;
                let shared = start.max(offset)
                    ..(start + block.len() as u64).min(offset + buffer.len() as u64);
                buffer[from(offset, &shared)].copy_from_slice(&block[from(start, &shared)]);
                Ok(())
            });
            let is_kept = |tail: Position| {
                copies.iter().all(|(_, copy)| !is_before(copy.sequence, tail.sequence))
            };
            if self.log.tail(disk)?.is_some_and(is_kept) {
                return outcome;
            }
            self.catch_up(disk)?;
        }
        Err(TOO_FAST)
    }
}

/// A range of the device, within bytes that begin at `start`.
fn from(start: u64, range: &Range<u64>) -> Range<usize> {
    (range.start - start) as usize..(range.end - start) as usize
}

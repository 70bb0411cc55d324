//! Reads the journal's file, transaction by transaction.

use std::collections::BTreeMap;

use crc::{CRC_32_MPEG_2, Crc};

use super::format::{self, COMMIT, DESCRIPTOR, Format, MAGIC, Position, REVOKE, damage};
use crate::disk::RawDisk;
use crate::{Buffer, Error, Filesystem, Result, Run};

static TRANSACTION_CRC: Crc<u32> = Crc::<u32>::new(&CRC_32_MPEG_2);
/// mke2fs makes no journal of more blocks.
const MAX_BLOCKS: u32 = 10_240_000;

/// A copy of a block in the log.
#[derive(Clone, Copy)]
pub struct Logged {
    block: u32,
    pub sequence: u32,
    checksum: u32,
    is_escaped: bool,
}

#[derive(Default)]
struct Transaction {
    copies: Vec<(u64, Logged)>,
    revoked: Vec<u64>,
    /// The block after its commit.
    end: u32,
    time: u64,
}

enum Outcome {
    Whole(Transaction),
    /// It has no sound commit. Reading stopped at this block.
    Unfinished(u32),
}

pub struct Log {
    pub block_size: usize,
    device_blocks: u64,
    /// Formatting need not clear the log, so an older commit is another file system's.
    made_at: u64,
    runs: Vec<Run>,
    format: Format,
}

impl Log {
    pub fn open(fs: &Filesystem) -> Result<Self> {
        let superblock = fs.superblock();
        if superblock.journal_inode == 0 {
            return Err(Error::UnreadableJournal("is on another device"));
        }
        let mut runs = Vec::<Run>::new();
        let add = |run: Run| match runs.last_mut() {
            Some(last) if last.is_followed_by(run) => last.len += run.len,
            _ => runs.push(run),
        };
        let first_block = fs.inode(superblock.journal_inode).and_then(|inode| {
            let inode = inode.ok_or(damage("its inode is missing"))?;
            fs.visit_runs(&inode.view(), 0..MAX_BLOCKS.into(), add)?;
            fs.file_block(&inode.view(), 0)
        });
        let format = Format::parse(&first_block.map_err(|error| match error {
            Error::Corrupt(cause) => Error::CorruptJournal(cause),
            other => other,
        })?)?;
        let is_mapped = runs.iter().map(|run| run.len).sum::<u64>() >= format.ring.end.into()
            && runs.is_sorted_by(|run, next| run.logical + run.len == next.logical);
        if format.block_size as usize != superblock.block_size || !is_mapped {
            return Err(damage("its superblock does not fit its file"));
        }
        // While the file system grows, the log has blocks past its old end.
        let (block_size, made_at) = (superblock.block_size, superblock.made_at.into());
        let device_blocks = fs.device_size() / block_size as u64;
        Ok(Self { block_size, device_blocks, made_at, runs, format })
    }

    fn offset_of(&self, block: u32) -> (u64, u64) {
        let run = self.runs[self.runs.partition_point(|run| run.logical <= block.into()) - 1];
        let skipped = u64::from(block) - run.logical;
        ((run.physical + skipped) * self.block_size as u64, run.len - skipped)
    }

    fn read(&self, disk: &RawDisk, block: u32) -> Result<Buffer> {
        disk.read_new(self.offset_of(block).0, self.block_size)
    }

    fn advance(&self, block: u32, count: u32) -> u32 {
        let ring = &self.format.ring;
        ring.start + (block - ring.start + count) % (ring.end - ring.start)
    }

    /// The oldest transaction that is not in place, as of now.
    pub fn tail(&self, disk: &RawDisk) -> Result<Option<Position>> {
        let format = Format::parse(&self.read(disk, 0)?)?;
        match format.ring == self.format.ring {
            true => Ok(format.tail),
            false => Err(damage("its size has changed")),
        }
    }

    pub fn contents(&self, disk: &RawDisk, copy: Logged) -> Result<Buffer> {
        let mut block = self.read(disk, copy.block)?;
        // A server that commits early may still be writing it.
        let mut waits = 0..if self.format.commits_early() { 10 } else { 0 };
        while !self.format.is_sound_data(&block, copy.sequence, copy.checksum) {
            waits
                .next()
                .ok_or(damage("a block of a committed transaction has a wrong checksum"))?;
            std::thread::sleep(std::time::Duration::from_millis(50));
            block = self.read(disk, copy.block)?;
        }
        if copy.is_escaped {
            block[..4].copy_from_slice(&MAGIC.to_be_bytes());
        }
        Ok(block)
    }

    /// Enters the committed transactions from `head` on in `blocks`, and moves `head` past them.
    pub fn replay(
        &self,
        disk: &RawDisk,
        head: &mut Position,
        blocks: &mut BTreeMap<u64, Logged>,
    ) -> Result<()> {
        // The clock may have been ahead when the file system was made.
        let (mut is_second_look, mut earliest) = (false, self.made_at);
        loop {
            match self.transaction(disk, *head)? {
                Outcome::Whole(Transaction { copies, revoked, end, time }) => {
                    earliest = earliest.min(time);
                    blocks.extend(copies);
                    revoked.iter().for_each(|block| _ = blocks.remove(block));
                    *head = Position { block: end, sequence: head.sequence.wrapping_add(1) };
                    is_second_look = false;
                }
                Outcome::Unfinished(block)
                    if !self.goes_on(disk, block, head.sequence, earliest)? =>
                {
                    return Ok(());
                }
                // A server may have finished it meanwhile.
                Outcome::Unfinished(_) if !is_second_look => is_second_look = true,
                Outcome::Unfinished(_) => {
                    return Err(damage(
                        "a committed transaction is malformed, or has a wrong checksum",
                    ));
                }
            }
        }
    }

    fn transaction(&self, disk: &RawDisk, start: Position) -> Result<Outcome> {
        let Position { block: mut at, sequence } = start;
        let (mut transaction, mut sum) = (Transaction::default(), TRANSACTION_CRC.digest());
        let mut room = self.format.ring.len();
        loop {
            let block = self.read(disk, at)?;
            let kind = format::header(&block).filter(|it| it.1 == sequence).map(|it| it.0);
            let (body, is_sound) = self.format.body(&block);
            let mut len = 1;
            match kind {
                Some(COMMIT) if self.format.is_sound_commit(&block, sum.clone().finalize()) => {
                    if transaction.copies.iter().any(|&(home, _)| home >= self.device_blocks) {
                        return Err(damage("it holds a block that is outside the device"));
                    }
                    return Ok(Outcome::Whole(Transaction {
                        end: self.advance(at, 1),
                        time: format::commit_time(&block),
                        ..transaction
                    }));
                }
                Some(DESCRIPTOR) if is_sound => {
                    sum.update(if self.format.sums_transactions() { &block } else { &[] });
                    for format::Tag { home, checksum, is_escaped } in self.format.tags(body) {
                        let block = self.advance(at, len);
                        transaction
                            .copies
                            .push((home, Logged { block, sequence, checksum, is_escaped }));
                        if self.format.sums_transactions() {
                            sum.update(&self.read(disk, block)?);
                        }
                        len += 1;
                    }
                }
                Some(REVOKE) if is_sound && let Some(blocks) = self.format.revoked(body) => {
                    transaction.revoked.extend(blocks);
                    if transaction.revoked.len() as u64 > 2 * self.device_blocks {
                        return Err(damage("it revokes more blocks than there are"));
                    }
                }
                _ => return Ok(Outcome::Unfinished(at)),
            }
            room = room.checked_sub(len as usize).ok_or(damage("a transaction has no end"))?;
            at = self.advance(at, len);
        }
    }

    /// Whether the log shows, soon after `block`, that transaction `sequence` was committed.
    /// Recovery would take damage for the end of the log, and lose the rest in silence. A commit from
    /// before `earliest` shows that the log has never come this far.
    fn goes_on(&self, disk: &RawDisk, block: u32, sequence: u32, earliest: u64) -> Result<bool> {
        let shows_commit = |(kind, found): (u32, u32)| {
            found == sequence.wrapping_add(1)
                || (kind, found) == (COMMIT, sequence) && !self.format.commits_early()
        };
        // No descriptor has more tags, so no two headers are further apart.
        let reach = self.block_size / 8 + 2;
        let (mut seen, mut end, mut has_begun_next) = (1, 1 + reach, false);
        while seen < end.min(self.format.ring.len()) {
            let at = self.advance(block, seen as u32);
            let (offset, run) = self.offset_of(at);
            let left = (end.min(self.format.ring.len()) - seen) as u32;
            let count = left.min(self.format.ring.end - at).min(run as u32) as usize;
            for block in disk.read_new(offset, count * self.block_size)?.chunks(self.block_size) {
                seen += 1;
                match format::header(block) {
                    Some((COMMIT, _)) if format::commit_time(block) < earliest => return Ok(false),
                    Some(header @ (COMMIT, _)) if shows_commit(header) => return Ok(true),
                    // Only its commit tells its age.
                    Some(header) if shows_commit(header) => {
                        (has_begun_next, end) = (true, seen + reach)
                    }
                    _ => {}
                }
            }
        }
        Ok(has_begun_next)
    }
}

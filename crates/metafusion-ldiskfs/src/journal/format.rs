//! The blocks of a jbd2 log. Their numbers are big-endian.

use crate::group::CRC32C;
use crate::{Corrupt, Error, Result};

pub const MAGIC: u32 = 0xC03B_3998;
pub const DESCRIPTOR: u32 = 1;
pub const COMMIT: u32 = 2;
pub const REVOKE: u32 = 5;
const SUPERBLOCKS: [u32; 2] = [3, 4];
const SUPERBLOCK_LEN: usize = 1024;
const HEADER_LEN: usize = 12;
const COMMIT_LEN: usize = 60;

const COMPAT_CHECKSUM: u32 = 0x1;
const INCOMPAT_64BIT: u32 = 0x2;
const INCOMPAT_ASYNC_COMMIT: u32 = 0x4;
const INCOMPAT_CSUM_V2: u32 = 0x8;
const INCOMPAT_CSUM_V3: u32 = 0x10;
const INCOMPAT_FAST_COMMIT: u32 = 0x20;

const TAG_ESCAPED: u32 = 0x1;
const TAG_SAME_UUID: u32 = 0x2;
const TAG_LAST: u32 = 0x8;

pub fn damage(cause: &'static str) -> Error {
    Error::CorruptJournal(Corrupt(cause))
}

pub fn word(bytes: &[u8], at: usize) -> u32 {
    u32::from_be_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

/// The type and the transaction of a block that is not data.
pub fn header(block: &[u8]) -> Option<(u32, u32)> {
    (word(block, 0) == MAGIC).then(|| (word(block, 4), word(block, 8)))
}

/// When a commit block was written, in seconds since 1970.
pub fn commit_time(block: &[u8]) -> u64 {
    u64::from(word(block, 48)) << 32 | u64::from(word(block, 52))
}

/// Transactions are numbered in a circle.
pub fn is_before(sequence: u32, other: u32) -> bool {
    sequence.wrapping_sub(other).cast_signed() < 0
}

/// A block of the log, and the transaction that is expected there.
#[derive(Clone, Copy)]
pub struct Position {
    pub block: u32,
    pub sequence: u32,
}

impl Position {
    pub fn is_behind(self, tail: Option<Self>) -> bool {
        tail.is_none_or(|tail| is_before(self.sequence, tail.sequence))
    }
}

/// What a descriptor says of one of the data blocks that follow it.
pub struct Tag {
    pub home: u64,
    pub checksum: u32,
    /// Whether the block starts with [`MAGIC`], which the log holds as zeros.
    pub is_escaped: bool,
}

/// The journal's superblock.
pub struct Format {
    pub block_size: u32,
    /// The blocks that the log goes round in.
    pub ring: std::ops::Range<u32>,
    pub tail: Option<Position>,
    compat: u32,
    incompat: u32,
    seed: u32,
}

impl Format {
    pub fn parse(block: &[u8]) -> Result<Self> {
        let block = &block[..SUPERBLOCK_LEN];
        let kind = header(block).map(|it| it.0).filter(|kind| SUPERBLOCKS.contains(kind));
        let has_features = kind.ok_or(damage("it has no superblock"))? == SUPERBLOCKS[1];
        let features = |at| if has_features { word(block, at) } else { 0 };
        let tail = Position { block: word(block, 0x1C), sequence: word(block, 0x18) };
        let format = Self {
            block_size: word(block, 0xC),
            ring: word(block, 0x14)..word(block, 0x10),
            tail: (tail.block != 0).then_some(tail),
            compat: features(0x24),
            incompat: features(0x28),
            seed: CRC32C.checksum(&block[0x30..0x40]),
        };
        if format.has_checksums() && checksum_without(u32::MAX, block, 0xFC) != word(block, 0xFC) {
            return Err(damage("its superblock has a wrong checksum"));
        }
        if format.incompat >= INCOMPAT_FAST_COMMIT {
            return Err(Error::UnreadableJournal("has fast commits, or an unknown feature"));
        }
        let holds_tail = format.tail.is_none_or(|tail| format.ring.contains(&tail.block));
        if format.ring.start == 0 || !holds_tail {
            return Err(damage("its start is outside it"));
        }
        Ok(format)
    }

    fn has(&self, incompat: u32) -> bool {
        self.incompat & incompat != 0
    }

    fn has_checksums(&self) -> bool {
        self.has(INCOMPAT_CSUM_V2 | INCOMPAT_CSUM_V3)
    }

    /// Whether a commit holds the old kind of checksum, over all of its transaction.
    pub fn sums_transactions(&self) -> bool {
        self.compat & COMPAT_CHECKSUM != 0
    }

    /// Whether a commit can reach the disk before the rest of its transaction.
    pub fn commits_early(&self) -> bool {
        self.has(INCOMPAT_ASYNC_COMMIT)
    }

    /// A descriptor or a revoke block without its checksum, and whether that is right.
    pub fn body<'a>(&self, block: &'a [u8]) -> (&'a [u8], bool) {
        let end = block.len() - 4;
        match self.has_checksums() {
            true => (&block[..end], checksum_without(self.seed, block, end) == word(block, end)),
            false => (block, true),
        }
    }

    /// `sum` is that of the transaction, if [`Self::sums_transactions`].
    pub fn is_sound_commit(&self, block: &[u8], sum: u32) -> bool {
        const CRC32_OF_4_BYTES: [u8; 2] = [1, 4];
        let stored = word(block, 16);
        if self.has_checksums() {
            // A power cut may leave only the first sector of the block, whose rest was zeros.
            let mut first_sector = block.to_vec();
            first_sector[COMMIT_LEN..].fill(0);
            return [block, &first_sector]
                .iter()
                .any(|it| checksum_without(self.seed, it, 16) == stored);
        }
        !self.sums_transactions() || block[12..14] != CRC32_OF_4_BYTES || stored == sum
    }

    pub fn is_sound_data(&self, block: &[u8], sequence: u32, stored: u32) -> bool {
        let mask = if self.has(INCOMPAT_CSUM_V3) { u32::MAX } else { 0xFFFF };
        !self.has_checksums()
            || checksum(self.seed, &[&sequence.to_be_bytes(), block]) & mask == stored
    }

    pub fn tags(&self, body: &[u8]) -> Vec<Tag> {
        let (is_v3, is_wide) = (self.has(INCOMPAT_CSUM_V3), self.has(INCOMPAT_64BIT));
        let older_len = 8 + 4 * usize::from(is_wide) + 2 * usize::from(self.has(INCOMPAT_CSUM_V2));
        let len = if is_v3 { 16 } else { older_len };
        let (mut tags, mut at) = (Vec::new(), HEADER_LEN);
        while let Some(tag) = body.get(at..at + len) {
            let (flags, high) = (word(tag, 4), if is_wide { word(tag, 8) } else { 0 });
            tags.push(Tag {
                home: u64::from(high) << 32 | u64::from(word(tag, 0)),
                checksum: if is_v3 { word(tag, 12) } else { flags >> 16 },
                is_escaped: flags & TAG_ESCAPED != 0,
            });
            if flags & TAG_LAST != 0 {
                break;
            }
            at += len + if flags & TAG_SAME_UUID == 0 { 16 } else { 0 };
        }
        tags
    }

    /// The blocks that a revoke block names, or `None` if its length is impossible.
    pub fn revoked(&self, body: &[u8]) -> Option<Vec<u64>> {
        let width = if self.has(INCOMPAT_64BIT) { 8 } else { 4 };
        let numbers = body.get(HEADER_LEN + 4..word(body, HEADER_LEN) as usize)?;
        let number = |bytes: &[u8]| bytes.iter().fold(0, |sum, &it| sum << 8 | u64::from(it));
        Some(numbers.chunks_exact(width).map(number).collect())
    }
}

fn checksum(seed: u32, parts: &[&[u8]]) -> u32 {
    let mut digest = CRC32C.digest_with_initial(seed.reverse_bits());
    parts.iter().for_each(|part| digest.update(part));
    digest.finalize()
}

/// The checksum of a block that holds its own at `at`.
fn checksum_without(seed: u32, block: &[u8], at: usize) -> u32 {
    checksum(seed, &[&block[..at], &[0; 4], &block[at + 4..]])
}

//! Lustre's log files. A header marks which records are live, and no record crosses a chunk.

use metafusion_ldiskfs::{Corrupt, Filesystem, OwnedInode, Result};

const HEADER_TYPE: u32 = 0x1064_5539;
const PADDING_TYPE: u32 = 0x1060_0000;
const CHUNK_SIZES: std::ops::RangeInclusive<usize> = 8192..=1 << 20;
const RECORD_HEAD: usize = 16;
const RECORD_TAIL: usize = 8;
pub const MALFORMED: Corrupt = Corrupt("a record is malformed");

pub fn word(bytes: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub fn long(bytes: &[u8], at: usize) -> Option<u64> {
    Some(u64::from_le_bytes(*bytes.get(at..)?.first_chunk()?))
}

pub struct Item<'a> {
    /// Its place in the header's bitmap.
    pub slot: u32,
    pub kind: u32,
    pub body: &'a [u8],
}

pub struct Llog {
    inode: OwnedInode,
    chunk_size: usize,
    bitmap: Vec<u8>,
    /// In a catalogue, the slot before the oldest.
    pub wraps_after: u32,
}

impl Llog {
    /// `None` for a file that has never been written.
    pub fn open(fs: &Filesystem, inode: OwnedInode) -> Result<Option<Self>> {
        const BAD_HEADER: Corrupt = Corrupt("a log's header is malformed");
        if inode.view().size() == 0 {
            return Ok(None);
        }
        let mut header = vec![0; *CHUNK_SIZES.start()];
        fs.read_file(&inode.view(), 0, &mut header)?;
        let [chunk_size, kind, bitmap_start, wraps_after] =
            [0, 8, 28, 40].map(|at| word(&header, at).unwrap_or(0));
        let chunk_size = chunk_size as usize;
        let fits = CHUNK_SIZES.contains(&chunk_size)
            && chunk_size.is_multiple_of(fs.superblock().block_size)
            && inode.view().size() / chunk_size as u64 <= 8 * chunk_size as u64;
        if kind != HEADER_TYPE || !fits {
            return Err(BAD_HEADER.into());
        }
        header.resize(chunk_size, 0);
        if chunk_size > *CHUNK_SIZES.start() {
            fs.read_file(&inode.view(), 0, &mut header)?;
        }
        let bitmap = header.get(bitmap_start as usize..chunk_size - RECORD_TAIL);
        // The header is the record in slot 0.
        let bitmap =
            bitmap.filter(|it| it.first().is_some_and(|it| it & 1 != 0)).ok_or(BAD_HEADER)?;
        Ok(Some(Self { inode, chunk_size, bitmap: bitmap.into(), wraps_after }))
    }

    /// The chunks after the header.
    pub fn chunks(&self) -> std::ops::Range<u64> {
        1..self.inode.view().size().div_ceil(self.chunk_size as u64).max(1)
    }

    pub fn is_live(&self, slot: u32) -> bool {
        self.bitmap.get(slot as usize / 8).is_some_and(|byte| byte >> (slot % 8) & 1 != 0)
    }

    pub fn slots(&self) -> u32 {
        8 * self.bitmap.len() as u32
    }

    /// Visits the records of some chunks, cleared ones too.
    pub fn visit(
        &self,
        fs: &Filesystem,
        chunks: std::ops::Range<u64>,
        mut visit: impl FnMut(Item) -> Result<()>,
    ) -> Result<()> {
        let [start, end] = [chunks.start, chunks.end].map(|it| it * self.chunk_size as u64);
        let mut bytes = vec![0; end.min(self.inode.view().size()).saturating_sub(start) as usize];
        fs.read_file(&self.inode.view(), start / fs.superblock().block_size as u64, &mut bytes)?;
        for mut rest in bytes.chunks(self.chunk_size) {
            while let Some(len) = word(rest, 0) {
                // The end of a chunk, and the place of a write that failed, are left as zeros.
                let record =
                    rest.split_off(..if len == 0 { 4 } else { len as usize }).ok_or(MALFORMED)?;
                if len > 0 {
                    let item = parse(record).ok_or(MALFORMED)?;
                    (item.kind != PADDING_TYPE).then(|| visit(item)).transpose()?;
                }
            }
        }
        Ok(())
    }
}

fn parse(record: &[u8]) -> Option<Item<'_>> {
    let (rest, tail) = record.split_last_chunk::<RECORD_TAIL>()?;
    // The tail repeats the length and the slot.
    let body = rest.get(RECORD_HEAD..).filter(|_| record.starts_with(tail))?;
    Some(Item { slot: word(rest, 4)?, kind: word(rest, 8)?, body })
}

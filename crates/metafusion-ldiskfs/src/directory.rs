//! Directory entries, with the extra data that ldiskfs keeps in them.

use crate::{Corrupt, Filesystem, Inode, Result, Reuse, Run};

const HEADER_LEN: usize = 8;
const TYPE_DIRECTORY: u8 = 2;
const DATA_FID: u8 = 0x10;
const BAD_ENTRY: Corrupt = Corrupt("one of its directory entries is malformed");

/// One name in a directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    /// The inode that it names.
    pub inode: u32,
    /// The name.
    pub name: &'a [u8],
    /// Whether the inode is a directory, or the entry does not say.
    pub may_be_directory: bool,
    /// A big-endian Lustre FID, if the entry carries one. The inode's own is more reliable.
    pub fid: Option<&'a [u8; 16]>,
    /// The bytes that the entry needs, without the free space after it.
    pub(crate) used_len: usize,
}

impl Entry<'_> {
    /// Whether this is `.` or `..`.
    #[inline]
    pub fn is_dot(&self) -> bool {
        matches!(self.name, b"." | b"..")
    }
}

/// The entries of one directory block. Index nodes and checksums pose as unused entries, and
/// are passed over.
pub(crate) struct Entries<'a> {
    rest: &'a [u8],
    dirdata: bool,
}

impl<'a> Entries<'a> {
    #[inline]
    fn take_record(&mut self) -> Option<&'a [u8]> {
        let rest = std::mem::take(&mut self.rest);
        let len = match u16::from_le_bytes(*rest.get(4..)?.first_chunk()?) {
            0 | u16::MAX => 1 << 16,
            len => usize::from(len),
        };
        let (record, rest) = rest.split_at_checked(len)?;
        self.rest = rest;
        (len >= HEADER_LEN && len.is_multiple_of(4)).then_some(record)
    }

    #[inline]
    fn parse(&self, record: &'a [u8]) -> Option<Entry<'a>> {
        let (&[a, b, c, d, _, _, name_len, kind], rest) = record.split_first_chunk()?;
        let name = rest.get(..name_len.into()).filter(|name| !name.is_empty())?;
        let mut end = HEADER_LEN + name.len();
        let mut fid = None;
        if self.dirdata && kind >= DATA_FID {
            // A NUL ends the name. Then each high bit of the type has an item that starts with
            // its own length.
            end += 1;
            for bit in [0x10, 0x20, 0x40, 0x80].into_iter().filter(|bit| kind & bit != 0) {
                let item = record.get(end..end + usize::from(*record.get(end)?))?;
                if bit == DATA_FID {
                    fid = item.get(1..).and_then(<[u8]>::first_chunk);
                }
                end += item.len();
            }
        }
        Some(Entry {
            inode: u32::from_le_bytes([a, b, c, d]),
            name,
            may_be_directory: matches!(kind & 0xF, 0 | TYPE_DIRECTORY),
            fid,
            used_len: end.next_multiple_of(4),
        })
    }
}

impl<'a> Iterator for Entries<'a> {
    type Item = Result<Entry<'a>, Corrupt>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while !self.rest.is_empty() {
            match self.take_record() {
                Some(record) if record.starts_with(&[0; 4]) => {}
                record => return Some(record.and_then(|it| self.parse(it)).ok_or(BAD_ENTRY)),
            }
        }
        None
    }
}

/// The blocks of many directories, so that they can be read in the order of the device.
#[derive(Debug, Default)]
pub struct Listing {
    runs: Vec<(Run, u32)>,
}

impl Listing {
    /// Adds a directory, whose entries will be reported with `tag`.
    pub fn add(&mut self, fs: &Filesystem, directory: &Inode, tag: u32) -> Result<()> {
        let before = self.runs.len();
        let outcome = fs.visit_runs(directory, 0..u64::MAX, |run| self.runs.push((run, tag)));
        let outcome = outcome.and_then(|()| match self.runs.get(before) {
            Some((first, _)) if first.logical == 0 => Ok(()),
            _ => Err(Corrupt("it is a directory without a first block").into()),
        });
        outcome.inspect_err(|_| self.runs.truncate(before))
    }

    /// Visits every entry, dots included, with its directory's tag.
    pub fn visit(
        &mut self,
        fs: &Filesystem,
        mut visit: impl FnMut(u32, Result<Entry, Corrupt>),
    ) -> Result<()> {
        self.runs.sort_unstable_by_key(|(run, _)| run.physical);
        let blocks = self.runs.iter().flat_map(|&(run, tag)| {
            (run.physical..run.physical + run.len).map(move |block| (block, tag))
        });
        fs.read_blocks(blocks, |tag, block| {
            fs.entries(block).for_each(|entry| visit(tag, entry));
            Ok(())
        })
    }

    /// How many stretches of blocks it holds.
    pub fn run_count(&self) -> usize {
        self.runs.len()
    }

    /// Frees its spare memory, and gives what it still holds.
    pub fn shrink(&mut self) -> usize {
        self.runs.shrink_to_fit();
        size_of_val(&self.runs[..])
    }

    /// Forgets the directories whose tags are not `wanted`.
    pub fn retain(&mut self, wanted: impl Fn(u32) -> bool) {
        self.runs.retain(|&(_, tag)| wanted(tag));
    }

    /// Forgets the directories.
    pub fn clear(&mut self) {
        self.runs.clear();
    }
}

impl Filesystem {
    #[inline]
    pub(crate) fn entries<'a>(&self, block: &'a [u8]) -> Entries<'a> {
        Entries { rest: block, dirdata: self.superblock().has_dirdata() }
    }

    /// Visits the entries of one directory, without `.` and `..`, in no particular order.
    pub fn list(&self, directory: &Inode, mut visit: impl FnMut(Entry)) -> Result<()> {
        let mut listing = Listing::default();
        listing.add(self, directory, 0)?;
        let mut outcome = Ok(());
        listing.visit(self, |_, entry| match entry {
            Ok(entry) if entry.is_dot() => {}
            Ok(entry) => visit(entry),
            Err(fault) => outcome = Err(fault.into()),
        })?;
        outcome
    }

    /// The inode that `name` names in a directory.
    pub fn lookup(&self, directory: &Inode, name: &[u8]) -> Result<Option<u32>> {
        self.lookup_with(directory, name, Reuse::Likely)
    }

    /// Like [`Self::lookup`], with a hint.
    pub fn lookup_with(&self, directory: &Inode, name: &[u8], reuse: Reuse) -> Result<Option<u32>> {
        let Some(leaves) = self.leaves_for(directory, name)? else {
            let mut found = None;
            self.list(directory, |entry| {
                found = found.or((entry.name == name).then_some(entry.inode))
            })?;
            return Ok(found);
        };
        for leaf in leaves {
            let block = self.written_block(directory, leaf)?;
            for entry in
                self.entries(&self.part_of_block(block, 0..self.superblock().block_size, reuse)?)
            {
                let entry = entry?;
                if entry.name == name {
                    return Ok(Some(entry.inode));
                }
            }
        }
        Ok(None)
    }
}

//! Turns the bytes of inodes into [`Records`]. Every scan and look-up passes through here.
//!
//! A first loop finds each inode's attributes and decides whether it is wanted. Then one short
//! loop runs for each thing that the query needs. One long loop would run out of registers.

mod identify;
mod stages;

use arrow_buffer::BooleanBuffer;
use metafusion_ldiskfs::{self as ldiskfs, Chunk, Corrupt, FileType, Inode, XattrValue, Xattrs};

pub use self::identify::{Keep, NO_FID};
use self::stages::{Defers, Stages};
use crate::attr::Attributes;
use crate::records::{Location, Needs, Records};
use crate::target::Mdt;
use crate::{Counter, Error, Mdts, Result, Tally};

/// Why an inode did not become a record.
enum Stop {
    Skipped(Counter),
    /// Its attribute block must be read first.
    NeedsBlock(u64),
    /// Its names must be found in directories first.
    LacksNames,
    /// It is a striped directory, and waits for more of them.
    IsMaster,
    Device(ldiskfs::Error),
    Failed(Box<Error>),
}

impl From<Corrupt> for Stop {
    fn from(cause: Corrupt) -> Self {
        Self::Device(cause.into())
    }
}

impl From<ldiskfs::Error> for Stop {
    fn from(cause: ldiskfs::Error) -> Self {
        Self::Device(cause)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error.into())
    }
}

/// An inode that is becoming a record.
struct Found<'a> {
    inode: Inode<'a>,
    attributes: Attributes<'a>,
    /// Its block of attributes, if that has been read.
    block: Option<&'a [u8]>,
}

/// An inode whose attribute block has yet to be read.
struct Waiting {
    at: Location,
    block: u64,
    /// Where its bytes start in [`Decoder::waiting_bytes`].
    start: usize,
}

pub struct Decoder {
    needs: Needs,
    keep: Keep,
    /// If set, inodes that lack names are put here in place of becoming records.
    pub lacking_names: Option<Vec<Location>>,
    /// If set, the same for the masters of striped directories.
    pub masters: Option<Vec<Location>>,
    pub tally: Tally,
    waiting: Vec<Waiting>,
    waiting_bytes: Vec<u8>,
    scratch: Vec<u8>,
}

impl Decoder {
    pub fn new(needs: Needs, keep: Keep) -> Self {
        Self {
            needs,
            keep,
            lacking_names: None,
            masters: None,
            tally: Tally::default(),
            waiting: Vec::new(),
            waiting_bytes: Vec::new(),
            scratch: Vec::new(),
        }
    }

    /// How many inodes wait for [`Self::flush`].
    pub fn waiting(&self) -> usize {
        self.waiting.len()
    }

    /// Decodes inodes, each given by its number and bytes, of the MDT at `position`. Those that
    /// need their attribute block are put aside.
    pub fn add<'a>(
        &mut self,
        mdts: &Mdts,
        position: u16,
        inodes: impl Iterator<Item = (u32, &'a [u8])>,
        records: &mut Records,
    ) -> Result<()> {
        let mut count = 0;
        let outcome =
            self.decode(mdts.at(position), position, inodes.inspect(|_| count += 1), None, records);
        self.tally[Counter::InodesRead] += count;
        outcome
    }

    /// Adds the inodes of a chunk, or only those at the set bits of `wanted`.
    pub fn add_chunk(
        &mut self,
        mdts: &Mdts,
        position: u16,
        chunk: &Chunk<u16>,
        wanted: Option<&BooleanBuffer>,
        records: &mut Records,
    ) -> Result<()> {
        let Some(wanted) = wanted else { return self.add(mdts, position, chunk.inodes(), records) };
        let unwanted = (wanted.len() - wanted.count_set_bits()) as u64;
        self.tally[Counter::InodesRead] += unwanted;
        self.tally[Counter::Filtered] += unwanted;
        self.add(
            mdts,
            position,
            chunk.inodes().zip(wanted).filter(|it| it.1).map(|it| it.0),
            records,
        )
    }

    /// Reads the attribute blocks that inodes wait for, in the order of the device.
    pub fn flush(&mut self, mdts: &Mdts, records: &mut Records) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut bytes = std::mem::take(&mut self.waiting_bytes);
        waiting.sort_unstable_by_key(|inode| (inode.at.mdt, inode.block));
        for inodes in waiting.chunk_by(|a, b| a.at.mdt == b.at.mdt) {
            let mdt = mdts.at(inodes[0].at.mdt);
            let mut outcome = Ok(());
            let read =
                mdt.fs.read_blocks(inodes.iter().map(|it| (it.block, it)), |inode, block| {
                    let raw =
                        (inode.at.inode, &bytes[inode.start..][..mdt.fs.superblock().inode_size]);
                    if outcome.is_ok() {
                        outcome = self.decode(
                            mdt,
                            inode.at.mdt,
                            std::iter::once(raw),
                            Some(block),
                            records,
                        );
                    }
                    Ok(())
                });
            read.map_err(|cause| mdt.failure(cause))?;
            outcome?;
        }
        waiting.clear();
        bytes.clear();
        (self.waiting, self.waiting_bytes) = (waiting, bytes);
        Ok(())
    }

    #[inline(never)]
    fn decode<'a>(
        &mut self,
        mdt: &Mdt,
        position: u16,
        inodes: impl Iterator<Item = (u32, &'a [u8])>,
        block: Option<&'a [u8]>,
        records: &mut Records,
    ) -> Result<()> {
        let (marks, first) = (mdt.landmarks()?, records.inodes.len());
        let mut found = Vec::with_capacity(inodes.size_hint().1.unwrap_or(0));
        for (inode, raw) in inodes {
            let at = Location { mdt: position, inode };
            let outcome = self.survey(mdt, inode, raw, block, &mut found);
            if let Err(stop) =
                outcome.and_then(|it| self.identify(mdt, marks, position, it, &mut records.inodes))
            {
                found.truncate(records.inodes.len() - first);
                self.give_up(mdt, at, raw, stop)?;
            }
        }
        // A stage seldom gives up on an inode. When one does, they all start again without it.
        loop {
            let lengths = records.lengths();
            let defers = Defers {
                lacking_names: self.lacking_names.is_some(),
                masters: self.masters.is_some(),
            };
            let stops = Stages { mdt, found: &found, first, records, scratch: &mut self.scratch }
                .run(self.needs, defers);
            if stops.is_empty() {
                return Ok(());
            }
            records.truncate(lengths, first);
            for (index, stop) in stops.into_iter().rev() {
                let at = records.inodes.remove(first + index).at;
                self.give_up(mdt, at, found.remove(index).inode.bytes(), stop)?;
            }
        }
    }

    /// Parses an inode and finds its attributes, as the last of `found`.
    #[inline(always)]
    fn survey<'a, 'f>(
        &self,
        mdt: &Mdt,
        number: u32,
        raw: &'a [u8],
        block: Option<&'a [u8]>,
        found: &'f mut Vec<Found<'a>>,
    ) -> Result<&'f Found<'a>, Stop> {
        if mdt.fs.superblock().is_private(number) {
            return Err(Stop::Skipped(Counter::Internal));
        }
        let Some(inode) = Inode::parse(number, raw)?.filter(|inode| !inode.is_xattr_value()) else {
            return Err(Stop::Skipped(Counter::Internal));
        };
        if !self.keep.files && inode.file_type() != FileType::Directory {
            return Err(Stop::Skipped(Counter::Filtered));
        }
        let found = found.push_mut(Found { inode, attributes: Attributes::default(), block });
        found.attributes.gather(Xattrs::in_inode(&inode)?)?;
        match (block, inode.xattr_block()) {
            (Some(block), _) => found.attributes.gather(Xattrs::in_block(block)?)?,
            (None, Some(block)) if self.misses_any(found) => return Err(Stop::NeedsBlock(block)),
            (None, _) => {}
        }
        Ok(found)
    }

    /// Whether an attribute that the query needs could be in the inode's block.
    #[inline(never)]
    fn misses_any(&self, Found { inode, attributes, .. }: &Found) -> bool {
        let misses = |value: Option<XattrValue>, needs| value.is_none() && self.needs.any(needs);
        attributes.lma.is_none()
            || attributes.link.is_none()
            || self.needs.any(Needs::XATTRS)
            || match inode.file_type() {
                FileType::File => {
                    misses(attributes.lov, Needs::COMPONENTS | Needs::OBJECTS | Needs::SIZE)
                        || misses(attributes.som, Needs::SIZE)
                        || misses(attributes.hsm, Needs::HSM)
                }
                FileType::Directory => {
                    misses(attributes.lov, Needs::COMPONENTS)
                        || misses(attributes.lmv, Needs::ANY_LMV)
                }
                _ => false,
            }
    }

    #[inline(never)]
    fn give_up(&mut self, mdt: &Mdt, at: Location, raw: &[u8], stop: Stop) -> Result<()> {
        match stop {
            Stop::Skipped(reason) => self.tally[reason] += 1,
            Stop::NeedsBlock(block) if block >= mdt.fs.superblock().block_count => {
                let cause = Corrupt("its block of extended attributes is outside the device");
                self.give_up(mdt, at, raw, cause.into())?;
            }
            Stop::NeedsBlock(block) => {
                self.waiting.push(Waiting { at, block, start: self.waiting_bytes.len() });
                self.waiting_bytes.extend_from_slice(raw);
            }
            Stop::LacksNames => self.lacking_names.get_or_insert_default().push(at),
            Stop::IsMaster => self.masters.get_or_insert_default().push(at),
            Stop::Device(cause) => {
                mdt.salvage::<()>(at.inode, Err(cause))?;
                self.tally[Counter::Damaged] += 1;
            }
            Stop::Failed(error) => return Err(*error),
        }
        Ok(())
    }
}

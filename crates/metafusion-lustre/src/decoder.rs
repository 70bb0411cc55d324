//! Turns the bytes of inodes into [`Records`]. Every scan and look-up passes through here.

use metafusion_ldiskfs::{self as ldiskfs, Corrupt, FileType, Inode, XattrValue, Xattrs};

use crate::attr::layout::{DataPlace, Layout};
use crate::attr::lma::{self, Lma};
use crate::attr::lmv::Lmv;
use crate::attr::size::{Hsm, Size, Som};
use crate::attr::{Attributes, link};
use crate::records::{
    ComponentRow, Details, InodeRow, Location, Needs, ObjectRow, Records, Role, Striped,
};
use crate::target::Mdt;
use crate::{Counter, Error, Fid, Mdts, Result, Tally};

/// Which of the inodes that are not users' files become records.
#[derive(Clone, Copy, Debug)]
pub struct Keep {
    pub without_fid: bool,
    pub without_link: bool,
    pub agents: bool,
    /// Whether anything but directories is wanted.
    pub files: bool,
}

impl Keep {
    pub const ALL: Self = Self { without_fid: true, without_link: true, agents: true, files: true };
}

/// Why an inode did not become a record.
enum Stop {
    Skipped(Counter),
    Deferred,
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

    /// Decodes one inode, or puts it aside until its attribute block is read.
    #[inline]
    pub fn add(&mut self, mdt: &Mdt, at: Location, raw: &[u8], records: &mut Records) -> Result<()> {
        self.tally[Counter::InodesRead] += 1;
        self.add_with_block(mdt, at, raw, None, records)
    }

    /// Reads the attribute blocks that inodes wait for, in the order of the device.
    pub fn flush(&mut self, mdts: &Mdts, records: &mut Records) -> Result<()> {
        let mut waiting = std::mem::take(&mut self.waiting);
        let mut bytes = std::mem::take(&mut self.waiting_bytes);
        waiting.sort_unstable_by_key(|inode| (inode.at.mdt, inode.block));
        for inodes in waiting.chunk_by(|a, b| a.at.mdt == b.at.mdt) {
            let mdt = mdts.at(inodes[0].at.mdt);
            let mut outcome = Ok(());
            let read = mdt.fs.read_blocks(inodes.iter().map(|it| (it.block, it)), |inode, block| {
                let raw = &bytes[inode.start..][..mdt.fs.superblock().inode_size];
                if outcome.is_ok() {
                    outcome = self.add_with_block(mdt, inode.at, raw, Some(block), records);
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

    #[inline]
    fn add_with_block(
        &mut self,
        mdt: &Mdt,
        at: Location,
        raw: &[u8],
        block: Option<&[u8]>,
        records: &mut Records,
    ) -> Result<()> {
        let Err(stop) = self.decode(mdt, at, raw, block, records) else { return Ok(()) };
        records.drop_unowned();
        match stop {
            Stop::Skipped(reason) => self.tally[reason] += 1,
            Stop::Deferred => {}
            Stop::Device(cause) => {
                mdt.salvage::<()>(at.inode, Err(cause))?;
                self.tally[Counter::Damaged] += 1;
            }
            Stop::Failed(error) => return Err(*error),
        }
        Ok(())
    }

    fn decode(
        &mut self,
        mdt: &Mdt,
        at: Location,
        raw: &[u8],
        block: Option<&[u8]>,
        records: &mut Records,
    ) -> Result<(), Stop> {
        let superblock = mdt.fs.superblock();
        if superblock.is_private(at.inode) {
            return Err(Stop::Skipped(Counter::Internal));
        }
        let inode = Inode::parse(at.inode, raw)?.filter(|inode| !inode.is_xattr_value());
        let inode = inode.ok_or(Stop::Skipped(Counter::Internal))?;
        if !self.keep.files && inode.file_type() != FileType::Directory {
            return Err(Stop::Skipped(Counter::Filtered));
        }
        let mut attributes = Attributes::default();
        attributes.gather(Xattrs::in_inode(&inode)?)?;
        if let Some(block) = block {
            attributes.gather(Xattrs::in_block(block)?)?;
        } else if let Some(block) = inode.xattr_block()
            && self.misses_any(&attributes, inode.file_type())
        {
            if block >= superblock.block_count {
                return Err(Corrupt("its block of extended attributes is outside the device").into());
            }
            self.waiting.push(Waiting { at, block, start: self.waiting_bytes.len() });
            self.waiting_bytes.extend_from_slice(raw);
            return Err(Stop::Deferred);
        }

        let mut row = InodeRow::new(at.mdt, &inode);
        self.identify(mdt, &attributes, &mut row)?;
        let lmv = self.decode_lmv(mdt, &attributes, &mut row)?;
        if self.needs.any(Needs::NAMES) {
            self.decode_names(mdt, &attributes, &mut row, records)?;
        }
        let mut details = Details::default();
        self.decode_data(mdt, &inode, &attributes, &mut row, &mut details, records)?;
        if self.needs.any(Needs::DETAILS) {
            self.decode_details(mdt, &inode, &attributes, &mut details, records)?;
        }
        if row.is_directory() {
            self.decode_directory(mdt, &inode, lmv, &mut row, records)?;
        }
        if self.needs.any(Needs::DETAILS) {
            records.details.push(details);
        }
        records.inodes.push(row);
        Ok(())
    }

    /// Whether an attribute that the query needs could be in the inode's block.
    fn misses_any(&self, found: &Attributes, file_type: FileType) -> bool {
        let misses = |value: Option<XattrValue>, needs| value.is_none() && self.needs.any(needs);
        let layout = Needs::COMPONENTS | Needs::OBJECTS;
        found.lma.is_none()
            || found.link.is_none()
            || match file_type {
                FileType::File => {
                    misses(found.lov, layout | Needs::SIZE)
                        || misses(found.som, Needs::SIZE)
                        || misses(found.hsm, Needs::HSM)
                }
                FileType::Directory => {
                    misses(found.lov, Needs::COMPONENTS) || (found.lmv.is_none() && self.needs_lmv())
                }
                _ => false,
            }
    }

    fn needs_lmv(&self) -> bool {
        self.needs.any(Needs::LMV | Needs::NAMES | Needs::STRIPES | Needs::MERGED)
    }

    #[inline]
    fn bytes<'a>(&'a mut self, mdt: &Mdt, value: XattrValue<'a>) -> ldiskfs::Result<&'a [u8]> {
        mdt.fs.xattr_bytes(value, &mut self.scratch)
    }

    /// Sets the FID and the role, and stops at inodes that are not wanted.
    #[inline]
    fn identify(&mut self, mdt: &Mdt, attributes: &Attributes, row: &mut InodeRow) -> Result<(), Stop> {
        let marks = mdt.landmarks()?;
        let is_root = marks.root == Some(row.at.inode);
        row.has_link = attributes.link.is_some();
        if let Some(value) = attributes.lma {
            let Lma { incompat, fid } = Lma::parse(self.bytes(mdt, value)?)?;
            (row.fid, row.lma_incompat, row.has_fid) = (fid, incompat as u8, fid != Fid::default());
        }
        if !row.has_fid {
            if row.has_link && mdt.stores_every_fid()? {
                return Err(NO_FID.into());
            }
            row.fid = Fid::igif(row.at.inode, row.generation).unwrap_or_default();
            row.has_fid = row.has_link || is_root;
        }
        let incompat = u32::from(row.lma_incompat);
        if is_root {
            row.role = Role::Root;
        } else if incompat & lma::AGENT != 0 {
            row.role = Role::Agent;
            return if self.keep.agents { Ok(()) } else { Err(Stop::Skipped(Counter::Agent)) };
        } else if incompat & lma::ORPHAN != 0 || marks.is_orphan(row.at.inode) {
            (row.role, row.has_link) = (Role::Orphan, false);
        } else if row.has_link && !row.fid.is_normal() && is_internal(mdt, row)? {
            // `/.lustre` has a link attribute, and in Lustre 2.1 so have the server's own files.
            (row.role, row.has_link, row.has_fid) = (Role::Internal, false, attributes.lma.is_some());
        }
        if !row.has_fid && !self.keep.without_fid {
            return Err(Stop::Skipped(Counter::NoFid));
        }
        if row.has_link {
            return Ok(());
        }
        if !self.keep.without_link {
            return Err(Stop::Skipped(match row.role {
                Role::Orphan => Counter::Orphan,
                Role::Internal => Counter::Internal,
                _ => Counter::NoLinkEa,
            }));
        }
        if row.role == Role::Ordinary && self.needs.any(Needs::NAMES | Needs::LMV) && is_internal(mdt, row)? {
            row.role = Role::Internal;
        }
        Ok(())
    }

    #[inline]
    fn decode_lmv(&mut self, mdt: &Mdt, attributes: &Attributes, row: &mut InodeRow) -> Result<Option<Lmv>, Stop> {
        let Some(value) = attributes.lmv.filter(|_| row.is_directory() && self.needs_lmv()) else {
            return Ok(None);
        };
        let lmv = Lmv::parse(self.bytes(mdt, value)?)?;
        if row.role == Role::Ordinary && lmv.is_some_and(|lmv| lmv.is_shard) {
            row.role = Role::Shard;
        }
        Ok(lmv)
    }

    #[inline]
    fn decode_names(
        &mut self,
        mdt: &Mdt,
        attributes: &Attributes,
        row: &mut InodeRow,
        records: &mut Records,
    ) -> Result<(), Stop> {
        let owner = records.inodes.len() as u32;
        match row.role {
            Role::Root => records.add_name(owner, row.fid, b""),
            Role::Ordinary | Role::Shard => {
                let mut count = 0;
                if let Some(value) = attributes.link {
                    let value = self.bytes(mdt, value)?;
                    count = link::visit(value, |parent, name| records.add_name(owner, parent, name))?;
                }
                row.lacks_names = count != row.name_count();
                if row.lacks_names && let Some(lacking) = &mut self.lacking_names {
                    lacking.push(row.at);
                    return Err(Stop::Deferred);
                }
            }
            Role::Agent | Role::Orphan | Role::Internal => {}
        }
        Ok(())
    }

    /// Decodes the layout, and the size, which depends on it.
    #[inline]
    fn decode_data(
        &mut self,
        mdt: &Mdt,
        inode: &Inode,
        attributes: &Attributes,
        row: &mut InodeRow,
        details: &mut Details,
        records: &mut Records,
    ) -> Result<(), Stop> {
        let needs = self.needs;
        let is_file = inode.file_type() == FileType::File;
        let wants_layout =
            needs.any(Needs::COMPONENTS) || (is_file && needs.any(Needs::SIZE | Needs::OBJECTS));
        let mut data = DataPlace::Nowhere;
        if wants_layout && let Some(value) = attributes.lov {
            let layout = Layout::parse(self.bytes(mdt, value)?, !is_file)?;
            let (components, objects) = (records.components.len(), records.objects.len());
            data = add_layout(&layout, needs, records)?;
            details.mirror_count = is_file.then_some(layout.mirror_count);
            details.components = components..records.components.len();
            details.objects = objects..records.objects.len();
        }
        if needs.any(Needs::SIZE) {
            let mut size = Size::exact(inode.size(), inode.sectors(mdt.fs.superblock().block_size));
            if is_file {
                if let Some(value) = attributes.som {
                    details.som = Some(Som::parse(self.bytes(mdt, value)?)?);
                }
                size = Size::of_file(size, data, details.som);
            }
            row.stat.size = size.checked()?;
        }
        Ok(())
    }

    fn decode_details(
        &mut self,
        mdt: &Mdt,
        inode: &Inode,
        attributes: &Attributes,
        details: &mut Details,
        records: &mut Records,
    ) -> Result<(), Stop> {
        details.birth_time = inode.birth_time();
        // Lustre stores an already encoded number as the minor.
        details.device_number = inode.device_number().map(|(major, minor)| {
            let number = major << 20 | minor;
            (number >> 8 & 0xFF, number & 0xFF)
        });
        if self.needs.any(Needs::TARGET) && inode.file_type() == FileType::Symlink {
            details.target = Some(records.store(mdt.fs.symlink_target(inode, &mut self.scratch)?));
        }
        if self.needs.any(Needs::HSM) && let Some(value) = attributes.hsm {
            details.hsm = Some(Hsm::parse(self.bytes(mdt, value)?)?);
        }
        Ok(())
    }

    fn decode_directory(
        &mut self,
        mdt: &Mdt,
        inode: &Inode,
        lmv: Option<Lmv>,
        row: &mut InodeRow,
        records: &mut Records,
    ) -> Result<(), Stop> {
        let is_master = lmv.is_some_and(|lmv| !lmv.is_shard);
        let wants_entries = self.needs.any(Needs::ENTRIES)
            || (is_master && self.needs.any(Needs::STRIPES | Needs::MERGED));
        if wants_entries && row.role != Role::Agent {
            let position = usize::from(row.at.mdt);
            records.listings.resize_with(records.listings.len().max(position + 1), Default::default);
            records.listings[position].add(&mdt.fs, inode, records.inodes.len() as u32)?;
        }
        if let Some(lmv) = lmv {
            row.striped = Some(records.striped.len() as u32);
            records.striped.push(Striped { lmv, merged: None });
        }
        Ok(())
    }
}

/// On a target that stores every FID, a user's file without one has lost its attributes.
pub const NO_FID: Corrupt = Corrupt("it has a name, but no FID attribute (trusted.lma)");

/// Whether an inode is Lustre's own. A FID can show that it is, but never that it is not.
#[cold]
fn is_internal(mdt: &Mdt, row: &InodeRow) -> Result<bool> {
    let may_be_listed = (row.fid.is_normal() && row.fid.oid != 0) || row.fid.is_igif();
    Ok(!may_be_listed || mdt.is_internal(row.at.inode)?)
}

#[inline]
fn add_layout(layout: &Layout, needs: Needs, records: &mut Records) -> Result<DataPlace, Corrupt> {
    let owner = records.inodes.len() as u32;
    let mut index = 0;
    layout.visit(|component| {
        if needs.any(Needs::COMPONENTS) {
            records.components.push(ComponentRow {
                owner,
                index,
                entry: *component.entry,
                striping: component.striping.copied(),
                pool: component.pool.copied(),
                first_ost: component.first_ost(),
                is_instantiated: component.is_instantiated,
            });
        }
        if needs.any(Needs::OBJECTS) {
            let objects = (0..).zip(component.objects).filter(|(_, object)| object.exists());
            records.objects.extend(objects.map(|(stripe, &object)| ObjectRow {
                owner,
                component: index,
                stripe,
                object,
            }));
        }
        index += 1;
    })
}

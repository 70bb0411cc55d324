//! One loop for each thing that a query can need of an inode.

use metafusion_ldiskfs::{Corrupt, FileType, Xattrs};

use super::{Found, Stop};
use crate::attr::layout::{DataPlace, Layout};
use crate::attr::link;
use crate::attr::lmv::Lmv;
use crate::attr::size::{Hsm, Size, Som};
use crate::records::{
    ComponentRow, Details, Needs, ObjectRow, Records, Role, Striped, XattrHome, XattrRow,
};
use crate::target::Mdt;

/// A column holds less than 2 GiB.
const MAX_BATCH_BYTES: usize = 1 << 30;

/// The inodes that a stage gave up on, by their position in `found`, ascending.
type Stops = Vec<(usize, Stop)>;

/// Which inodes are given up on, to be decoded later.
#[derive(Clone, Copy)]
pub struct Defers {
    pub lacking_names: bool,
    pub masters: bool,
}

pub struct Stages<'a> {
    pub mdt: &'a Mdt,
    pub found: &'a [Found<'a>],
    /// The position in the records of the first of `found`.
    pub first: usize,
    pub records: &'a mut Records,
    pub scratch: &'a mut Vec<u8>,
}

impl Stages<'_> {
    /// Runs the stages until one gives up on some inodes.
    pub fn run(mut self, needs: Needs, defers: Defers) -> Stops {
        let mut stops = Stops::new();
        let is_due = |any: Needs, stops: &Stops| needs.any(any) && stops.is_empty();
        if is_due(Needs::TIMES, &stops) {
            stops = self.each(Self::times);
        }
        if is_due(Needs::ANY_LMV, &stops) {
            stops = self.each(|stages, found, owner| stages.lmv(found, owner, defers.masters));
        }
        if is_due(Needs::NAMES, &stops) {
            stops =
                self.each(|stages, found, owner| stages.names(found, owner, defers.lacking_names));
        }
        if is_due(Needs::SIZE, &stops) {
            stops = self.each(Self::size);
        }
        if is_due(Needs::DETAILS, &stops) {
            stops = self.each(|stages, found, _| stages.details(found, needs));
        }
        if is_due(Needs::COMPONENTS | Needs::OBJECTS, &stops) {
            stops = self.each(|stages, found, owner| stages.layout(found, owner, needs));
        }
        if is_due(Needs::XATTRS, &stops) {
            stops = self.each(Self::xattrs);
        }
        if is_due(Needs::ENTRIES | Needs::STRIPES | Needs::MERGED, &stops) {
            stops = self.each(|stages, found, owner| stages.blocks(found, owner, needs));
        }
        stops
    }

    #[inline(never)]
    fn each(&mut self, stage: impl Fn(&mut Self, &Found, usize) -> Result<(), Stop>) -> Stops {
        let mut stops = Stops::new();
        for (index, found) in self.found.iter().enumerate() {
            if let Err(stop) = stage(self, found, self.first + index) {
                stops.push((index, stop));
            }
        }
        stops
    }

    #[inline(always)]
    fn times(&mut self, Found { inode, .. }: &Found, owner: usize) -> Result<(), Stop> {
        self.records.inodes[owner].stat.set_times(inode);
        Ok(())
    }

    #[inline(always)]
    fn lmv(
        &mut self,
        Found { inode, attributes, .. }: &Found,
        owner: usize,
        defers: bool,
    ) -> Result<(), Stop> {
        if inode.file_type() == FileType::Directory
            && let Some(value) = attributes.lmv
        {
            let row = &mut self.records.inodes[owner];
            let Some(lmv) = Lmv::parse(self.mdt.fs.xattr_bytes(value, self.scratch)?)? else {
                row.is_foreign = true;
                return Ok(());
            };
            if defers && !lmv.is_shard {
                return Err(Stop::IsMaster);
            }
            if row.role == Role::Ordinary && lmv.is_shard {
                row.role = Role::Shard;
            }
            row.striped = Some(self.records.striped.len() as u32);
            self.records.striped.push(Striped { lmv, merged: None });
        }
        Ok(())
    }

    #[inline(always)]
    fn names(&mut self, found: &Found, owner: usize, defers: bool) -> Result<(), Stop> {
        let records = &mut *self.records;
        match records.inodes[owner].role {
            Role::Root => records.add_name(owner as u32, records.inodes[owner].fid, b""),
            Role::Ordinary | Role::Shard => {
                let mut count = 0;
                if let Some(value) = found.attributes.link {
                    let value = self.mdt.fs.xattr_bytes(value, self.scratch)?;
                    count = link::visit(
                        value,
                        #[inline(always)]
                        |parent, name| records.add_name(owner as u32, parent, name),
                    )?;
                }
                let row = &mut records.inodes[owner];
                row.lacks_names = count != row.name_count();
                if row.lacks_names && defers {
                    return Err(Stop::LacksNames);
                }
            }
            Role::Agent | Role::Orphan | Role::Internal => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn size(&mut self, Found { inode, attributes, .. }: &Found, owner: usize) -> Result<(), Stop> {
        let fs = &self.mdt.fs;
        let own = || Size::exact(inode.size(), inode.sectors(fs.superblock().block_size));
        let size = if inode.file_type() == FileType::File {
            let data = match attributes.lov {
                Some(value) => {
                    Layout::parse(fs.xattr_bytes(value, self.scratch)?, false)?.data_place()?
                }
                None => DataPlace::Nowhere,
            };
            let som = match attributes.som {
                Some(value) => Some(Som::parse(fs.xattr_bytes(value, self.scratch)?)?),
                None => None,
            };
            Size::of_file(own, data, som)
        } else {
            own()
        };
        self.records.inodes[owner].stat.size = size.checked()?;
        Ok(())
    }

    #[inline(always)]
    fn details(
        &mut self,
        Found { inode, attributes, .. }: &Found,
        needs: Needs,
    ) -> Result<(), Stop> {
        let (fs, mut target) = (&self.mdt.fs, None);
        if needs.any(Needs::TARGET) && inode.file_type() == FileType::Symlink {
            target = Some(self.records.store(fs.symlink_target(inode, self.scratch)?));
        }
        let details = self.records.details.push_mut(Details {
            own_size: Size::exact(inode.size(), inode.sectors(fs.superblock().block_size)),
            birth_time: inode.birth_time(),
            // Lustre stores an already encoded number as the minor.
            device_number: inode
                .device_number()
                .map(|(_, minor)| (minor >> 8 & 0xFF, minor & 0xFF)),
            target,
            ..Details::default()
        });
        if let Some(value) = attributes.som.filter(|_| needs.any(Needs::SIZE)) {
            details.som = Some(*Som::parse(fs.xattr_bytes(value, self.scratch)?)?);
        }
        if let Some(value) = attributes.hsm.filter(|_| needs.any(Needs::HSM)) {
            details.hsm = Some(Hsm::parse(fs.xattr_bytes(value, self.scratch)?)?);
        }
        Ok(())
    }

    #[inline(always)]
    fn layout(
        &mut self,
        Found { inode, attributes, .. }: &Found,
        owner: usize,
        needs: Needs,
    ) -> Result<(), Stop> {
        let Some(value) = attributes.lov else { return Ok(()) };
        let is_file = inode.file_type() == FileType::File;
        let layout = Layout::parse(self.mdt.fs.xattr_bytes(value, self.scratch)?, !is_file)?;
        let Records { components, objects, details, .. } = &mut *self.records;
        let (first_component, first_object, mut index) = (components.len(), objects.len(), 0);
        layout.visit(
            #[inline(always)]
            |component| {
                let owner = owner as u32;
                if needs.any(Needs::COMPONENTS) {
                    components.push(ComponentRow {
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
                    for (stripe, &object) in
                        (0..).zip(component.objects).filter(|(_, it)| it.exists())
                    {
                        objects.push(ObjectRow { owner, component: index, stripe, object });
                    }
                }
                index += 1;
            },
        )?;
        if let Some(details) = details.get_mut(owner).filter(|_| is_file) {
            details.mirror_count = Some(layout.mirror_count);
            details.mirror_state = layout.mirror_state;
            details.components = first_component..components.len();
            details.objects = first_object..objects.len();
        }
        Ok(())
    }

    fn xattrs(&mut self, Found { inode, block, .. }: &Found, owner: usize) -> Result<(), Stop> {
        let in_block = block.map(Xattrs::in_block).transpose()?.unwrap_or_default();
        let homes = [(XattrHome::Inode, Xattrs::in_inode(inode)?), (XattrHome::Block, in_block)];
        for (home, xattrs) in homes {
            for xattr in xattrs {
                let (xattr, records) = (xattr?, &mut *self.records);
                if records.bytes.len() > MAX_BATCH_BYTES {
                    return Err(Corrupt("its attributes and its neighbours' pass 1 GiB").into());
                }
                let name = records.store_with(|bytes| {
                    bytes.extend(xattr.prefix().bytes().chain(xattr.name().iter().copied()));
                });
                let value = records.store(self.mdt.fs.xattr_bytes(xattr.value, self.scratch)?);
                let home = if xattr.has_own_inode() { XattrHome::OwnInode } else { home };
                records.xattrs.push(XattrRow { owner: owner as u32, name, value, home });
            }
        }
        Ok(())
    }

    /// Notes the blocks of the directories whose entries will be read.
    #[inline(always)]
    fn blocks(
        &mut self,
        Found { inode, .. }: &Found,
        owner: usize,
        needs: Needs,
    ) -> Result<(), Stop> {
        if inode.file_type() != FileType::Directory {
            return Ok(());
        }
        let row = &self.records.inodes[owner];
        let is_master = self.records.lmv_of(row).is_some_and(|lmv| !lmv.is_shard);
        if row.role != Role::Agent && (is_master || needs.any(Needs::ENTRIES)) {
            let (position, listings) = (usize::from(row.at.mdt), &mut self.records.listings);
            listings.resize_with(listings.len().max(position + 1), Default::default);
            listings[position].add(&self.mdt.fs, inode, owner as u32)?;
        }
        Ok(())
    }
}

//! Decoded inodes, before they become columns. One set of vectors is reused for every batch.

use std::ops::{BitOr, Range};

use metafusion_ldiskfs::{Inode, Listing};
use metafusion_schema::FileKind;

use crate::Fid;
use crate::attr::layout::{Entry, Object, Striping};
use crate::attr::lmv::Lmv;
use crate::attr::size::{Hsm, Size, Som};

/// What must be decoded, beyond the inode's own fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Needs(u32);

impl Needs {
    pub const NOTHING: Self = Self(0);
    /// Always decoded. It marks the columns that the inode's own fields cannot give.
    pub const FID: Self = Self(1);
    pub const SIZE: Self = Self(1 << 1);
    pub const NAMES: Self = Self(1 << 2);
    pub const COMPONENTS: Self = Self(1 << 3);
    pub const OBJECTS: Self = Self(1 << 4);
    /// The shards of striped directories, as [`StripeRow`]s.
    pub const STRIPES: Self = Self(1 << 5);
    /// The attributes of striped directories, added up over their shards.
    pub const MERGED: Self = Self(1 << 6);
    /// The blocks of every directory.
    pub const ENTRIES: Self = Self(1 << 7);
    /// A [`Details`] for each inode.
    pub const DETAILS: Self = Self(1 << 8);
    pub const TARGET: Self = Self(1 << 9);
    pub const HSM: Self = Self(1 << 10);
    pub const PATHS: Self = Self(1 << 11);
    pub const PRIMARY: Self = Self(1 << 12);
    /// Whether a directory is striped.
    pub const LMV: Self = Self(1 << 13);
    pub const TIMES: Self = Self(1 << 14);
    pub const XATTRS: Self = Self(1 << 15);
    /// Marks the columns that a file's objects decide, where OSTs are given.
    pub const GLIMPSE: Self = Self(1 << 16);
    /// What is needed to work those out.
    pub const FOR_GLIMPSE: Self =
        Self(Self::SIZE.0 | Self::TIMES.0 | Self::DETAILS.0 | Self::COMPONENTS.0 | Self::OBJECTS.0);
    /// All that depend on whether a directory is striped.
    pub const ANY_LMV: Self = Self(Self::LMV.0 | Self::NAMES.0 | Self::STRIPES.0 | Self::MERGED.0);

    /// Whether the inode's own fields are enough, unless it is a striped directory or has objects.
    pub fn are_own_fields(self) -> bool {
        self.0 & !(Self::TIMES.0 | Self::MERGED.0 | Self::GLIMPSE.0) == 0
    }

    #[inline(always)]
    pub fn any(self, others: Self) -> bool {
        self.0 & others.0 != 0
    }
}

impl BitOr for Needs {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

/// An inode of one of the given MDTs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    /// The MDT's position in the list.
    pub mdt: u16,
    pub inode: u32,
}

/// What an inode is to Lustre.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A user's file or directory.
    Ordinary,
    Root,
    /// One part of a striped directory.
    Shard,
    /// A stand-in for an inode on another MDT, with the same FID.
    Agent,
    /// Open, but without a name. Its link attribute is out of date.
    Orphan,
    /// `/.lustre`, logs, indexes and the like.
    Internal,
}

/// The attributes that a client adds up over the shards of a striped directory.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stat {
    pub size: Size,
    pub nlink: u32,
    pub atime: i64,
    pub mtime: i64,
    pub ctime: i64,
}

impl Stat {
    #[inline(always)]
    pub fn set_times(&mut self, inode: &Inode) {
        (self.atime, self.mtime, self.ctime) = (inode.atime(), inode.mtime(), inode.ctime());
    }
}

#[derive(Clone, Copy, Debug)]
pub struct InodeRow {
    pub at: Location,
    /// All zeros for the few inodes that can have none.
    pub fid: Fid,
    pub stat: Stat,
    pub uid: u32,
    pub gid: u32,
    pub projid: Option<u32>,
    pub flags: u32,
    pub generation: u32,
    /// The position in [`Records::striped`] of a master or a shard.
    pub striped: Option<u32>,
    pub mode: u16,
    pub lma_incompat: u8,
    pub role: Role,
    pub has_fid: bool,
    pub has_link: bool,
    /// Whether it is a directory whose entries another system has.
    pub is_foreign: bool,
    /// Whether it should have names that its link attribute does not give.
    pub lacks_names: bool,
}

impl InodeRow {
    /// A row for a user's file, without its FID, size and times.
    #[inline(always)]
    pub fn new(mdt: u16, superblock: &metafusion_ldiskfs::Superblock, inode: &Inode) -> Self {
        Self {
            at: Location { mdt, inode: inode.number() },
            fid: Fid::default(),
            stat: Stat { nlink: inode.nlink().into(), ..Stat::default() },
            uid: inode.uid(),
            gid: inode.gid(),
            projid: superblock.project_of(inode),
            flags: inode.flags(),
            generation: inode.generation(),
            striped: None,
            mode: inode.mode(),
            lma_incompat: 0,
            role: Role::Ordinary,
            has_fid: true,
            has_link: false,
            is_foreign: false,
            lacks_names: false,
        }
    }

    #[inline]
    pub fn kind(&self) -> FileKind {
        FileKind::from_mode(self.mode.into()).unwrap_or(FileKind::File)
    }

    #[inline]
    pub fn is_directory(&self) -> bool {
        self.mode >> 12 == 0o04
    }

    /// How many names it must have.
    #[inline]
    pub fn name_count(&self) -> u32 {
        if self.is_directory() { 1 } else { self.stat.nlink }
    }
}

/// A stretch of [`Records::bytes`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Span {
    start: u32,
    len: u32,
}

/// Where a name's directory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    NotResolved,
    /// In the tree that clients see. The number is a position in [`Records::directory_paths`].
    Listed(u32),
    /// Outside that tree, or cut off from it.
    Unlisted,
    /// The way up to the root crosses an MDT that was not given.
    Beyond,
}

#[derive(Clone, Copy, Debug)]
pub struct NameRow {
    pub owner: u32,
    pub parent: Fid,
    /// Empty for the root.
    pub name: Span,
    pub place: Place,
    pub is_primary: bool,
}

#[derive(Clone, Copy)]
pub struct ComponentRow {
    pub owner: u32,
    pub index: u32,
    pub entry: Entry,
    pub striping: Option<Striping>,
    pub pool: Option<[u8; 16]>,
    pub first_ost: Option<u16>,
    pub is_instantiated: bool,
}

#[derive(Clone, Copy)]
pub struct ObjectRow {
    pub owner: u32,
    pub component: u32,
    pub stripe: u32,
    pub object: Object,
}

/// Where the value of an extended attribute is.
#[derive(Clone, Copy)]
pub enum XattrHome {
    Inode,
    Block,
    OwnInode,
}

impl XattrHome {
    pub const NAMES: [&str; 3] = ["inode", "block", "ea_inode"];
}

#[derive(Clone, Copy)]
pub struct XattrRow {
    pub owner: u32,
    pub name: Span,
    pub value: Span,
    pub home: XattrHome,
}

/// A striped directory or one of its shards.
pub struct Striped {
    pub lmv: Lmv,
    /// For a master, its attributes as a client sees them.
    pub merged: Option<Stat>,
}

#[derive(Clone, Copy)]
pub enum StripeSource {
    Plain,
    Master,
    Slave,
}

impl StripeSource {
    pub const NAMES: [&str; 3] = ["plain", "master", "slave"];
}

/// One object that holds a directory's entries.
#[derive(Clone, Copy)]
pub struct StripeRow {
    pub owner: u32,
    pub source: StripeSource,
    pub directory: Fid,
    pub directory_mdt: Option<u16>,
    pub holder: Fid,
    pub holder_mdt: Option<u16>,
    pub master_index: Option<u32>,
    pub stripe_index: u32,
    pub lmv: Lmv,
}

/// What few queries ask of an inode.
#[derive(Clone, Default)]
pub struct Details {
    /// That of the inode itself.
    pub own_size: Size,
    pub birth_time: Option<i64>,
    pub device_number: Option<(u32, u32)>,
    pub target: Option<Span>,
    pub som: Option<Som>,
    pub hsm: Option<Hsm>,
    /// `None` unless it is a file with a layout.
    pub mirror_count: Option<u32>,
    pub mirror_state: u8,
    pub components: Range<usize>,
    pub objects: Range<usize>,
}

/// Rows that have an `owner` are sorted by it. It is a position in `inodes`.
#[derive(Default)]
pub struct Records {
    pub inodes: Vec<InodeRow>,
    pub details: Vec<Details>,
    pub names: Vec<NameRow>,
    pub components: Vec<ComponentRow>,
    pub objects: Vec<ObjectRow>,
    pub xattrs: Vec<XattrRow>,
    pub striped: Vec<Striped>,
    pub stripes: Vec<StripeRow>,
    /// For each MDT, the blocks of directories, tagged with their position in `inodes`.
    pub listings: Vec<Listing>,
    /// Each ends with a slash.
    pub directory_paths: Vec<Span>,
    pub bytes: Vec<u8>,
}

impl Records {
    pub fn clear(&mut self) {
        self.inodes.clear();
        self.details.clear();
        self.names.clear();
        self.components.clear();
        self.objects.clear();
        self.xattrs.clear();
        self.striped.clear();
        self.stripes.clear();
        self.listings.iter_mut().for_each(Listing::clear);
        self.directory_paths.clear();
        self.bytes.clear();
    }

    /// The length of the longest table that the records give. A KiB of bytes counts as a row.
    pub fn most_rows(&self) -> usize {
        let [_, names, components, objects, xattrs, _] = self.lengths();
        let most = self.inodes.len().max(self.bytes.len() >> 10);
        [names, components, objects, xattrs].into_iter().fold(most, usize::max)
    }

    /// How much the stages of decoding have added.
    pub fn lengths(&self) -> [usize; 6] {
        [
            self.details.len(),
            self.names.len(),
            self.components.len(),
            self.objects.len(),
            self.xattrs.len(),
            self.striped.len(),
        ]
    }

    /// Undoes what the stages added after [`Self::lengths`]. `first` is the first inode they saw.
    pub fn truncate(
        &mut self,
        [details, names, components, objects, xattrs, striped]: [usize; 6],
        first: usize,
    ) {
        self.details.truncate(details);
        self.names.truncate(names);
        self.components.truncate(components);
        self.objects.truncate(objects);
        self.xattrs.truncate(xattrs);
        self.striped.truncate(striped);
        self.listings
            .iter_mut()
            .for_each(|listing| listing.retain(|owner| (owner as usize) < first));
    }

    #[inline(always)]
    pub fn store(&mut self, bytes: &[u8]) -> Span {
        self.store_with(|all| all.extend_from_slice(bytes))
    }

    #[inline(always)]
    pub fn store_with(&mut self, write: impl FnOnce(&mut Vec<u8>)) -> Span {
        let start = self.bytes.len();
        write(&mut self.bytes);
        Span { start: start as u32, len: (self.bytes.len() - start) as u32 }
    }

    #[inline]
    pub fn get(&self, span: Span) -> &[u8] {
        &self.bytes[span.start as usize..][..span.len as usize]
    }

    #[inline(always)]
    pub fn add_name(&mut self, owner: u32, parent: Fid, name: &[u8]) {
        let name = self.store(name);
        self.names.push(NameRow {
            owner,
            parent,
            name,
            place: Place::NotResolved,
            is_primary: true,
        });
    }

    /// The positions in `names` of one inode's names.
    pub fn names_of(&self, owner: u32) -> Range<usize> {
        let start = self.names.partition_point(|row| row.owner < owner);
        start..start + self.names[start..].iter().take_while(|row| row.owner == owner).count()
    }

    /// A listed name's path, in two pieces.
    #[inline]
    pub fn path_of(&self, name: &NameRow) -> [&[u8]; 2] {
        match name.place {
            Place::Listed(directory) => {
                [self.get(self.directory_paths[directory as usize]), self.get(name.name)]
            }
            _ => [&[], &[]],
        }
    }

    pub fn lmv_of(&self, inode: &InodeRow) -> Option<Lmv> {
        Some(self.striped[inode.striped? as usize].lmv)
    }

    /// An inode's attributes as a client sees them.
    #[inline]
    pub fn client_stat<'a>(&'a self, inode: &'a InodeRow) -> &'a Stat {
        let merged = inode.striped.and_then(|at| self.striped[at as usize].merged.as_ref());
        merged.unwrap_or(&inode.stat)
    }
}

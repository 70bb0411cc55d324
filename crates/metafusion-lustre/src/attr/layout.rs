//! `trusted.lov`: how a file's data is spread over OST objects.

use metafusion_ldiskfs::Corrupt;
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, KnownLayout, Unaligned};

use crate::Fid;

const MAGIC_V1: u32 = 0x0BD1_0BD0;
const MAGIC_V3: u32 = 0x0BD3_0BD0;
const MAGIC_OST_LIST: u32 = 0x0BD5_0BD0;
const MAGIC_COMPOSITE: u32 = 0x0BD6_0BD0;
const MAGIC_FOREIGN: u32 = 0x0BD7_0BD0;
const MAGIC_SELF_EXTENDING: u32 = 0x0BD8_0BD0;

const PATTERN_MDT: u32 = 0x100;
const PATTERN_RELEASED: u32 = 0x8000_0000;

const FLAG_STALE: u32 = 0x1;
const FLAG_INSTANTIATED: u32 = 0x10;
const FLAG_EXTENSION: u32 = 0x40;
const FLAG_PARITY: u32 = 0x80;

const MALFORMED: Corrupt = Corrupt("its layout (trusted.lov) is malformed");

#[derive(FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct CompositeHeader {
    _magic_size_and_generation: [U32; 3],
    flags: U16,
    entry_count: U16,
    further_mirrors: U16,
    _padding: [u8; 14],
}

/// What a composite layout says of one component.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Entry {
    pub id: U32,
    pub flags: U32,
    pub start: U64,
    pub end: U64,
    offset: U32,
    len: U32,
    _generation_and_time: [u8; 12],
    pub data_stripes: u8,
    pub parity_stripes: u8,
    pub compression_type: u8,
    compression_level_and_chunk: u8,
}

impl Entry {
    /// A plain layout is one component over the whole file.
    const PLAIN: Self = Self {
        id: U32::ZERO,
        flags: U32::ZERO,
        start: U64::ZERO,
        end: U64::MAX_VALUE,
        offset: U32::ZERO,
        len: U32::ZERO,
        _generation_and_time: [0; 12],
        data_stripes: 0,
        parity_stripes: 0,
        compression_type: 0,
        compression_level_and_chunk: 0,
    };

    pub fn mirror_id(&self) -> u16 {
        (self.id.get() >> 16 & 0x7FFF) as u16
    }

    pub fn compression_level(&self) -> u8 {
        self.compression_level_and_chunk & 0xF
    }

    pub fn holds_current_data(&self) -> bool {
        self.flags.get() & (FLAG_STALE | FLAG_PARITY) == 0
    }

    /// Whether the component only reserves room for the one before to grow into.
    pub fn is_extension(&self) -> bool {
        self.flags.get() & FLAG_EXTENSION != 0
    }
}

/// The striping of one component.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Striping {
    _magic: U32,
    pub pattern: U32,
    _owner: [u8; 16],
    /// In an extension component, the size of an extension in KiB.
    pub stripe_size: U32,
    pub stripe_count: U16,
    /// Until there are objects, the OST that the user asked to start on.
    generation: U16,
}

impl Striping {
    pub fn is_on_mdt(&self) -> bool {
        self.pattern.get() & PATTERN_MDT != 0
    }
}

/// One OST object.
#[derive(Clone, Copy, FromBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Object {
    id: [u8; 16],
    _generation: U32,
    pub ost: U32,
}

impl Object {
    /// Whether the slot is filled. Repairs leave holes.
    pub fn exists(&self) -> bool {
        self.id != [0; 16] && self.ost != u32::MAX
    }

    /// The object's id and sequence, as `lfs getstripe` shows them.
    pub fn id_and_sequence(&self) -> (u64, u64) {
        Self::id_and_sequence_of(Fid::from_le(&self.id))
    }

    #[inline]
    pub fn id_and_sequence_of(fid: Fid) -> (u64, u64) {
        match fid {
            Fid { seq: id, oid: 0, ver: 0 } => (id, 0),
            _ if fid.is_idif() => {
                (u64::from(fid.ver) << 48 | (fid.seq & 0xFFFF) << 32 | u64::from(fid.oid), 0)
            }
            _ => (fid.oid.into(), fid.seq),
        }
    }

    pub fn fid(&self) -> Fid {
        let (id, sequence) = self.id_and_sequence();
        Self::fid_of(self.ost.get(), id, sequence)
    }

    /// Objects of sequence 0 are numbered on each OST, so their FID includes its index.
    pub fn fid_of(ost: u32, id: u64, sequence: u64) -> Fid {
        let idif = 1 << 32 | u64::from(ost & 0xFFFF) << 16 | id >> 32 & 0xFFFF;
        Fid {
            seq: if sequence == 0 { idif } else { sequence },
            oid: id as u32,
            ver: (id >> 48) as u32,
        }
    }
}

/// One component of a layout.
pub struct Component<'a> {
    pub entry: &'a Entry,
    /// `None` for a foreign component, which is opaque.
    pub striping: Option<&'a Striping>,
    pub pool: Option<&'a [u8; 16]>,
    pub is_instantiated: bool,
    /// The real objects. Slots of a component that has none hold garbage, and are left out.
    pub objects: &'a [Object],
}

impl<'a> Component<'a> {
    #[inline(always)]
    fn parse(entry: &'a Entry, value: &'a [u8], is_instantiated: bool) -> Result<Self, Corrupt> {
        let mut component =
            Self { entry, striping: None, pool: None, is_instantiated, objects: &[] };
        let has_pool = match magic(value)? {
            MAGIC_V1 => false,
            MAGIC_V3 | MAGIC_OST_LIST => true,
            MAGIC_FOREIGN => return Ok(component),
            _ => return Err(Corrupt("its layout (trusted.lov) has an unknown magic number")),
        };
        let (striping, mut rest) = Striping::ref_from_prefix(value).map_err(|_| MALFORMED)?;
        component.striping = Some(striping);
        if has_pool {
            let pool;
            (pool, rest) = rest.split_first_chunk().ok_or(MALFORMED)?;
            component.pool = Some(pool).filter(|name| name[0] != 0);
        }
        if is_instantiated && !component.has_pattern(PATTERN_MDT | PATTERN_RELEASED) {
            let count = striping.stripe_count.get().into();
            (component.objects, _) =
                <[Object]>::ref_from_prefix_with_elems(rest, count).map_err(|_| MALFORMED)?;
        }
        Ok(component)
    }

    #[inline(always)]
    fn has_pattern(&self, bits: u32) -> bool {
        self.striping.is_some_and(|striping| striping.pattern.get() & bits != 0)
    }

    #[inline(always)]
    fn data_place(&self) -> DataPlace {
        if self.has_pattern(PATTERN_RELEASED) {
            DataPlace::Archive
        } else if self.has_pattern(PATTERN_MDT) {
            DataPlace::Mdt
        } else if self.is_instantiated {
            DataPlace::Osts
        } else {
            DataPlace::Nowhere
        }
    }

    /// The OST of the first object, or else the one that the user asked for.
    #[inline(always)]
    pub fn first_ost(&self) -> Option<u16> {
        let first = match self.objects.first() {
            Some(object) => object.exists().then(|| object.ost.get().try_into().ok())??,
            None if self.is_instantiated || self.entry.is_extension() => return None,
            None if self.has_pattern(PATTERN_MDT) => return None,
            None => self.striping?.generation.get(),
        };
        (first != u16::MAX).then_some(first)
    }
}

/// Where a regular file's data is, which decides who knows its size. Among a file's components,
/// the greatest counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DataPlace {
    /// It has no layout yet.
    Nowhere,
    Mdt,
    Osts,
    Archive,
}

/// A layout, or on a directory the template for new files.
pub struct Layout<'a> {
    value: &'a [u8],
    /// `None` unless it is composite.
    entries: Option<&'a [Entry]>,
    is_template: bool,
    pub mirror_count: u32,
    /// 0 without mirrors, 1 read-only, 2 with a write pending, 3 with a resync pending.
    pub mirror_state: u8,
}

impl<'a> Layout<'a> {
    #[inline(always)]
    pub fn parse(value: &'a [u8], is_template: bool) -> Result<Self, Corrupt> {
        let mut layout =
            Self { value, entries: None, is_template, mirror_count: 1, mirror_state: 0 };
        match magic(value)? {
            MAGIC_COMPOSITE | MAGIC_SELF_EXTENDING => {
                let (header, rest) =
                    CompositeHeader::ref_from_prefix(value).map_err(|_| MALFORMED)?;
                let (entries, _) =
                    <[Entry]>::ref_from_prefix_with_elems(rest, header.entry_count.get().into())
                        .map_err(|_| MALFORMED)?;
                layout.entries = Some(entries);
                layout.mirror_state = header.flags.get() as u8 & 3;
                layout.mirror_count += u32::from(header.further_mirrors.get());
            }
            MAGIC_FOREIGN => layout.entries = Some(&[]),
            _ => {}
        }
        Ok(layout)
    }

    /// Where the data is.
    #[inline(always)]
    pub fn data_place(&self) -> Result<DataPlace, Corrupt> {
        match self.entries {
            None => Ok(Component::parse(&Entry::PLAIN, self.value, true)?.data_place()),
            Some(_) => self.visit(|_| {}),
        }
    }

    /// Visits the components in order, and says where they put the data.
    #[inline(always)]
    pub fn visit(&self, mut visit: impl FnMut(&Component<'a>)) -> Result<DataPlace, Corrupt> {
        let mut place = DataPlace::Nowhere;
        // Components that overlapped could multiply a small value into millions of objects.
        let mut unclaimed = self.value.len();
        for entry in self.entries.unwrap_or(std::slice::from_ref(&Entry::PLAIN)) {
            let (value, is_instantiated) = if self.entries.is_some() {
                let (start, len) = (entry.offset.get() as usize, entry.len.get() as usize);
                unclaimed = unclaimed.checked_sub(len).ok_or(MALFORMED)?;
                let value = self.value.get(start..start + len).ok_or(MALFORMED)?;
                (value, entry.flags.get() & FLAG_INSTANTIATED != 0)
            } else {
                (self.value, true)
            };
            let component = Component::parse(entry, value, is_instantiated && !self.is_template)?;
            place = place.max(component.data_place());
            visit(&component);
        }
        // A foreign layout has no components, and its size is recorded like any other.
        Ok(if place == DataPlace::Nowhere { DataPlace::Osts } else { place })
    }
}

#[inline(always)]
fn magic(value: &[u8]) -> Result<u32, Corrupt> {
    value.first_chunk().copied().map(u32::from_le_bytes).ok_or(MALFORMED)
}

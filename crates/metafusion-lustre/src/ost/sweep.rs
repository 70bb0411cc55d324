//! Reads an OST's inode tables from end to end.

use std::ops::Range;

use metafusion_ldiskfs::{self as ldiskfs, FileType, Inode, TableReader, Xattr, Xattrs};

use super::ObjectId;
use crate::attr::layout;
use crate::attr::lma::Lma;
use crate::target::Volume;
use crate::{Fid, Result};

pub struct Sweep {
    reader: TableReader<()>,
    groups: Range<u32>,
}

impl Sweep {
    pub fn new(ost: &Volume) -> Self {
        Self { reader: TableReader::default(), groups: 0..ost.fs.superblock().group_count }
    }

    /// Visits the next few regular files, each with the object that it says it is, if any. Returns
    /// whether there were more. Damage is reported only with `reports`.
    #[inline]
    pub fn next(
        &mut self,
        ost: &Volume,
        reports: bool,
        mut visit: impl FnMut(&Inode, Option<ObjectId>),
    ) -> Result<bool> {
        let settle = |inode, outcome| match reports {
            true => ost.salvage(inode, outcome),
            false => ost.unless_damaged(outcome),
        };
        while self.reader.wants_group()
            && let Some(group) = self.groups.next()
        {
            let first = group * ost.fs.superblock().inodes_per_group + 1;
            settle(first, self.reader.add_group(&ost.fs, group, 0..u64::MAX, ()))?;
        }
        let Some(((), chunk)) = self.reader.next_chunk() else { return Ok(false) };
        let mut scratch = Vec::new();
        for (number, raw) in chunk.map_err(|cause| ost.failure(cause))?.inodes() {
            if ost.fs.superblock().is_private(number) {
                continue;
            }
            match Inode::parse(number, raw) {
                Ok(Some(inode)) if inode.file_type() == FileType::File => {
                    visit(&inode, own_id(ost, &inode, &mut scratch));
                }
                Ok(_) => {}
                Err(cause) => _ = settle(number, Err(cause.into()))?,
            }
        }
        Ok(true)
    }
}

/// A trusted attribute that is within the inode.
#[inline(always)]
pub fn attribute<'a>(
    ost: &Volume,
    inode: &Inode<'a>,
    name: &[u8],
    scratch: &'a mut Vec<u8>,
) -> ldiskfs::Result<Option<&'a [u8]>> {
    let key = Xattr::key_of(Xattr::TRUSTED, name);
    let found = Xattrs::in_inode(inode)?.flatten().find(|xattr| xattr.key() == key);
    found.map(|xattr| ost.fs.xattr_bytes(xattr.value, scratch)).transpose()
}

/// Where the FID cannot be read, the object's name still tells.
#[inline(always)]
fn own_id(ost: &Volume, inode: &Inode, scratch: &mut Vec<u8>) -> Option<ObjectId> {
    let fid: Fid = Lma::parse(attribute(ost, inode, b"lma", scratch).ok()??).ok()?.fid;
    let (id, sequence) = layout::Object::id_and_sequence_of(fid);
    // Object 0 of a sequence is its counter.
    (fid.oid != 0 && (fid.is_normal() || fid.is_idif())).then_some(ObjectId { sequence, id })
}

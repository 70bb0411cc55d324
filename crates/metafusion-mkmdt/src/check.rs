//! Compares metafusion's reader with libext2fs.

use std::fmt::Debug;
use std::path::Path;
use std::sync::Arc;

use metafusion_ldiskfs::{
    self as ldiskfs, FileType, Filesystem, Inode, IoMode, TableReader, Xattr, Xattrs,
};

use crate::ext2::{Description, Reference};
use crate::{Error, Result};

/// Reads every inode both ways, and gives how many there are. Fails at the first difference.
pub fn check(image: &Path) -> Result<u64> {
    let (reference, fs) =
        (Reference::open(image)?, Arc::new(Filesystem::open(image, IoMode::Buffered)?));
    let (mut expected, mut reader, mut count) =
        (reference.used_inodes(), TableReader::default(), 0);
    for group in 0..fs.superblock().group_count {
        reader.add_group(&fs, group, 0..u64::MAX, ())?;
        while let Some(((), chunk)) = reader.next_chunk() {
            for (number, raw) in chunk?.inodes() {
                agree(number, &expected.next(), &Some(number))?;
                if !fs.superblock().is_private(number) {
                    let inode = Inode::parse(number, raw).map_err(ldiskfs::Error::from)?;
                    let actual = inode.map(|inode| describe(&fs, &inode)).transpose()?;
                    agree(number, &reference.describe(number)?, &actual)?;
                    count += 1;
                }
            }
        }
    }
    agree(0, &expected.next(), &None)?;
    Ok(count)
}

fn agree<T: PartialEq + Debug>(inode: u32, expected: &T, actual: &T) -> Result<()> {
    if expected == actual {
        return Ok(());
    }
    Err(Error::Differs { inode, expected: format!("{expected:?}"), actual: format!("{actual:?}") })
}

fn describe(fs: &Filesystem, inode: &Inode) -> ldiskfs::Result<Description> {
    let mut description = Description {
        fields: [
            inode.mode().into(),
            inode.nlink().into(),
            inode.uid().into(),
            inode.gid().into(),
            inode.flags().into(),
            inode.generation().into(),
            inode.size().cast_signed(),
            inode.sectors(fs.superblock().block_size).cast_signed(),
            inode.atime(),
            inode.mtime(),
            inode.ctime(),
        ],
        projid: inode.projid(),
        ..Description::default()
    };
    let mut scratch = Vec::new();
    let block = inode.xattr_block().map(|block| fs.block(block)).transpose()?;
    let in_block = block.as_ref().map(|block| Xattrs::in_block(block)).transpose()?;
    for xattr in Xattrs::in_inode(inode)?.chain(in_block.unwrap_or_default()) {
        let xattr = xattr?;
        let prefix: &[u8] = match xattr.namespace() {
            Xattr::TRUSTED => b"trusted.",
            Xattr::USER => b"user.",
            _ => continue,
        };
        description.xattrs.push((
            [prefix, xattr.name()].concat(),
            fs.xattr_bytes(xattr.value, &mut scratch)?.into(),
        ));
    }
    description.xattrs.sort();
    match inode.file_type() {
        FileType::Symlink => description.target = fs.symlink_target(inode, &mut scratch)?.into(),
        FileType::Directory => {
            // Each name is looked up, which tests the hash index as well as the listing.
            let mut names = Vec::new();
            fs.list(inode, |entry| names.push(entry.name.to_vec()))?;
            names.sort();
            for name in names {
                let found = fs.lookup(inode, &name)?;
                description.entries.push((name, found.unwrap_or(0)));
            }
        }
        _ => {}
    }
    Ok(description)
}

//! The top directory of an MDT, which holds the users' tree and Lustre's own files.

use hashbrown::HashSet;
use metafusion_ldiskfs::{self as ldiskfs, Corrupt, ROOT_INODE, Xattrs};

use super::mdt::{Mdt, get_or_load};
use crate::attr::Attributes;
use crate::attr::lma::Lma;
use crate::{Fid, Result};

/// The inode numbers of the top directory's entries that the reader needs.
#[derive(Default)]
pub struct Landmarks {
    /// What clients see as `/`. Only MDT 0 has it.
    pub root: Option<u32>,
    /// Holds the objects whose names are on other MDTs.
    pub remote_parents: Option<u32>,
    pub(super) fld: Option<u32>,
    /// The object index files, by their number.
    pub(super) object_indexes: Vec<(u32, u32)>,
    /// The entries of `/PENDING`, ascending.
    orphans: Vec<u32>,
    pending: Option<u32>,
}

impl Landmarks {
    #[inline(always)]
    pub fn is_orphan(&self, inode: u32) -> bool {
        self.orphans.binary_search(&inode).is_ok()
    }

    fn note(&mut self, name: &[u8], inode: u32) {
        match name {
            b"ROOT" => self.root = Some(inode),
            b"REMOTE_PARENT_DIR" => self.remote_parents = Some(inode),
            b"PENDING" => self.pending = Some(inode),
            b"fld" => self.fld = Some(inode),
            b"oi.16" => self.object_indexes.push((0, inode)),
            _ => {
                let number = name
                    .strip_prefix(b"oi.16.")
                    .and_then(|it| str::from_utf8(it).ok()?.parse().ok());
                self.object_indexes.extend(number.map(|number| (number, inode)));
            }
        }
    }
}

impl Mdt {
    #[inline(always)]
    pub fn landmarks(&self) -> Result<&Landmarks> {
        get_or_load(&self.landmarks, || self.read_landmarks())
    }

    #[cold]
    fn read_landmarks(&self) -> Result<Landmarks> {
        let mut marks = Landmarks::default();
        let listed = self.list(ROOT_INODE, |entry| marks.note(entry.name, entry.inode));
        if self.unless_damaged(listed)?.is_none() {
            return Err(self.failure(Corrupt("its top directory is damaged").into()));
        }
        marks.root = marks.root.filter(|_| self.name.index == 0);
        marks.object_indexes.sort_unstable();
        if let Some(pending) = marks.pending {
            self.salvage(pending, self.list(pending, |entry| marks.orphans.push(entry.inode)))?;
            marks.orphans.sort_unstable();
        }
        Ok(marks)
    }

    /// Whether the inode is one of Lustre's own files. Their FIDs do not tell, so this reads the
    /// directories outside the users' tree, once.
    pub fn is_internal(&self, inode: u32) -> Result<bool> {
        let internal = get_or_load(&self.internal, || {
            let marks = self.landmarks()?;
            let mut internal: HashSet<u32> = marks.remote_parents.into_iter().collect();
            internal.insert(ROOT_INODE);
            let dot_lustre = |root| {
                self.fs.inode(root)?.map_or(Ok(None), |it| self.fs.lookup(&it.view(), b".lustre"))
            };
            internal
                .extend(self.unless_damaged(marks.root.map_or(Ok(None), dot_lustre))?.flatten());
            let mut directories = vec![ROOT_INODE];
            while let Some(directory) = directories.pop() {
                self.unless_damaged(self.list(directory, |entry| {
                    let is_new = Some(entry.inode) != marks.root && internal.insert(entry.inode);
                    if is_new && entry.may_be_directory {
                        directories.push(entry.inode);
                    }
                }))?;
            }
            Ok(internal)
        })?;
        Ok(internal.contains(&inode))
    }

    /// Whether the target was formatted by Lustre 2.4 or later, so that every user's file has a
    /// FID attribute.
    pub fn stores_every_fid(&self) -> Result<bool> {
        get_or_load(&self.stores_every_fid, || self.root_has_modern_fid()).copied()
    }

    fn root_has_modern_fid(&self) -> Result<bool> {
        let Some(root) = self.landmarks()?.root else { return Ok(true) };
        let root_fid = || -> ldiskfs::Result<Option<Fid>> {
            let Some(root) = self.fs.inode(root)? else { return Ok(None) };
            let (mut attributes, mut scratch) = (Attributes::default(), Vec::new());
            attributes.gather(Xattrs::in_inode(&root.view())?)?;
            let Some(lma) = attributes.lma else { return Ok(None) };
            Ok(Some(Lma::parse(self.fs.xattr_bytes(lma, &mut scratch)?)?.fid))
        };
        Ok(self.unless_damaged(root_fid())?.flatten() == Some(Fid::ROOT))
    }
}

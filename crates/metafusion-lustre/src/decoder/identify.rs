//! Works out an inode's FID and what it is to Lustre.

use metafusion_ldiskfs::Corrupt;

use super::{Decoder, Found, Stop};
use crate::attr::lma::{self, Lma};
use crate::records::{InodeRow, Needs, Role};
use crate::target::{Landmarks, Mdt};
use crate::{Counter, Fid, Result};

/// On a target that stores every FID, a user's file without one has lost its attributes.
pub const NO_FID: Corrupt = Corrupt("it has a name, but no FID attribute (trusted.lma)");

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
    pub const DIRECTORIES: Self = Self { agents: false, files: false, ..Self::ALL };
}

impl Decoder {
    /// Adds the inode's row, unless it is not wanted.
    #[inline(always)]
    pub(super) fn identify(
        &mut self,
        mdt: &Mdt,
        marks: &Landmarks,
        position: u16,
        Found { inode, attributes, .. }: &Found,
        rows: &mut Vec<InodeRow>,
    ) -> Result<(), Stop> {
        let Lma { incompat, fid } = match attributes.lma {
            Some(value) => Lma::parse(mdt.fs.xattr_bytes(value, &mut self.scratch)?)?,
            None => Lma::default(),
        };
        let row = rows.push_mut(InodeRow::new(position, mdt.fs.superblock(), inode));
        (row.fid, row.lma_incompat, row.has_link) =
            (fid, incompat as u8, attributes.link.is_some());
        let is_plainly_a_users = fid.is_normal()
            && row.has_link
            && incompat & (lma::AGENT | lma::ORPHAN) == 0
            && !marks.is_orphan(inode.number());
        if is_plainly_a_users {
            return Ok(());
        }
        self.classify(mdt, marks, row).inspect_err(|_| rows.truncate(rows.len() - 1))
    }

    #[inline(never)]
    fn classify(&self, mdt: &Mdt, marks: &Landmarks, row: &mut InodeRow) -> Result<(), Stop> {
        let (is_root, stores_fid) = (marks.root == Some(row.at.inode), row.fid != Fid::default());
        if !stores_fid {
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
        } else if row.has_link && is_internal(mdt, row)? {
            // `/.lustre` has a link attribute, and in Lustre 2.1 so have the server's own files.
            (row.role, row.has_link, row.has_fid) = (Role::Internal, false, stores_fid);
        }
        if !row.has_fid && !self.keep.without_fid {
            return Err(Stop::Skipped(Counter::NoFid));
        }
        if !row.has_link && !self.keep.without_link {
            return Err(Stop::Skipped(match row.role {
                Role::Orphan => Counter::Orphan,
                Role::Internal => Counter::Internal,
                _ => Counter::NoLinkEa,
            }));
        }
        let role_matters = self.needs.any(Needs::NAMES | Needs::LMV);
        if role_matters && !row.has_link && row.role == Role::Ordinary && is_internal(mdt, row)? {
            row.role = Role::Internal;
        }
        Ok(())
    }
}

/// Whether an inode is Lustre's own. A FID can show that it is, but never that it is not.
fn is_internal(mdt: &Mdt, row: &InodeRow) -> Result<bool> {
    let may_be_listed = (row.fid.is_normal() && row.fid.oid != 0) || row.fid.is_igif();
    Ok(!may_be_listed || mdt.is_internal(row.at.inode)?)
}

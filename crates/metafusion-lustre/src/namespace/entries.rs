//! Reads directory entries, many directories at a time.

use std::borrow::Cow;
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hashbrown::HashSet;
use metafusion_ldiskfs::Entry;
use parking_lot::Mutex;

use crate::attr::{link, lma};
use crate::records::{InodeRow, Location, Needs, Records, Role};
use crate::{Fid, Mdts, Result};

/// How many directories one thread reads together.
pub const DIRECTORIES_PER_BATCH: usize = 1024;

impl InodeRow {
    /// The name of one of this directory's entries, as Lustre's upper layers know it.
    pub fn entry_name<'a>(&self, entry: &Entry<'a>) -> Cow<'a, [u8]> {
        match u32::from(self.lma_incompat) & lma::ENCRYPTED {
            0 => entry.name.into(),
            _ => link::escape_ciphertext(entry.name).into(),
        }
    }

    /// Where one of this directory's entries leads.
    pub fn child(&self, entry: &Entry) -> Location {
        Location { mdt: self.at.mdt, inode: entry.inode }
    }
}

impl Mdts {
    /// Visits the entries, without dots, of the directories whose blocks are in `records`. Each
    /// comes with its directory's position there, and its row.
    pub(crate) fn visit_entries(
        &self,
        records: &mut Records,
        mut visit: impl FnMut(u32, &InodeRow, &Entry),
    ) -> Result<()> {
        let Records { listings, inodes, .. } = records;
        let mut directories = 0;
        for (listing, mdt) in listings.iter_mut().zip(&self.targets) {
            let outcome = listing.visit(&mdt.fs, |owner, entry| {
                let directory = &inodes[owner as usize];
                match entry {
                    Ok(entry) if entry.is_dot() => directories += u64::from(entry.name == b"."),
                    Ok(entry) => visit(owner, directory, &entry),
                    Err(cause) => mdt.report(directory.at.inode, cause),
                }
            });
            outcome.map_err(|cause| mdt.failure(cause))?;
        }
        self.directories_read.fetch_add(directories, Relaxed);
        Ok(())
    }

    /// Loads the directories `level`, then those that `visit` adds to its list, and so on. None
    /// is loaded twice. It runs on several threads, and stops soon after a `Break`.
    pub(super) fn walk(
        &self,
        mut level: Vec<Location>,
        visit: impl Fn(&mut Records, &mut Vec<Location>) -> Result<ControlFlow<()>> + Sync,
    ) -> Result<()> {
        let (mut seen, mut claim) = (HashSet::new(), self.claim());
        let stopped = AtomicBool::new(false);
        while !level.is_empty() && !stopped.load(Relaxed) {
            level.retain(|&at| seen.insert(at));
            level.sort_unstable();
            claim.grow_to(seen.allocation_size() + size_of_val(&level[..]))?;
            let below = Mutex::new(Vec::new());
            self.options.in_parallel(level.chunks(DIRECTORIES_PER_BATCH), |directories| {
                if !stopped.load(Relaxed) {
                    let mut next = Vec::new();
                    if visit(&mut self.load(directories, Needs::ENTRIES)?, &mut next)?.is_break() {
                        stopped.store(true, Relaxed);
                    }
                    below.lock().append(&mut next);
                }
                Ok(())
            })?;
            level = below.into_inner();
        }
        Ok(())
    }

    /// The inodes that the agents among `records` stand in for.
    pub(super) fn behind_agents(&self, records: &Records) -> Result<Vec<Location>> {
        let fids = sorted(records.agents().map(|agent| agent.0));
        let located = self.locate_surely(&fids, Needs::NOTHING)?;
        Ok((0..fids.len()).filter_map(|position| Some(located.inode(position)?.at)).collect())
    }

    /// Reports each agent whose inode is on none of the MDTs.
    pub(crate) fn check_agents(&self, agents: &[(Fid, Location)]) -> Result<()> {
        let mut fids = sorted(agents.iter().map(|agent| agent.0));
        self.take_remote_inodes(&mut fids)?;
        let located = self.locate(&fids, Needs::NOTHING)?;
        for position in located.missing().into_iter().filter(|&it| !located.doubtful[it]) {
            let fid = fids[position];
            for (_, at) in agents.iter().filter(|agent| agent.0 == fid) {
                let cause = format!("it stands for {fid}, which is on none of the MDTs given");
                self.at(at.mdt).report(at.inode, cause);
            }
        }
        Ok(())
    }
}

impl Records {
    /// The inodes that stand in for one on another MDT.
    pub(crate) fn agents(&self) -> impl Iterator<Item = (Fid, Location)> {
        self.inodes.iter().filter(|inode| inode.role == Role::Agent).map(|it| (it.fid, it.at))
    }
}

/// The distinct items, ascending.
pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort_unstable();
    items.dedup();
    items
}

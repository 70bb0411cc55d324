//! Finds where names are in the tree.
//!
//! A scan notes each directory that it passes, and a file's directory mostly comes just before
//! it. The others are looked up in batches. Only if that turns out dearer than a pass over the
//! inode tables are all directories read in one.

use std::ops::ControlFlow;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::{Mutex, RwLock};

use super::directory_table::{DirectoryTable, NodeId, Reach};
use crate::decoder::Keep;
use crate::load::{Candidate, Located};
use crate::records::{Needs, Place, Records, Role};
use crate::target::Home;
use crate::{Error, Fid, Mdts, Result};

/// 32 times what Linux lets a program pass as a path.
const MAX_PATH_BYTES: usize = 128 << 10;

/// Looking a directory up costs about as much as passing this many inodes in a scan.
const INODES_PER_LOOKUP: u64 = 100;

/// After so many questions, other servers are asked at once for all that a scan will need.
const FEW_QUESTIONS: u32 = 8;
const REMOTE_NAMES_PER_QUESTION: usize = 1 << 15;

/// What look-ups of directories have cost so far.
#[derive(Default)]
pub struct Rent {
    inodes: u64,
    lookups: u64,
    has_read_all: bool,
    /// To other servers.
    questions: u32,
    /// Whether a scan will pass every inode, and has yet to ask for all.
    may_ask_all: bool,
}

/// A directory that some names are in.
struct Parent {
    fid: Fid,
    wants_path: bool,
}

impl Mdts {
    /// Sets the place of every name of the inodes `owners`, which ascend. With [`Needs::PATHS`]
    /// it builds their directories' paths, and with [`Needs::PRIMARY`] it picks the first names.
    pub(crate) fn place(&self, records: &mut Records, owners: &[u32], needs: Needs) -> Result<()> {
        let (names, parents) = distinct_parents(records, owners, needs);
        self.read_all_directories_if_cheaper(records.inodes.len())?;
        let table = Arc::clone(&self.namespace.directories.lock());
        self.ask_for_all_if_due(&table)?;
        let nodes: Vec<NodeId> = {
            let mut table = table.write();
            note_directories(&mut table, records);
            parents.iter().map(|parent| table.node(parent.fid)).collect()
        };
        let reaches = self.follow_all(&table, &nodes)?;

        let mut places = Vec::with_capacity(parents.len());
        let (reader, mut stack) = (table.read(), Vec::new());
        for ((parent, node), reach) in parents.iter().zip(nodes).zip(reaches) {
            let mut fits = true;
            let path = records.store_with(|bytes| {
                if parent.wants_path && reach == Reach::Listed {
                    fits = reader.write_path(node, MAX_PATH_BYTES, &mut stack, bytes);
                }
            });
            places.push(match reach {
                Reach::Listed if fits => Ok(Place::Listed(records.directory_paths.len() as u32)),
                Reach::Listed => Err("its path is longer than the limit of 128 KiB"),
                Reach::Hidden => Ok(Place::Unlisted),
                Reach::Beyond => Ok(Place::Beyond),
                Reach::Lost => Err("it has no path: a directory above it is missing or damaged"),
                Reach::Looped => Err("it has no path: the directories above it form a cycle"),
            });
            records.directory_paths.push(path);
        }
        drop(reader);

        for &(name, parent) in &names {
            let name = &mut records.names[name as usize];
            name.place = places[parent as usize].unwrap_or_else(|cause| {
                let at = records.inodes[name.owner as usize].at;
                self.at(at.mdt).report(at.inode, cause);
                Place::Unlisted
            });
        }
        if needs.any(Needs::PRIMARY) {
            pick_primaries(records);
        }
        Ok(())
    }

    /// Fills the table in one pass, once look-ups have cost as much, or a quarter of it and are on
    /// course to cost far more. They grow rarer as the scan goes on. Other threads wait for it.
    fn read_all_directories_if_cheaper(&self, more_inodes: usize) -> Result<()> {
        let mut rent = self.namespace.rent.lock();
        let cost = rent.lookups * INODES_PER_LOOKUP;
        let pass = self.used_inodes().max(1 << 16);
        let is_due =
            !rent.has_read_all && (cost > pass || cost > pass / 4 && cost > 4 * rent.inodes);
        rent.inodes += more_inodes as u64;
        if !is_due {
            return Ok(());
        }
        rent.has_read_all = true;
        let table = Arc::clone(&self.namespace.directories.lock());
        let outcome = self.search_among(
            |mdt| !mdt.fs.is_remote(),
            Needs::NAMES,
            Keep::DIRECTORIES,
            |records| {
                let mut table = table.write();
                note_directories(&mut table, records);
                table.account().map(ControlFlow::Continue)
            },
        );
        // If they do not fit in memory, look-ups go on.
        outcome.or_else(|error| if matches!(error, Error::Caller(_)) { Ok(()) } else { Err(error) })
    }

    /// Notes that a scan will pass every inode.
    pub(crate) fn expect_whole_scan(&self) {
        self.namespace.rent.lock().may_ask_all = true;
    }

    /// Finds the way up from each inode here that has a name on another MDT. Every path that leaves
    /// this server does so at one of those, so the rest of the scan waits for no other.
    fn ask_for_all_if_due(&self, table: &RwLock<DirectoryTable>) -> Result<()> {
        let lookups = {
            let mut rent = self.namespace.rent.lock();
            if rent.questions < FEW_QUESTIONS || !std::mem::take(&mut rent.may_ask_all) {
                return Ok(());
            }
            rent.lookups
        };
        for inodes in self.remotely_named()?.chunks(REMOTE_NAMES_PER_QUESTION) {
            let records = self.load(inodes, Needs::NAMES)?;
            let nodes: Vec<_> = {
                let mut table = table.write();
                note_directories(&mut table, &records);
                records.names.iter().map(|name| table.node(name.parent)).collect()
            };
            self.follow_all(table, &nodes)?;
            // It has been given up, for want of memory.
            if !std::ptr::eq(table, &**self.namespace.directories.lock()) {
                break;
            }
        }
        // They say nothing of how many the scan will go on to need.
        self.namespace.rent.lock().lookups = lookups;
        Ok(())
    }

    /// Follows each node to its end, reading the directories on the way that are not yet known.
    fn follow_all(&self, table: &RwLock<DirectoryTable>, nodes: &[NodeId]) -> Result<Vec<Reach>> {
        let mut pending = nodes.to_vec();
        let mut writer = table.write();
        loop {
            pending = pending.iter().filter_map(|&node| writer.follow(node).err()).collect();
            if pending.is_empty() {
                break;
            }
            pending.sort_unstable_by_key(|&node| writer.fid(node));
            pending.dedup();
            let mut fids: Vec<Fid> = pending.iter().map(|&node| writer.fid(node)).collect();
            drop(writer);
            let remote = self.take_remote_directories(&mut fids)?;
            self.namespace.rent.lock().questions += u32::from(!remote.is_empty());
            let (located, ends) = self.read_directories(&fids)?;
            writer = table.write();
            remote.into_iter().for_each(|(fid, step)| note(&mut writer, fid, step));
            note_directories(&mut writer, &located.records);
            fids.iter().zip(ends).for_each(|(&fid, reach)| writer.end_at(fid, reach));
        }
        if writer.account().is_err() || writer.is_full() {
            let empty = DirectoryTable::new(self.claim());
            *self.namespace.directories.lock() = Arc::new(RwLock::new(empty));
        }
        Ok(nodes.iter().map(|&node| writer.follow(node).unwrap_or(Reach::Lost)).collect())
    }

    /// Reads directories by FID. For each, says how the way ends if it turns out to have no name.
    fn read_directories(&self, fids: &[Fid]) -> Result<(Located, Vec<Reach>)> {
        self.namespace.rent.lock().lookups += fids.len() as u64;
        let mut located = self.locate(fids, Needs::NAMES)?;
        let mut ends = vec![Reach::Lost; fids.len()];
        let mut unindexed = Vec::new();
        for position in located.missing() {
            match self.home_of(fids[position])? {
                Home::Here => unindexed.push(position),
                Home::LeftOut(index) => {
                    self.note_left_out(index, "the paths that cross it are NULL");
                    ends[position] = Reach::Beyond;
                }
            }
        }
        if !unindexed.is_empty() {
            let candidates = self.ask_census(fids, &unindexed)?;
            self.confirm(fids, candidates, Needs::NAMES, &mut located)?;
        }
        self.complete_names(&mut located.records)?;
        Ok((located, ends))
    }

    /// Finds directories without the object index, which a restore from backup leaves stale.
    fn ask_census(&self, fids: &[Fid], positions: &[usize]) -> Result<Vec<Candidate>> {
        let mut census = self.namespace.census.lock();
        let (directories, _) = match &mut *census {
            Some(census) => census,
            None => {
                let found = Mutex::new((Vec::new(), self.claim()));
                self.search(Needs::NOTHING, Keep::DIRECTORIES, |records| {
                    let (directories, claim) = &mut *found.lock();
                    directories.extend(records.inodes.iter().map(|inode| (inode.fid, inode.at)));
                    claim.grow_to(size_of_val(&directories[..]) * 2)
                })?;
                let census = census.insert(found.into_inner());
                census.0.sort_unstable();
                census
            }
        };
        let candidate = |&position: &usize| {
            let entry = directories.binary_search_by_key(&fids[position], |&(fid, _)| fid).ok()?;
            Some(Candidate { at: directories[entry].1, position, generation: 0 })
        };
        Ok(positions.iter().filter_map(candidate).collect())
    }
}

/// Each name of `owners` with the position of its parent, and those parents.
fn distinct_parents(
    records: &Records,
    owners: &[u32],
    needs: Needs,
) -> (Vec<(u32, u32)>, Vec<Parent>) {
    let (mut names, mut parents) = (Vec::with_capacity(owners.len()), Vec::<Parent>::new());
    let mut positions = HashMap::new();
    let (mut owners, mut position) = (owners.iter().peekable(), 0);
    for (index, name) in (0..).zip(&records.names) {
        while owners.next_if(|&&owner| owner < name.owner).is_some() {}
        if owners.peek() != Some(&&name.owner) {
            continue;
        }
        if parents.get(position).is_none_or(|last| last.fid != name.parent) {
            position = *positions.entry(name.parent.key()).or_insert_with(|| {
                parents.push(Parent { fid: name.parent, wants_path: needs.any(Needs::PATHS) });
                parents.len() - 1
            });
        }
        if needs.any(Needs::PRIMARY) && records.inodes[name.owner as usize].name_count() > 1 {
            parents[position].wants_path = true;
        }
        names.push((index, position as u32));
    }
    (names, parents)
}

/// The step from a directory toward the root.
#[derive(Debug, serde::Serialize, serde::Deserialize)]
pub enum Upward<Name> {
    End(Reach),
    Link(Fid, Name),
}

/// Visits each directory of `records` whose way up is known.
pub(super) fn visit_directories(records: &Records, mut visit: impl FnMut(Fid, Upward<&[u8]>)) {
    let mut names = records.names.iter().peekable();
    for (owner, inode) in (0..).zip(&records.inodes).filter(|(_, inode)| inode.is_directory()) {
        while names.next_if(|name| name.owner < owner).is_some() {}
        let step = match (inode.role, names.peek().filter(|name| name.owner == owner)) {
            (Role::Agent, _) => continue,
            _ if inode.lacks_names => continue,
            (Role::Root, _) => Upward::End(Reach::Listed),
            (Role::Orphan | Role::Internal, _) => Upward::End(Reach::Hidden),
            (Role::Shard, Some(name)) => Upward::Link(name.parent, &[][..]),
            (Role::Ordinary, Some(name)) => Upward::Link(name.parent, records.get(name.name)),
            (Role::Shard | Role::Ordinary, None) => Upward::End(Reach::Lost),
        };
        visit(inode.fid, step);
    }
}

fn note(table: &mut DirectoryTable, fid: Fid, step: Upward<impl AsRef<[u8]>>) {
    match step {
        Upward::End(reach) => table.end_at(fid, reach),
        Upward::Link(parent, name) => table.link(fid, parent, name.as_ref()),
    }
}

fn note_directories(table: &mut DirectoryTable, records: &Records) {
    visit_directories(records, |fid, step| note(table, fid, step));
}

/// Among the listed names of each inode, marks the first in byte order.
fn pick_primaries(records: &mut Records) {
    let mut names = std::mem::take(&mut records.names);
    for links in names.chunk_by_mut(|a, b| a.owner == b.owner).filter(|links| links.len() > 1) {
        let path = |at: usize| records.path_of(&links[at]).into_iter().flatten();
        let listed = (0..links.len()).filter(|&at| matches!(links[at].place, Place::Listed(_)));
        let first = listed.min_by(|&a, &b| path(a).cmp(path(b)));
        links.iter_mut().enumerate().for_each(|(at, link)| link.is_primary = Some(at) == first);
    }
    records.names = names;
}

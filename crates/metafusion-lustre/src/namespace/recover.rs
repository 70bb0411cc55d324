//! Recovers from directory entries the names that link attributes lack.
//!
//! A link attribute may be absent (old file systems), full (over a hundred links) or out of date.
//! The search widens only as far as it must: first the directories that the inodes still point
//! to, then all directories. A name on another MDT is an entry for an agent. If entries carry no
//! FIDs, the agents are first found in the inode tables.

use std::ops::ControlFlow;
use std::sync::Arc;

use hashbrown::HashMap;
use metafusion_ldiskfs as ldiskfs;
use parking_lot::Mutex;

use super::Atlas;
use super::entries::{DIRECTORIES_PER_BATCH, sorted};
use super::place::Upward;
use crate::attr::{link, lma};
use crate::decoder::{Keep, NO_FID};
use crate::memory::Claim;
use crate::records::{InodeRow, Location, Needs, Records, Role};
use crate::target::{Home, Volume};
use crate::threads::joined;
use crate::{Fid, Mdts, Result};

/// Roughly what the search holds for an inode, and for each of its names.
const BYTES_PER_INODE: usize = 300;
const BYTES_PER_NAME: usize = 100;

type Name = (Fid, Box<[u8]>);

/// The true names of inodes whose link attributes fall short.
pub struct Recovered {
    names: HashMap<Location, Vec<Name>>,
    _claim: Claim,
}

/// Keeps a query that asks again and again from reading all directories each time.
#[derive(Default)]
pub struct RecoveryMemo {
    has_swept: bool,
    everything: Option<Arc<Recovered>>,
}

struct Search<'a> {
    mdts: &'a Mdts,
    /// The inodes, with the names that their link attributes give.
    wanted: Records,
    found: Vec<Vec<Name>>,
    /// Each agent of a wanted inode with that inode's position, once they have been looked for.
    agents: Option<Vec<(Location, usize)>>,
    atlas: Option<Atlas>,
    /// The MDTs that it reads. If the inodes are all on this server, other servers search their own.
    reads: fn(&Volume) -> bool,
    asks_peers: bool,
    claim: Claim,
}

impl Mdts {
    /// Finds the names of the inodes at `locations`, which ascend.
    pub(crate) fn recover(
        &self,
        locations: &[Location],
        atlas: Option<Atlas>,
    ) -> Result<Recovered> {
        let mut search = Search { atlas, ..Search::start(self, locations)? };
        search.sweep()?;
        search.finish()
    }

    /// Shows `visit` some directories, ready for their entries, or else all on the MDTs that it `reads`.
    pub(super) fn search_entries(
        &self,
        directories: Option<Vec<Location>>,
        reads: fn(&Volume) -> bool,
        visit: impl Fn(&mut Records) -> Result<ControlFlow<()>> + Sync,
    ) -> Result<()> {
        let needs = Needs::ENTRIES | Needs::LMV;
        match directories.map(sorted) {
            Some(directories) => {
                self.options.in_parallel(directories.chunks(DIRECTORIES_PER_BATCH), |batch| {
                    visit(&mut self.load(batch, needs)?).map(drop)
                })
            }
            None => self.search_among(reads, needs, Keep::DIRECTORIES, visit),
        }
    }

    /// Gives all their names to the inodes among `records` that lack some.
    pub(super) fn complete_names(&self, records: &mut Records) -> Result<()> {
        let locations = lacking_names(records);
        if locations.is_empty() {
            return Ok(());
        }
        let mut memo = self.namespace.recovery.lock();
        if memo.everything.is_none() {
            let mut search = Search::start(self, &locations)?;
            if search.incomplete().is_empty() || !std::mem::replace(&mut memo.has_swept, true) {
                search.sweep()?;
                search.finish()?.apply(records);
                return Ok(());
            }
            let all = Mutex::new(Vec::new());
            self.search(Needs::NAMES, Keep::ALL, |records| {
                all.lock().extend(lacking_names(records));
                Ok(())
            })?;
            memo.everything = Some(Arc::new(self.recover(&sorted(all.into_inner()), None)?));
        }
        memo.everything.iter().for_each(|recovered| recovered.apply(records));
        Ok(())
    }
}

fn has_remote_name(inode: &InodeRow) -> bool {
    u32::from(inode.lma_incompat) & lma::REMOTE_PARENT != 0
}

fn lacking_names(records: &Records) -> Vec<Location> {
    sorted(records.inodes.iter().filter(|inode| inode.lacks_names).map(|inode| inode.at))
}

impl Recovered {
    /// Replaces the names of the inodes among `records` that lack some.
    pub fn apply(&self, records: &mut Records) {
        let mut linked = std::mem::take(&mut records.names).into_iter().peekable();
        for owner in 0..records.inodes.len() as u32 {
            let inode = &records.inodes[owner as usize];
            let recovered = inode.lacks_names.then(|| self.names.get(&inode.at)).flatten();
            while let Some(name) = linked.next_if(|name| name.owner == owner) {
                records.names.extend(recovered.is_none().then_some(name));
            }
            records.inodes[owner as usize].lacks_names &= recovered.is_none();
            for (parent, name) in recovered.into_iter().flatten() {
                records.add_name(owner, *parent, name);
            }
        }
    }
}

impl<'a> Search<'a> {
    /// Searches the directories that link attributes and `..` entries point to.
    fn start(mdts: &'a Mdts, locations: &[Location]) -> Result<Self> {
        let mut claim = mdts.claim();
        claim.grow(locations.len() * BYTES_PER_INODE)?;
        let wanted = mdts.load(locations, Needs::NAMES)?;
        let names: usize = wanted.inodes.iter().map(|inode| inode.name_count() as usize).sum();
        claim.grow(names * BYTES_PER_NAME)?;

        let asks_peers = locations.iter().all(|it| !mdts.at(it.mdt).fs.is_remote());
        let mut parents = sorted(wanted.names.iter().map(|name| name.parent));
        parents.retain(|&it| !(asks_peers && mdts.is_remote(it).unwrap_or(false)));
        let located = mdts.locate(&parents, Needs::NOTHING)?;
        let mut hints: Vec<_> = located.records.inodes.iter().map(|inode| inode.at).collect();
        for directory in wanted.inodes.iter().filter(|inode| inode.is_directory()) {
            let mdt = mdts.at(directory.at.mdt);
            let parent = || -> ldiskfs::Result<_> {
                let inode = mdt.fs.inode(directory.at.inode)?;
                inode.map_or(Ok(None), |inode| mdt.fs.lookup(&inode.view(), b".."))
            };
            let parent = mdt.unless_damaged(parent())?.flatten();
            hints.extend(parent.map(|inode| Location { inode, ..directory.at }));
        }
        let mut search = Self {
            mdts,
            found: vec![Vec::new(); wanted.inodes.len()],
            wanted,
            agents: None,
            atlas: None,
            reads: if asks_peers { |mdt| !mdt.fs.is_remote() } else { |_| true },
            asks_peers,
            claim,
        };
        let lacks_entry_fids = mdts.targets.iter().any(|mdt| !mdt.fs.superblock().has_dirdata());
        if lacks_entry_fids && search.wanted.inodes.iter().any(has_remote_name) {
            search.find_agents()?;
        }
        hints.retain(|it| (search.reads)(mdts.at(it.mdt)));
        search.run(Some(hints))?;
        Ok(search)
    }

    fn incomplete(&self) -> Vec<usize> {
        let lacks =
            |&at: &usize| self.found[at].len() < self.wanted.inodes[at].name_count() as usize;
        (0..self.found.len()).filter(lacks).collect()
    }

    /// Searches all directories, if names are still missing. For the inodes that are known to have
    /// a name elsewhere, other servers search theirs meanwhile.
    fn sweep(&mut self) -> Result<()> {
        let (mdts, early) = (self.mdts, self.for_peers(has_remote_name));
        let mut names = std::thread::scope(|scope| {
            let ask = || mdts.remote_names(&early);
            let start = || std::thread::Builder::new().spawn_scoped(scope, ask).ok();
            let asking = (!early.is_empty()).then(start).flatten();
            self.run(None)?;
            if self.agents.is_none() && !self.incomplete().is_empty() && self.find_agents()? {
                self.run(None)?;
            }
            asking.map_or_else(ask, joined)
        })?;
        names.extend(mdts.remote_names(&self.for_peers(|inode| !has_remote_name(inode)))?);
        let incomplete = self.incomplete().into_iter();
        let by_fid: HashMap<_, _> = incomplete.map(|at| (self.wanted.inodes[at].fid, at)).collect();
        for (fid, step) in names {
            if let (Some(&at), Upward::Link(parent, name)) = (by_fid.get(&fid), step) {
                self.found[at].push((parent, name.into()));
            }
        }
        Ok(())
    }

    /// The incomplete inodes that pass a test, if other servers are to be asked.
    fn for_peers(&self, test: fn(&InodeRow) -> bool) -> Vec<Fid> {
        let asks = self.asks_peers && self.mdts.has_remote();
        let inodes = self.incomplete().into_iter().map(|at| &self.wanted.inodes[at]);
        inodes.filter(|inode| asks && test(inode)).map(|inode| inode.fid).collect()
    }

    /// Scans the inode tables for agents of the wanted inodes, and says whether there are any.
    fn find_agents(&mut self) -> Result<bool> {
        let by_fid: HashMap<_, _> =
            self.wanted.inodes.iter().map(|inode| inode.fid).zip(0..).collect();
        let agents = Mutex::new(Vec::new());
        if self.mdts.targets.iter().filter(|mdt| (self.reads)(mdt)).count() > 1 {
            self.mdts.search_among(self.reads, Needs::NOTHING, Keep::ALL, |records| {
                let all = records.inodes.iter().filter(|inode| inode.role == Role::Agent);
                agents
                    .lock()
                    .extend(all.filter_map(|agent| Some((agent.at, *by_fid.get(&agent.fid)?))));
                Ok(ControlFlow::Continue(()))
            })?;
        }
        Ok(!self.agents.insert(agents.into_inner()).is_empty())
    }

    /// Looks afresh for the names of the incomplete inodes, in `directories` or else in all.
    fn run(&mut self, directories: Option<Vec<Location>>) -> Result<()> {
        let (mdts, incomplete) = (self.mdts, self.incomplete());
        if incomplete.is_empty() {
            return Ok(());
        }
        let inodes = &self.wanted.inodes;
        let agents = self
            .agents
            .iter()
            .flatten()
            .copied()
            .filter(|(_, at)| incomplete.binary_search(at).is_ok());
        let by_location: HashMap<_, _> =
            incomplete.iter().map(|&at| (inodes[at].at, at)).chain(agents).collect();
        let by_fid: HashMap<_, _> = incomplete.iter().map(|&at| (inodes[at].fid, at)).collect();
        incomplete.iter().for_each(|&at| self.found[at].clear());
        let may_be_agent = |entry: &ldiskfs::Entry| {
            mdts.targets.len() > 1
                && entry.fid.is_some_and(|fid| by_fid.contains_key(&Fid::from_be(fid)))
        };
        let directories = match (directories, &mut self.atlas) {
            (None, Some(atlas)) => Some(atlas.holders(mdts, |child, entry| {
                by_location.contains_key(&child) || may_be_agent(entry)
            })?),
            (given, _) => given,
        };
        let progress = Mutex::new((&mut self.found, incomplete.len()));

        let visit = |records: &mut Records| {
            let (mut names, mut suspects) = (Vec::new(), Vec::new());
            mdts.visit_entries(records, |_, directory, entry| {
                let child = directory.child(entry);
                if matches!(directory.role, Role::Internal | Role::Orphan) {
                    return;
                }
                let name = || (directory.fid, Box::<[u8]>::from(directory.entry_name(entry)));
                match by_location.get(&child) {
                    Some(&wanted) => names.push((wanted, name())),
                    None if may_be_agent(entry) => suspects.push((child, name())),
                    None => {}
                }
            })?;
            // An entry's own FID can be wrong, so the agent behind it decides.
            let behind = mdts.load(&sorted(suspects.iter().map(|it| it.0)), Needs::NOTHING)?;
            let agents: HashMap<_, _> = (behind.inodes.iter().filter(|it| it.role == Role::Agent))
                .filter_map(|agent| Some((agent.at, *by_fid.get(&agent.fid)?)))
                .collect();
            names.extend(
                suspects.into_iter().filter_map(|(at, name)| Some((*agents.get(&at)?, name))),
            );

            let (found, unfinished) = &mut *progress.lock();
            for (wanted, name) in names.into_iter().filter(|(_, (_, name))| link::is_name(name)) {
                found[wanted].push(name);
                *unfinished -=
                    usize::from(found[wanted].len() == inodes[wanted].name_count() as usize);
            }
            Ok(if *unfinished == 0 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        };
        mdts.search_entries(directories, self.reads, visit)
    }

    fn finish(mut self) -> Result<Recovered> {
        let left_out = self.mdts.left_out()?;
        // A directory on an MDT that was not given could not be searched. There, the link
        // attribute is all that is known.
        for owner in self.incomplete().into_iter().filter(|_| !left_out.is_empty()) {
            for name in &self.wanted.names[self.wanted.names_of(owner as u32)] {
                if self.mdts.home_of(name.parent)? != Home::Here {
                    self.found[owner].push((name.parent, self.wanted.get(name.name).into()));
                }
            }
        }
        if !self.incomplete().is_empty() {
            for index in left_out {
                self.mdts
                    .note_left_out(index, "names that only its directories record are missing");
            }
        }
        for (inode, names) in self.wanted.inodes.iter().zip(&mut self.found) {
            let mdt = self.mdts.at(inode.at.mdt);
            if !inode.has_fid && !names.is_empty() && mdt.stores_every_fid()? {
                mdt.report(inode.at.inode, NO_FID);
                names.clear();
            }
        }
        let names = self.wanted.inodes.iter().map(|inode| inode.at).zip(self.found).collect();
        Ok(Recovered { names, _claim: self.claim })
    }
}

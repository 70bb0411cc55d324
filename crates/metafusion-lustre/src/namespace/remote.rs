//! The searches that a server does for its peers, so that their answers travel and not its blocks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::entries::sorted;
use super::path2fid::Reached;
use super::place::{Upward, visit_directories};
use super::relay::Leg;
use crate::attr::link;
use crate::records::{Location, Needs, Role, Stat};
use crate::{Error, Fid, Mdts, Result};

/// What [`Host::answer`](crate::Host::answer) is asked, of one MDT.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub(crate) mdt: u32,
    wanted: Wanted,
}

#[derive(Debug, Serialize, Deserialize)]
enum Wanted {
    /// Those directories, and the ones above them.
    Directories(Vec<Fid>),
    /// The names that those inodes have on this MDT.
    Names(Vec<Fid>),
    Inodes(Vec<Fid>),
    Walks(Vec<Leg>),
}

/// What a shard adds to its directory: bytes, blocks, links, and its atime, mtime and ctime.
pub type Summand = (u64, u64, u32, [i64; 3]);

pub fn summand(stat: &Stat) -> Summand {
    (
        stat.size.bytes().unwrap_or(0),
        stat.size.blocks().unwrap_or(0),
        stat.nlink,
        [stat.atime, stat.mtime, stat.ctime],
    )
}

/// Steps from inodes toward the root, the inodes themselves, or how far each walk led.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Answer {
    steps: Steps,
    inodes: Vec<(Fid, Summand)>,
    walks: Vec<Reached<Fid>>,
}

type Steps = Vec<(Fid, Upward<Vec<u8>>)>;

impl Mdts {
    fn ask<T>(&self, by_mdt: BTreeMap<u32, T>, wanted: fn(T) -> Wanted) -> Result<Answer> {
        let mut all = Answer::default();
        if let Some(peers) = self.options.peers.as_ref().filter(|_| !by_mdt.is_empty()) {
            let asked = by_mdt
                .into_iter()
                .map(|(mdt, items)| (mdt, Question { mdt, wanted: wanted(items) }))
                .collect();
            for Answer { steps, inodes, walks } in peers.ask(asked).map_err(Error::Caller)? {
                all.steps.extend(steps);
                all.inodes.extend(inodes);
                all.walks.extend(walks);
            }
        }
        Ok(all)
    }

    /// Has other servers look up their own among `fids`. It leaves there what they did not find.
    fn take_remote(&self, fids: &mut Vec<Fid>, wanted: fn(Vec<Fid>) -> Wanted) -> Result<Answer> {
        if !self.has_remote() {
            return Ok(Answer::default());
        }
        let mut by_mdt = BTreeMap::<_, Vec<_>>::new();
        for &fid in fids.iter() {
            if self.is_remote(fid)? {
                by_mdt.entry(self.index_of(fid)?.unwrap_or(0)).or_default().push(fid);
            }
        }
        let answer = self.ask(by_mdt, wanted)?;
        let found: HashSet<_> =
            answer.steps.iter().map(|it| it.0).chain(answer.inodes.iter().map(|it| it.0)).collect();
        fids.retain(|fid| !found.contains(fid));
        Ok(answer)
    }

    pub(super) fn take_remote_directories(&self, fids: &mut Vec<Fid>) -> Result<Steps> {
        Ok(self.take_remote(fids, Wanted::Directories)?.steps)
    }

    pub(super) fn take_remote_inodes(&self, fids: &mut Vec<Fid>) -> Result<HashMap<Fid, Summand>> {
        Ok(self.take_remote(fids, Wanted::Inodes)?.inodes.into_iter().collect())
    }

    /// The answers are in the order of the legs.
    pub(super) fn remote_walks(&self, legs: BTreeMap<u32, Vec<Leg>>) -> Result<Vec<Reached<Fid>>> {
        Ok(self.ask(legs, Wanted::Walks)?.walks)
    }

    /// The inodes on this server that have a name on another MDT, ascending.
    pub(super) fn remotely_named(&self) -> Result<Vec<Location>> {
        let mut inodes = Vec::new();
        for (position, mdt) in self.enumerate().filter(|(_, mdt)| !mdt.fs.is_remote()) {
            let Some(directory) = mdt.landmarks()?.remote_parents else { continue };
            let at = |inode| Location { mdt: position, inode };
            mdt.unless_damaged(mdt.list(directory, |entry| inodes.push(at(entry.inode))))?;
        }
        Ok(sorted(inodes))
    }

    /// The names that some inodes have on the MDTs of other servers.
    pub(super) fn remote_names(&self, fids: &[Fid]) -> Result<Steps> {
        let remote = self.targets.iter().filter(|mdt| mdt.fs.is_remote() && !fids.is_empty());
        Ok(self
            .ask(remote.map(|mdt| (mdt.name.index, fids.into())).collect(), Wanted::Names)?
            .steps)
    }

    /// These are the one MDT that is asked.
    pub(crate) fn answer(&self, question: Question) -> Result<Answer> {
        let mut answer = Answer::default();
        match question.wanted {
            Wanted::Directories(fids) => answer.steps = self.directories_above(sorted(fids))?,
            Wanted::Names(fids) => answer.steps = self.names_of_agents(&sorted(fids))?,
            Wanted::Walks(legs) => answer.walks = self.walk_legs(&legs)?,
            Wanted::Inodes(fids) => {
                let fids = sorted(fids);
                let located = self.locate(&fids, Needs::SIZE | Needs::TIMES)?;
                answer.inodes.extend(
                    (0..fids.len())
                        .filter_map(|at| Some((fids[at], summand(&located.inode(at)?.stat)))),
                );
            }
        }
        Ok(answer)
    }

    fn directories_above(&self, mut fids: Vec<Fid>) -> Result<Steps> {
        let (mut steps, mut seen) = (Vec::new(), HashSet::<_>::from_iter(fids.clone()));
        while !fids.is_empty() {
            let (located, mut parents) = (self.locate(&fids, Needs::NAMES)?, Vec::new());
            // A stale index leads to other inodes too.
            let is_found =
                |fid| fids.binary_search(&fid).is_ok_and(|at| located.found[at].is_some());
            visit_directories(&located.records, |fid, step| match step {
                _ if !is_found(fid) => {}
                Upward::End(reach) => steps.push((fid, Upward::End(reach))),
                Upward::Link(parent, name) => {
                    parents.extend(seen.insert(parent).then_some(parent));
                    steps.push((fid, Upward::Link(parent, name.into())));
                }
            });
            fids = sorted(parents);
        }
        Ok(steps)
    }

    fn names_of_agents(&self, fids: &[Fid]) -> Result<Steps> {
        let (agents, names) = (Mutex::new(HashMap::new()), Mutex::new(Vec::new()));
        let atlas = self.survey(|records| {
            agents.lock().extend(
                records
                    .agents()
                    .filter(|it| fids.binary_search(&it.0).is_ok())
                    .map(|it| (it.1, it.0)),
            );
        })?;
        let agents = agents.into_inner();
        if agents.is_empty() {
            return Ok(Vec::new());
        }
        let holders = atlas.map(|mut it| it.holders(self, |child, _| agents.contains_key(&child)));
        self.search_entries(
            holders.transpose()?,
            |_| true,
            |records| {
                self.visit_entries(records, |_, directory, entry| {
                    if let Some(&fid) = agents.get(&directory.child(entry))
                        && !matches!(directory.role, Role::Internal | Role::Orphan)
                        && link::is_name(&directory.entry_name(entry))
                    {
                        names.lock().push((
                            fid,
                            Upward::Link(directory.fid, directory.entry_name(entry).into()),
                        ));
                    }
                })
                .map(ControlFlow::Continue)
            },
        )?;
        Ok(names.into_inner())
    }
}

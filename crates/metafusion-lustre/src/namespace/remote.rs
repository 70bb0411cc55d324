//! The searches that a server does for its peers, so that their answers travel and not its blocks.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use hashbrown::{HashMap, HashSet};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::entries::sorted;
use super::place::{Upward, visit_directories};
use crate::attr::link;
use crate::decoder::Keep;
use crate::records::{Needs, Role};
use crate::{Error, Fid, Mdts, Result};

/// What [`Host::answer`](crate::Host::answer) is asked, of one MDT.
#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub(crate) mdt: u32,
    fids: Vec<Fid>,
    /// Whether it asks for the names that those inodes have there, and not for those directories.
    wants_names: bool,
}

/// Steps from inodes toward the root.
#[derive(Debug, Serialize, Deserialize)]
pub struct Answer(Steps);

type Steps = Vec<(Fid, Upward<Vec<u8>>)>;

impl Mdts {
    fn ask(&self, questions: Vec<Question>) -> Result<Steps> {
        let Some(peers) = self.options.peers.as_ref().filter(|_| !questions.is_empty()) else {
            return Ok(Vec::new());
        };
        let asked = questions.into_iter().map(|it| (it.mdt, it)).collect();
        Ok(peers.ask(asked).map_err(Error::Caller)?.into_iter().flat_map(|it| it.0).collect())
    }

    /// Has other servers look up their directories among `fids`, and those above them. It leaves in
    /// `fids` what they did not find.
    pub(super) fn take_remote_directories(&self, fids: &mut Vec<Fid>) -> Result<Steps> {
        if !self.has_remote() {
            return Ok(Vec::new());
        }
        let mut by_mdt = BTreeMap::<_, Vec<_>>::new();
        for &fid in fids.iter() {
            if self.is_remote(fid)? {
                by_mdt.entry(self.index_of(fid)?.unwrap_or(0)).or_default().push(fid);
            }
        }
        let steps = self.ask(
            by_mdt
                .into_iter()
                .map(|(mdt, fids)| Question { mdt, fids, wants_names: false })
                .collect(),
        )?;
        let found: HashSet<_> = steps.iter().map(|it| it.0).collect();
        fids.retain(|fid| !found.contains(fid));
        Ok(steps)
    }

    /// The names that some inodes have on the MDTs of other servers.
    pub(super) fn remote_names(&self, fids: Vec<Fid>) -> Result<Steps> {
        let remote = self.targets.iter().filter(|mdt| mdt.fs.is_remote() && !fids.is_empty());
        self.ask(
            remote
                .map(|mdt| Question { mdt: mdt.name.index, fids: fids.clone(), wants_names: true })
                .collect(),
        )
    }

    /// These are the one MDT that is asked.
    pub(crate) fn answer(&self, question: Question) -> Result<Answer> {
        let fids = sorted(question.fids);
        if question.wants_names {
            self.names_of_agents(&fids)
        } else {
            self.directories_above(fids)
        }
        .map(Answer)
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
        self.search(Needs::NOTHING, Keep::ALL, |records| {
            let wanted = records
                .inodes
                .iter()
                .filter(|it| it.role == Role::Agent && fids.binary_search(&it.fid).is_ok());
            agents.lock().extend(wanted.map(|it| (it.at, it.fid)));
            Ok(())
        })?;
        let agents = agents.into_inner();
        if agents.is_empty() {
            return Ok(Vec::new());
        }
        self.search_until(Needs::ENTRIES | Needs::LMV, Keep::DIRECTORIES, |records| {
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
        })?;
        Ok(names.into_inner())
    }
}

//! Finds the inodes in some directories, or under some paths, by reading directories.

use std::ops::ControlFlow;

use metafusion_schema::text::{escape, unescape};
use parking_lot::Mutex;

use super::entries::sorted;
use super::path2fid::Resolver;
use crate::records::{Location, Needs};
use crate::{Fid, Mdts, Result};

const INODES_PER_BATCH: usize = 8192;

/// A test on the text of a path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathPattern {
    /// It is this text.
    Exact(String),
    /// It starts with this text.
    Prefix(String),
}

impl Mdts {
    /// The inodes named in the directories `parents`. `None` if a scan is needed to find them,
    /// or is cheaper because there are more than `budget`.
    pub(crate) fn children(&self, parents: &[Fid], budget: usize) -> Result<Option<Vec<Location>>> {
        let mut located = self.locate(parents, Needs::ENTRIES)?;
        let missing = located.missing();
        let may_exist = |&position: &usize| located.doubtful[position];
        if missing.iter().any(may_exist) || (!missing.is_empty() && !self.left_out()?.is_empty()) {
            return Ok(None);
        }
        let mut found = Vec::new();
        self.visit_entries(&mut located.records, |_, directory, entry| {
            found.extend((found.len() <= budget).then(|| directory.child(entry)));
        })?;
        self.with_remote_inodes(found, budget)
    }

    /// The inodes that have a path matching one of `patterns`, and maybe others. `None` if there
    /// are more than `budget`.
    pub(crate) fn matching(
        &self,
        patterns: &[PathPattern],
        budget: usize,
    ) -> Result<Option<Vec<Location>>> {
        let (mut resolver, mut found, mut tops) = (Resolver::new(self), Vec::new(), Vec::new());
        for pattern in patterns {
            match pattern {
                PathPattern::Exact(path) => {
                    found.extend(resolver.resolve(&unescape(path))?.map(|inode| inode.at));
                }
                PathPattern::Prefix(prefix) => {
                    let Some((directory, start)) = prefix.rsplit_once('/') else { continue };
                    let Some(inode) = resolver.resolve(&unescape(directory))? else { continue };
                    found.push(inode.at);
                    self.entries_starting(inode.at, start, budget, &mut found, &mut tops)?;
                }
            }
        }
        let found = Mutex::new(found);
        self.walk(tops, |records, below| {
            below.extend(self.behind_agents(records)?);
            let mut inodes = Vec::new();
            self.visit_entries(records, |_, directory, entry| {
                if inodes.len() <= budget {
                    inodes.push(directory.child(entry));
                    below.extend(entry.may_be_directory.then(|| directory.child(entry)));
                }
            })?;
            let mut found = found.lock();
            found.append(&mut inodes);
            Ok(if found.len() > budget {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            })
        })?;
        self.with_remote_inodes(found.into_inner(), budget)
    }

    /// Adds the entries of a directory whose text starts with `start` to `found`, and those that
    /// are directories to `tops` as well.
    fn entries_starting(
        &self,
        directory: Location,
        start: &str,
        budget: usize,
        found: &mut Vec<Location>,
        tops: &mut Vec<Location>,
    ) -> Result<()> {
        let mut holders = self.load(&[directory], Needs::ENTRIES | Needs::LMV)?;
        if !holders.striped.is_empty() {
            let mut shards = Vec::new();
            self.visit_entries(&mut holders, |_, master, entry| shards.push(master.child(entry)))?;
            let shards = self.with_remote_inodes(shards, usize::MAX)?.unwrap_or_default();
            holders = self.load(&shards, Needs::ENTRIES)?;
        }
        self.visit_entries(&mut holders, |_, holder, entry| {
            if found.len() <= budget && escape(&holder.entry_name(entry)).starts_with(start) {
                found.push(holder.child(entry));
                tops.extend(entry.may_be_directory.then(|| holder.child(entry)));
            }
        })
    }

    /// Sorts `found`, and adds the inodes that its agents stand in for.
    fn with_remote_inodes(
        &self,
        found: Vec<Location>,
        budget: usize,
    ) -> Result<Option<Vec<Location>>> {
        if found.len() > budget {
            return Ok(None);
        }
        let found = sorted(found);
        if self.targets.len() == 1 {
            return Ok(Some(found));
        }
        let remote = Mutex::new(Vec::new());
        self.options.in_parallel(found.chunks(INODES_PER_BATCH), |batch| {
            let records = self.load(batch, Needs::NOTHING)?;
            let inodes = self.behind_agents(&records)?;
            remote.lock().extend(inodes);
            Ok(())
        })?;
        Ok(Some(sorted(found.into_iter().chain(remote.into_inner()))))
    }
}

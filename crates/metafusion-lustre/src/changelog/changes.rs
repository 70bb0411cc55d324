//! Turns records into changes to the table of files.
//!
//! A record only says where to look. What is there now decides, so records can be applied twice,
//! and in any order. The old path of a name is taken to be under its directory's path of today: if
//! that directory has moved too, another record covers all that was below it.

use std::collections::BTreeSet;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_array::cast::AsArray;
use metafusion_schema::text::escape;

use super::device::{Logs, Reader};
use super::mark::unread;
use super::record::{self, Record};
use crate::attr::lma::ENCRYPTED;
use crate::namespace::sorted;
use crate::records::{Needs, Role};
use crate::{
    Access, Fid, Gap, Mark, Mdts, NoFilter, PathPattern, Relation, Result, Scan, Skip, Step, Table,
    Target, Worker, fid2path,
};

const RECORDS_PER_ROUND: usize = 1 << 17;
const BATCH_ROWS: usize = 8192;

/// A change to the table of files. A row outranks the removal of its path, in whatever order.
pub enum Change {
    /// Rows as they are now, with all the columns. A path may come more than once.
    Rows(RecordBatch),
    /// Paths that may be gone.
    Gone(Vec<String>),
    /// Any path that starts with one of these, which ascend and end in a slash, may be gone.
    GoneBelow(Vec<String>),
}

/// How far changelogs have been followed.
#[derive(Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Followed {
    /// How many records were read.
    pub records: u64,
    /// Where to go on from.
    pub marks: Vec<Mark>,
}

/// A name that a record took away, or gave to something with a past.
struct Name {
    parent: Fid,
    name: Vec<u8>,
    /// What it named, unless that was surely no directory.
    inode: Option<Fid>,
}

#[derive(Default)]
struct Round {
    records: usize,
    touched: Vec<Fid>,
    names: Vec<Name>,
    /// If they are directories, their entries may have moved to other shards.
    restriped: Vec<Fid>,
}

impl Round {
    fn add(&mut self, it: Record) {
        self.records += 1;
        match it.kind {
            record::MARK | record::OPEN | record::GETXATTR | record::DENIED_OPEN => return,
            record::UNLINK => {
                self.names.push(Name { parent: it.parent, name: it.name.clone(), inode: None })
            }
            record::RMDIR | record::RENAME | record::RENAME_TARGET | record::MIGRATE => {
                let is_rename = it.kind == record::RENAME && it.source != Fid::default();
                let inode = Some(if is_rename { it.source } else { it.target });
                self.names.push(Name { parent: it.parent, name: it.name.clone(), inode });
                self.names.push(Name { parent: it.source_parent, name: it.source_name, inode });
            }
            record::LAYOUT => self.restriped.push(it.target),
            _ => {}
        }
        // Without a name, the parent is only a hint, and has not changed.
        let parent = if it.name.is_empty() { Fid::default() } else { it.parent };
        let fids = [it.target, parent, it.source, it.source_parent];
        self.touched.extend(fids.into_iter().filter(|&fid| fid != Fid::default()));
    }
}

impl Mdts {
    /// Shows `visit` what the changelogs on this server say has changed since `marks`. After a
    /// [`Gap`], what it has seen is not all.
    pub fn changes_since(
        self: &Arc<Self>,
        marks: &[Mark],
        most_records: u64,
        visit: impl Fn(Change) -> Result<()> + Sync,
    ) -> Result<Result<Followed, Gap>> {
        self.require_all()?;
        let new_marks = self.marks()?;
        let ranges = self.own().map(|mdt| unread(mdt, marks));
        let ranges: Vec<_> = match ranges.collect::<Result<Result<_, _>>>()? {
            Ok(ranges) => ranges,
            Err(gap) => return Ok(Err(gap)),
        };
        let is_here = |mark: &Mark| self.enumerate().any(|it| it.1.name.to_string() == mark.target);
        if let Some(mark) = marks.iter().find(|mark| !is_here(mark)) {
            return Ok(Err(Gap::Retired(mark.target.clone())));
        }
        let count = ranges.iter().fold(0, |sum, it| (it.end - it.start).saturating_add(sum));
        if count > most_records {
            return Ok(Err(Gap::TooMany));
        }
        let (mut round, mut left) = (Round::default(), count);
        for (mdt, range) in self.own().zip(ranges) {
            let mut records = Reader::new(Logs::of(&**mdt)?, |it| it.index < range.start)?;
            for index in range.clone() {
                let next = records.find(|it| it.as_ref().ok().is_none_or(|it| it.index >= index));
                let Some(record) = next.transpose()?.filter(|it| it.index == index) else {
                    return Ok(Err(Gap::Cleared { target: mdt.name.to_string(), index }));
                };
                round.add(record);
                left -= 1;
                if (left == 0 || round.records == RECORDS_PER_ROUND)
                    && let Err(gap) = self.follow(std::mem::take(&mut round), &visit)?
                {
                    return Ok(Err(gap));
                }
            }
        }
        Ok(Ok(Followed { records: count, marks: new_marks }))
    }

    fn follow(
        self: &Arc<Self>,
        Round { touched, mut names, restriped, .. }: Round,
        visit: &(impl Fn(Change) -> Result<()> + Sync),
    ) -> Result<Result<(), Gap>> {
        let fids = sorted(touched);
        let located = self.locate_surely(&fids, Needs::NAMES)?;
        let inode = |fid: Fid| located.inode(fids.binary_search(&fid).ok()?);
        let is_shard = |owner: u32| located.records.inodes[owner as usize].role == Role::Shard;
        let masters =
            located.records.names.iter().filter(|it| is_shard(it.owner)).map(|it| it.parent);
        let masters = self.locate_surely(&sorted(masters), Needs::NOTHING)?;

        // With no name, it stands for the directory itself.
        let whole = |fid: Fid| Name { parent: fid, name: Vec::new(), inode: Some(fid) };
        names.retain(|it| !it.name.is_empty() && inode(it.parent).is_some());
        for it in &mut names {
            // The changelog spells an encrypted name otherwise than the directory does.
            if inode(it.parent).is_some_and(|it| u32::from(it.lma_incompat) & ENCRYPTED != 0) {
                *it = whole(it.parent);
            }
        }
        names.extend(
            restriped
                .into_iter()
                .filter(|&it| inode(it).is_some_and(|it| it.is_directory()))
                .map(whole),
        );
        let parents: Vec<_> = names.iter().map(|it| it.parent.to_string()).collect();
        let parents = fid2path(self, parents.iter().map(|it| Some(it.as_str())))?;
        let (mut gone, mut subtrees) = (Vec::new(), BTreeSet::new());
        for (it, paths) in names.iter().zip(parents.iter()) {
            let Some(paths) = paths else { continue };
            let mut path = paths.as_string::<i32>().value(0).trim_end_matches('/').to_owned();
            if !it.name.is_empty() {
                path = format!("{path}/{}", escape(&it.name));
                gone.push(path.clone());
            }
            if it.inode.is_some_and(|fid| inode(fid).is_none_or(|it| it.is_directory())) {
                subtrees.insert(path + "/");
            }
        }
        let mut subtrees = Vec::from_iter(subtrees);
        subtrees.dedup_by(|next, last| next.starts_with(last.as_str()));

        let patterns = subtrees.iter().cloned().map(PathPattern::Prefix).collect();
        let access = Access { target: Target::Paths(patterns), ..Access::default() };
        let below = access.find(self, true, Access::most_entries(self))?;
        let Some(below) = below else { return Ok(Err(Gap::TooMany)) };
        let found = [&located, &masters]
            .map(|it| (0..it.found.len()).filter_map(|at| Some(it.inode(at)?.at)));
        let inodes = sorted(found.into_iter().flatten().chain(below));
        visit(Change::Gone(gone))?;
        visit(Change::GoneBelow(subtrees))?;

        let (relation, schema) =
            (Relation::<NoFilter>::table(Table::Files, Skip::default()), Table::Files.schema());
        let columns = (0..schema.fields().len()).collect();
        let scan = Scan::over(
            Some(inodes),
            Arc::clone(self),
            relation,
            &access,
            columns,
            schema,
            BATCH_ROWS,
        );
        self.options.on_each_thread(|| {
            let mut worker = Worker::new(Arc::clone(&scan));
            loop {
                match worker.step()? {
                    Step::Rows(rows) => visit(Change::Rows(rows))?,
                    Step::Working => {}
                    Step::Done => return Ok(()),
                }
            }
        })?;
        Ok(if self.monitor().report().unreadable_count > 0 { Err(Gap::Unreadable) } else { Ok(()) })
    }
}

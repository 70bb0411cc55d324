//! Brings the other names of changed inodes into a set of changes, and picks the primary names.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray,
};
use datafusion::arrow::compute::{concat_batches, interleave, sort_to_indices, take_record_batch};
use datafusion::arrow::datatypes::{FieldRef, SchemaRef, TimestampMicrosecondType};
use futures::{StreamExt, TryStreamExt};
use metafusion::extension::{DEVICE_COLUMN, can_have_other_names};

use super::edit::Edits;
use super::scan::Scanner;
use super::unread::Unread;
use crate::compare::{keys, retain};
use crate::storage::{IN_FLIGHT, Storage};
use crate::tree::Node;
use crate::{Result, Version};

/// The columns that belong to a name, and not to its inode.
pub const NAMING: [&str; 4] = ["path", "name", "raw_path", "parent_fid"];

/// Whether a `fid` is Lustre's, which is never used again. An inode number is.
pub fn is_lustre_fid(fid: &str) -> bool {
    fid.starts_with('[')
}

/// The columns that tell which inode a row is.
struct Inodes<'a> {
    rows: &'a RecordBatch,
    fids: &'a StringArray,
    kinds: &'a StringArray,
    nlinks: &'a Int64Array,
    devices: Option<&'a StringArray>,
}

impl<'a> Inodes<'a> {
    fn of(rows: &'a RecordBatch) -> Self {
        let devices = rows.column_by_name(DEVICE_COLUMN).map(|it| it.as_string());
        Self {
            rows,
            fids: rows["fid"].as_string(),
            kinds: rows["type"].as_string(),
            nlinks: rows["nlink"].as_primitive(),
            devices,
        }
    }

    /// Each row that has an inode, with its `fid` and whether it can have other names.
    fn iter(&self) -> impl Iterator<Item = (usize, &'a str, bool)> {
        let is_shared = |at| can_have_other_names(self.nlinks, self.kinds, at);
        self.fids.iter().enumerate().filter_map(move |(at, fid)| Some((at, fid?, is_shared(at))))
    }

    fn identity(&self, at: usize) -> (&'a str, &'a str) {
        let fid = self.fids.value(at);
        (fid, self.devices.filter(|_| !is_lustre_fid(fid)).map_or("", |devices| devices.value(at)))
    }

    fn mtime(&self, at: usize) -> Option<i64> {
        let times = self.rows["mtime"].as_primitive::<TimestampMicrosecondType>();
        times.is_valid(at).then(|| times.value(at))
    }
}

/// Inodes whose names are wanted, by `fid`. With a time, only names with that `mtime` are.
type Wanted = BTreeMap<String, Option<i64>>;

/// Rows that go, and rows that come.
pub struct Round {
    schema: SchemaRef,
    old: Vec<RecordBatch>,
    new: Vec<RecordBatch>,
}

impl Round {
    pub fn new(schema: &SchemaRef) -> Self {
        Self { schema: Arc::clone(schema), old: Vec::new(), new: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.old.iter().chain(&self.new).map(RecordBatch::num_rows).sum()
    }

    pub fn add(&mut self, [old, new]: [RecordBatch; 2]) {
        self.old.push(old);
        self.new.push(new);
    }

    /// Reads again from the source every other name that the tree has for a changed inode.
    pub async fn with_other_names(
        mut self,
        storage: &Storage,
        root: &Node,
        scanner: &Scanner,
        base: &Version,
    ) -> Result<Edits> {
        let mut asked = HashSet::new();
        loop {
            let mut paths: HashSet<String> = HashSet::new();
            paths.extend(
                self.old
                    .iter()
                    .chain(&self.new)
                    .flat_map(|rows| keys(rows).iter().flatten().map(String::from)),
            );
            let mut wanted = self.wanted();
            wanted.retain(|fid, mtime| asked.insert((fid.clone(), *mtime)));
            let others = names_of(storage, root, &self.schema, &wanted).await?;
            let others = retain(&others, |at| !paths.contains(keys(&others).value(at)))?;
            if others.num_rows() == 0 {
                let rows = concat_batches(&self.schema, &self.new)?;
                let rows = take_record_batch(&rows, &sort_to_indices(rows.column(0), None, None)?)?;
                return Ok(Edits::new(paths, with_primaries(&rows)?));
            }
            let mut scan =
                scanner.look_up(keys(&others).iter().flatten().map(String::from).collect()).await?;
            let unread = Unread::find(storage, base, &scan.report).await?;
            for rows in scan.take_rows().try_collect::<Vec<_>>().await? {
                self.new.push(retain(&rows, |at| !unread.is_bare_name(&rows, at))?);
            }
            let kept =
                self.unlisted(&others, |path| unread.covers(path), scanner.source.is_whole())?;
            self.add([others, kept]);
        }
    }

    fn wanted(&self) -> Wanted {
        let (mut wanted, mut stayed) = (Wanted::new(), HashSet::new());
        for (_, fid, is_shared) in
            self.old.iter().flat_map(|rows| Inodes::of(rows).iter().collect::<Vec<_>>())
        {
            stayed.insert(fid);
            wanted.extend(is_shared.then(|| (fid.into(), None)));
        }
        for inodes in self.new.iter().map(Inodes::of) {
            for (at, fid, is_shared) in inodes.iter() {
                if is_shared {
                    wanted.insert(fid.into(), None);
                } else if !stayed.contains(fid) {
                    // It may have been moved here. The time spares a search for each new file.
                    wanted
                        .entry(fid.into())
                        .or_insert(inodes.mtime(at).filter(|_| !is_lustre_fid(fid)));
                }
            }
        }
        wanted
    }

    /// Those of `others` that the source no longer lists, but that are not known to be gone. They
    /// take their attributes from a name of the same inode that it does list.
    fn unlisted(
        &self,
        others: &RecordBatch,
        is_unread: impl Fn(&str) -> bool,
        is_whole: bool,
    ) -> Result<RecordBatch> {
        let (mut listed, mut names_left, mut fresh) =
            (HashSet::new(), HashMap::new(), HashMap::new());
        for (batch, inodes) in self.new.iter().map(Inodes::of).enumerate() {
            listed.extend(keys(inodes.rows).iter().flatten());
            fresh.extend(
                inodes.iter().filter(|it| it.2).map(|(at, ..)| (inodes.identity(at), (batch, at))),
            );
            for (at, ..) in inodes.iter().filter(|it| inodes.nlinks.is_valid(it.0)) {
                *names_left.entry(inodes.identity(at)).or_insert(inodes.nlinks.value(at)) -= 1;
            }
        }
        let inodes = Inodes::of(others);
        let is_kept = |&at: &usize| {
            let path = keys(others).value(at);
            let may_remain =
                !is_whole && names_left.get(&inodes.identity(at)).is_none_or(|&left| left > 0);
            !listed.contains(path) && (may_remain || is_unread(path))
        };
        let own: Vec<_> =
            (0..others.num_rows()).filter(is_kept).map(|at| (self.new.len(), at)).collect();
        let newest: Vec<_> =
            own.iter().map(|it| *fresh.get(&inodes.identity(it.1)).unwrap_or(it)).collect();
        let column = |field: &FieldRef| {
            let parts: Vec<_> =
                self.new.iter().chain([others]).map(|rows| &*rows[field.name()]).collect();
            interleave(&parts, if NAMING.contains(&field.name().as_str()) { &own } else { &newest })
        };
        let columns = self.schema.fields().iter().map(column).collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }
}

/// The tree's rows for these inodes, on any device.
async fn names_of(
    storage: &Storage,
    root: &Node,
    schema: &SchemaRef,
    wanted: &Wanted,
) -> Result<RecordBatch> {
    let may_hold = |node: &Node| {
        let Some([least, most]) = node.texts.get("fid") else { return false };
        let has_time =
            |time: &i64| node.numbers.get("mtime").is_some_and(|it| (it[0]..=it[1]).contains(time));
        wanted
            .range::<String, _>(least..=most)
            .any(|(_, mtime)| mtime.as_ref().is_none_or(has_time))
    };
    let leaves = if may_hold(root) { storage.leaves(root, may_hold).await? } else { Vec::new() };
    let search = async |leaf: Node| {
        let fids = storage.columns(&leaf.body, |name| name == "fid").await?;
        if !keys(&fids).iter().flatten().any(|fid| wanted.contains_key(fid)) {
            return Ok(RecordBatch::new_empty(Arc::clone(schema)));
        }
        let rows = storage.rows(&leaf.body).await?;
        let inodes = Inodes::of(&rows);
        let is_wanted = |at| {
            wanted
                .get(inodes.fids.value(at))
                .is_some_and(|it| it.is_none() || *it == inodes.mtime(at))
        };
        retain(&rows, is_wanted)
    };
    let searches: Vec<_> = leaves.into_iter().map(search).collect();
    let found: Vec<_> = futures::stream::iter(searches).buffered(IN_FLIGHT).try_collect().await?;
    Ok(concat_batches(schema, &found)?)
}

/// Marks the first name of each inode, in byte order. All its names are among the rows.
fn with_primaries(rows: &RecordBatch) -> Result<RecordBatch> {
    let (inodes, raw_paths) = (Inodes::of(rows), rows["raw_path"].as_binary::<i32>());
    let bytes = |at| {
        if raw_paths.is_valid(at) { raw_paths.value(at) } else { keys(rows).value(at).as_bytes() }
    };
    let (mut firsts, mut is_primary) = (HashMap::new(), vec![true; rows.num_rows()]);
    for (at, ..) in inodes.iter().filter(|&(.., is_shared)| is_shared) {
        let first = firsts.entry(inodes.identity(at)).or_insert(at);
        if *first != at {
            let later = if bytes(at) < bytes(*first) { std::mem::replace(first, at) } else { at };
            is_primary[later] = false;
        }
    }
    let mut columns = rows.columns().to_vec();
    columns[rows.schema().index_of("is_primary")?] = Arc::new(BooleanArray::from(is_primary));
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

//! The table of the objects on OSTs.

use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use metafusion_ldiskfs::{Inode, ROOT_INODE};

use super::sweep::{Sweep, attribute};
use super::{ObjectId, ObjectStat, Osts};
use crate::attr::layout::Object;
use crate::tables::Time;
use crate::tables::plain::{Plain, PlainTable};
use crate::target::{FIRST_HEX_SEQUENCE, Volume};
use crate::{Fid, Options, Result};

const BATCH_ROWS: usize = 8192;
/// An object is made with both bits set, and loses each when it is given that owner.
const UNOWNED: u16 = 0o6000;

struct Row {
    object: ObjectId,
    ost: u32,
    device: Arc<str>,
    stat: ObjectStat,
    owners: (u32, u32, Option<u32>),
    parent: Fid,
    is_unused: bool,
}

impl Row {
    fn new(ost: &Volume, inode: &Inode, object: ObjectId) -> Self {
        let stat = ObjectStat::of(inode, ost);
        Self {
            object,
            ost: ost.name.index,
            device: Arc::clone(&ost.device),
            stat,
            owners: (inode.uid(), inode.gid(), ost.fs.superblock().project_of(inode)),
            parent: parent_of(ost, inode).unwrap_or_default(),
            is_unused: inode.mode() & UNOWNED == UNOWNED && stat.size == 0,
        }
    }
}

/// Small inodes keep the parent's FID after their own. Its version is the stripe's index.
fn parent_of(ost: &Volume, inode: &Inode) -> Option<Fid> {
    const HAS_PARENT: u8 = 0x10;
    let parse = |bytes: &[u8]| Some(Fid { ver: 0, ..Fid::from_le(bytes.first_chunk()?) });
    if let Some(value) = attribute(ost, inode, b"fid", &mut Vec::new()).ok()? {
        return parse(value);
    }
    let mut scratch = Vec::new();
    let lma = attribute(ost, inode, b"lma", &mut scratch).ok()??;
    parse(lma.get(24..).filter(|_| lma[0] & HAS_PARENT != 0)?)
}

static TABLE: PlainTable<Row> = PlainTable::new(|| {
    let time = |name, at: usize| Plain::of(name, move |row: &Row| Time(row.stat.times[at]));
    vec![
        Plain::of("ost_idx", |row: &Row| row.ost),
        Plain::of("ost_oi_id", |row: &Row| row.object.id),
        Plain::of("ost_oi_seq", |row: &Row| row.object.sequence),
        Plain::of("ost_fid", |row: &Row| {
            Object::fid_of(row.ost, row.object.id, row.object.sequence)
        }),
        Plain::of("size", |row: &Row| row.stat.size),
        Plain::of("blocks", |row: &Row| row.stat.blocks),
        Plain::of("uid", |row: &Row| row.owners.0),
        Plain::of("gid", |row: &Row| row.owners.1),
        Plain::of("projid", |row: &Row| row.owners.2),
        time("atime", 0),
        time("mtime", 1),
        time("ctime", 2),
        Plain::of("parent_fid", |row: &Row| row.parent),
        Plain::of("is_unused", |row: &Row| row.is_unused),
        Plain::text("device", |row: &Row| Some(row.device.as_bytes())),
    ]
});

/// The objects of one OST, as batches.
pub struct OstObjects {
    ost: Volume,
    projection: Vec<usize>,
    sweep: Sweep,
    /// The files that do not say which object they are, ascending.
    nameless: Vec<u32>,
    /// Once the tables are read, those of them that are objects.
    named: Option<std::vec::IntoIter<(u32, ObjectId)>>,
}

impl OstObjects {
    /// The columns.
    pub fn schema() -> SchemaRef {
        TABLE.schema()
    }

    /// One reader for each of some OSTs of a file system, of the columns at `projection`.
    pub fn open(
        paths: &[impl AsRef<Path>],
        options: &Options,
        projection: &[usize],
    ) -> Result<Vec<Self>> {
        let reader = |ost| Self {
            sweep: Sweep::new(&ost),
            ost,
            projection: projection.into(),
            nameless: Vec::new(),
            named: None,
        };
        Ok(Osts::open(paths, options)?.volumes.into_iter().map(reader).collect())
    }

    fn next_rows(&mut self) -> Result<Vec<Row>> {
        let (ost, mut rows) = (&self.ost, Vec::new());
        while self.named.is_none() && rows.len() < BATCH_ROWS {
            let has_more = self.sweep.next(ost, true, |inode, object| match object {
                Some(object) => rows.push(Row::new(ost, inode, object)),
                None => self.nameless.push(inode.number()),
            })?;
            if !has_more {
                self.named = Some(self.names()?.into_iter());
            }
        }
        for (number, object) in self.named.iter_mut().flatten().take(BATCH_ROWS) {
            let inode = ost.salvage(number, ost.fs.inode(number))?.flatten();
            rows.extend(inode.map(|inode| Row::new(ost, &inode.view(), object)));
        }
        Ok(rows)
    }

    /// Objects from before Lustre 2.4 are known only by their names.
    fn names(&self) -> Result<Vec<(u32, ObjectId)>> {
        let (ost, mut named) = (&self.ost, Vec::new());
        let below = |directory: u32| {
            let mut found = Vec::new();
            let listed = ost.list(directory, |entry| {
                found.extend(entry.may_be_directory.then(|| (entry.inode, entry.name.to_vec())));
            });
            ost.salvage(directory, listed).map(|_| found)
        };
        let number =
            |name: &[u8], radix| u64::from_str_radix(str::from_utf8(name).ok()?, radix).ok();
        let Some(top) = ost.salvage(ROOT_INODE, ost.find("O"))?.flatten() else { return Ok(named) };
        for (directory, name) in below(top.view().number())? {
            let holds_data = |&it: &u64| it == 0 || Fid { seq: it, ..Fid::ROOT }.is_normal();
            let Some(sequence) = number(&name, 16).filter(holds_data) else { continue };
            let radix = if sequence < FIRST_HEX_SEQUENCE { 10 } else { 16 };
            for (directory, _) in below(directory)? {
                let listed = ost.list(directory, |entry| {
                    if self.nameless.binary_search(&entry.inode).is_ok()
                        && let Some(id @ 1..) = number(entry.name, radix)
                    {
                        named.push((entry.inode, ObjectId { sequence, id }));
                    }
                });
                ost.salvage(directory, listed)?;
            }
        }
        named.sort_unstable();
        Ok(named)
    }
}

impl Iterator for OstObjects {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        match self.next_rows() {
            Ok(rows) if rows.is_empty() && self.named.as_ref()?.len() == 0 => None,
            rows => Some(rows.and_then(|rows| TABLE.batch(&rows, &self.projection))),
        }
    }
}

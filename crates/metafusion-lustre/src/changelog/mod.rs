//! The changelog of an MDT: from its device, or from what `lfs changelog` printed.

mod changes;
mod device;
mod llog;
mod mark;
mod record;
mod text;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use metafusion_ldiskfs as ldiskfs;

pub use self::changes::{Change, Followed};
use self::device::{Logs, Reader};
pub use self::mark::{Gap, Mark};
use self::record::Record;
use crate::tables::Instant;
use crate::tables::plain::{Plain, PlainTable};
use crate::target::{Kind, Volume, open_files};
use crate::{Error, Options, Result};

const BATCH_ROWS: usize = 8192;

struct Row {
    record: Record,
    mdt: Option<u32>,
    device: Arc<str>,
}

static TABLE: PlainTable<Row> = PlainTable::new(|| {
    fn text(bytes: &[u8]) -> Option<&[u8]> {
        (!bytes.is_empty()).then_some(bytes)
    }
    vec![
        Plain::of("index", |row: &Row| row.record.index),
        Plain::text("type", |row: &Row| Some(record::type_name(row.record.kind).as_bytes())),
        Plain::of("time", |row: &Row| Instant(row.record.time)),
        Plain::of("flags", |row: &Row| row.record.flags),
        Plain::of("fid", |row: &Row| row.record.target),
        Plain::of("parent_fid", |row: &Row| row.record.parent),
        Plain::text("name", |row: &Row| text(&row.record.name)),
        Plain::of("source_fid", |row: &Row| row.record.source),
        Plain::of("source_parent_fid", |row: &Row| row.record.source_parent),
        Plain::text("source_name", |row: &Row| text(&row.record.source_name)),
        Plain::text("jobid", |row: &Row| text(&row.record.job)),
        Plain::of("uid", |row: &Row| row.record.owner.map(|it| it[0])),
        Plain::of("gid", |row: &Row| row.record.owner.map(|it| it[1])),
        Plain::text("nid", |row: &Row| text(&row.record.nid)),
        Plain::text("open_mode", |row: &Row| row.record.open_mode.as_ref().map(|it| &it[..])),
        Plain::text("xattr", |row: &Row| text(&row.record.xattr)),
        Plain::of("mdt_index", |row: &Row| row.mdt),
        Plain::text("device", |row: &Row| Some(row.device.as_bytes())),
    ]
});

/// The records of one changelog, as batches.
pub struct Changelog {
    records: Box<dyn Iterator<Item = Result<Record>> + Send>,
    mdt: Option<u32>,
    device: Arc<str>,
    projection: Vec<usize>,
}

impl Changelog {
    /// The columns.
    pub fn schema() -> SchemaRef {
        TABLE.schema()
    }

    /// One reader for each MDT or saved text, of the columns at `projection`. It gives at least the
    /// records with these `indexes`.
    pub fn open(
        paths: &[impl AsRef<Path>],
        options: &Options,
        indexes: &Range<u64>,
        projection: &[usize],
    ) -> Result<Vec<Self>> {
        let (texts, devices): (Vec<_>, Vec<_>) =
            paths.iter().map(AsRef::as_ref).partition(|path| is_text(path));
        let mut logs = Vec::new();
        for path in &texts {
            let (records, device) = (text::Reader::open(path)?, path.display().to_string().into());
            let projection = projection.into();
            logs.push(Self { records: Box::new(records), mdt: None, device, projection });
        }
        if devices.is_empty() && !texts.is_empty() {
            return Ok(logs);
        }
        for mdt in Volume::open_all(Kind::Mdt, open_files(&devices, options)?, options)? {
            let (index, device, end) = (mdt.name.index, Arc::clone(&mdt.device), indexes.end);
            let records = Reader::new(Logs::of(Box::new(mdt))?, |it| it.index < indexes.start)?;
            let records =
                records.take_while(move |it| it.as_ref().ok().is_none_or(|it| it.index < end));
            let projection = projection.into();
            logs.push(Self { records: Box::new(records), mdt: Some(index), device, projection });
        }
        Ok(logs)
    }
}

fn is_text(path: &Path) -> bool {
    let opened = ldiskfs::Filesystem::open(path, ldiskfs::IoMode::Buffered);
    path.is_file() && matches!(opened, Err(ldiskfs::Error::NotExt4))
}

impl Iterator for Changelog {
    type Item = Result<RecordBatch, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        let row = |record| Row { record, mdt: self.mdt, device: Arc::clone(&self.device) };
        match self.records.by_ref().take(BATCH_ROWS).map(|it| it.map(row)).collect() {
            Ok::<Vec<_>, _>(rows) if rows.is_empty() => None,
            rows => Some(rows.and_then(|rows| TABLE.batch(&rows, &self.projection))),
        }
    }
}

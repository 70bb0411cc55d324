//! Builds batches of the `files` schema from rows.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch, RecordBatchOptions,
    TimestampMicrosecondArray, new_null_array,
};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::{ArrowError, DataType, Field, Schema, SchemaRef};

use crate::{FileColumn, FileKind, SizeSource, TextColumn, UTC, words};

/// What tells one inode from the others of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileId<'a> {
    /// An inode number.
    Number(u64),
    /// A Lustre FID.
    Text(&'a [u8]),
}

/// One row, with the [columns](FileColumn) of the same names. Texts are the true bytes, and times
/// are microseconds.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct FileRow<'a> {
    /// The path is this and `name` together. It is `/` for the root, whose `name` is empty.
    pub directory: &'a [u8],
    pub name: &'a [u8],
    pub fid: Option<FileId<'a>>,
    pub kind: Option<FileKind>,
    pub mode: Option<i64>,
    pub nlink: Option<i64>,
    pub uid: Option<i64>,
    pub gid: Option<i64>,
    pub projid: Option<i64>,
    pub size: Option<i64>,
    /// Whether the source rounded the size.
    pub is_size_rough: bool,
    pub blocks: Option<i64>,
    pub atime: Option<i64>,
    pub mtime: Option<i64>,
    pub ctime: Option<i64>,
    pub target: Option<&'a [u8]>,
    pub user_name: Option<&'a [u8]>,
    pub group_name: Option<&'a [u8]>,
    pub fileset: Option<&'a [u8]>,
    /// The source's own columns, which are all text.
    pub own: &'a [Option<&'a [u8]>],
}

impl<'a> FileRow<'a> {
    /// Sets the directory and the name from a path that starts with a slash.
    #[inline]
    pub fn set_path(&mut self, path: &'a [u8]) {
        (self.directory, self.name) =
            path.split_at(path.iter().rposition(|&byte| byte == b'/').map_or(0, |at| at + 1));
    }
}

/// Some columns of a source, by their positions: the shared ones, then its own.
#[derive(Clone, Debug)]
pub struct Projection {
    positions: Vec<usize>,
    schema: SchemaRef,
}

impl Projection {
    /// The whole schema of a source that has these columns of its own.
    pub fn schema_with(own: &[String]) -> Schema {
        let own = own.iter().map(|name| Field::new(name, DataType::Utf8, true));
        Schema::new(
            FileColumn::ALL.iter().map(|column| column.field()).chain(own).collect::<Vec<_>>(),
        )
    }

    /// The columns of `schema` at `positions`.
    pub fn new(schema: &Schema, positions: Vec<usize>) -> Result<Self, ArrowError> {
        Ok(Self { schema: schema.project(&positions)?.into(), positions })
    }

    /// The schema of the batches.
    pub fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    /// The positions in the whole schema.
    pub fn positions(&self) -> &[usize] {
        &self.positions
    }

    /// Whether a shared column is among them.
    pub fn has(&self, column: FileColumn) -> bool {
        self.positions.contains(&(column as usize))
    }
}

/// The columns that hold numbers.
const NUMBERS: [FileColumn; 10] = {
    use FileColumn::*;
    [Mode, Nlink, Uid, Gid, Projid, Size, Blocks, Atime, Mtime, Ctime]
};

/// They are most of a row, and have a loop of their own.
struct Numbers {
    /// Its position in the projection.
    index: usize,
    column: FileColumn,
    values: Vec<i64>,
    unknown: Vec<usize>,
}

impl Numbers {
    #[inline(always)]
    fn extend(&mut self, rows: &[FileRow], value: impl Fn(&FileRow) -> Option<i64>) {
        let (first, mut are_known) = (self.values.len(), true);
        self.values.extend(rows.iter().map(|row| {
            are_known &= value(row).is_some();
            value(row).unwrap_or(0)
        }));
        if !are_known {
            let unknown = (first..).zip(rows).filter(|it| value(it.1).is_none());
            self.unknown.extend(unknown.map(|it| it.0));
        }
    }

    fn finish(&mut self, data_type: &DataType, capacity: usize) -> ArrayRef {
        let values = std::mem::replace(&mut self.values, Vec::with_capacity(capacity));
        let nulls = (!self.unknown.is_empty()).then(|| {
            let mut is_known = BooleanBufferBuilder::new(values.len());
            is_known.append_n(values.len(), true);
            self.unknown.drain(..).for_each(|row| is_known.set_bit(row, false));
            is_known.finish().into()
        });
        match data_type {
            DataType::Int32 => {
                Arc::new(Int32Array::new(values.iter().map(|&it| it as i32).collect(), nulls))
            }
            DataType::Int64 => Arc::new(Int64Array::new(values.into(), nulls)),
            _ => Arc::new(TimestampMicrosecondArray::new(values.into(), nulls).with_timezone(UTC)),
        }
    }
}

enum Values {
    Texts(TextColumn),
    /// Positions in a fixed list of words.
    Words(Vec<u8>),
    /// The source never knows it, or it is the same in each row.
    Constant,
}

/// Collects rows, keeping only the projected columns. `is_primary` is true in every row.
pub struct FilesBuilder {
    projection: Projection,
    /// The other columns that take a value from each row, by their position in the projection.
    live: Vec<(usize, Values)>,
    numbers: Vec<Numbers>,
    rows: usize,
    capacity: usize,
    has_name: bool,
}

impl FilesBuilder {
    /// A builder for about `capacity` rows at a time. The shared columns for which `is_known` is
    /// false are NULL, at no cost for each row.
    pub fn new(
        projection: Projection,
        capacity: usize,
        is_known: impl Fn(FileColumn) -> bool,
    ) -> Self {
        use FileColumn::{IsPrimary, Name, Path, RawPath, SizeSource};
        let is_live = |&index: &usize| match FileColumn::ALL.get(projection.positions[index]) {
            None | Some(Path | Name | RawPath | SizeSource) => true,
            Some(IsPrimary) => false,
            Some(&column) => is_known(column),
        };
        let (mut live, mut numbers) = (Vec::new(), Vec::new());
        for index in (0..projection.positions.len()).filter(is_live) {
            match NUMBERS.into_iter().find(|&column| column as usize == projection.positions[index])
            {
                Some(column) => {
                    numbers.push(Numbers { index, column, values: Vec::new(), unknown: Vec::new() })
                }
                None => live.push((index, Values::Constant)),
            }
        }
        let mut builder =
            Self { has_name: projection.has(Name), projection, live, numbers, rows: 0, capacity };
        builder.restart();
        builder
    }

    /// How many rows it holds.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether it holds no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// Like [`FileRow::set_path`], but looks for the name only if that is wanted.
    #[inline]
    pub fn set_path<'a>(&self, row: &mut FileRow<'a>, path: &'a [u8]) {
        match self.has_name {
            true => row.set_path(path),
            false => row.directory = path,
        }
    }

    /// Adds a row.
    #[inline]
    pub fn push(&mut self, row: &FileRow) {
        self.extend(std::slice::from_ref(row));
    }

    /// Adds rows, a column at a time. Some dozens at once are quicker than one by one.
    #[inline(always)]
    pub fn extend(&mut self, rows: &[FileRow]) {
        use FileColumn as C;
        for numbers in &mut self.numbers {
            match numbers.column {
                C::Mode => numbers.extend(rows, |row| row.mode),
                C::Nlink => numbers.extend(rows, |row| row.nlink),
                C::Uid => numbers.extend(rows, |row| row.uid),
                C::Gid => numbers.extend(rows, |row| row.gid),
                C::Projid => numbers.extend(rows, |row| row.projid),
                C::Size => numbers.extend(rows, |row| row.size),
                C::Blocks => numbers.extend(rows, |row| row.blocks),
                C::Atime => numbers.extend(rows, |row| row.atime),
                C::Mtime => numbers.extend(rows, |row| row.mtime),
                _ => numbers.extend(rows, |row| row.ctime),
            }
        }
        self.rows += rows.len();
        for (index, values) in &mut self.live {
            let (position, rows) = (self.projection.positions[*index], rows.iter());
            match (values, FileColumn::ALL.get(position)) {
                (Values::Words(picks), Some(C::Type)) => {
                    picks.extend(rows.map(|row| row.kind.map_or(7, |kind| kind as u8)))
                }
                (Values::Words(picks), _) => picks.extend(rows.map(|row| match row.size {
                    None => SizeSource::Unknown,
                    Some(_) if row.is_size_rough => SizeSource::Lazy,
                    Some(_) => SizeSource::Exact,
                } as u8)),
                (Values::Texts(texts), Some(C::Path | C::RawPath)) => rows.for_each(|row| {
                    texts.push_with(|bytes| {
                        bytes.extend_from_slice(row.directory);
                        // Unless the name is wanted too, it is all in the directory.
                        if !row.name.is_empty() {
                            bytes.extend_from_slice(row.name);
                        }
                    })
                }),
                (Values::Texts(texts), column) => rows.for_each(|row| match column {
                    Some(C::Name) => texts.push(if row.name.is_empty() { b"/" } else { row.name }),
                    Some(C::Fid) => match row.fid {
                        Some(FileId::Number(number)) => {
                            texts.push(itoa::Buffer::new().format(number).as_bytes())
                        }
                        Some(FileId::Text(text)) => texts.push(text),
                        None => texts.push_null(),
                    },
                    Some(C::Target) => texts.push_option(row.target),
                    Some(C::UserName) => texts.push_option(row.user_name),
                    Some(C::GroupName) => texts.push_option(row.group_name),
                    Some(_) => texts.push_option(row.fileset),
                    None => texts.push_option(
                        row.own.get(position - FileColumn::ALL.len()).copied().flatten(),
                    ),
                }),
                (Values::Constant, _) => {}
            }
        }
    }

    /// Takes the rows as a batch.
    pub fn finish(&mut self) -> Result<RecordBatch, ArrowError> {
        let (schema, rows) = (Arc::clone(&self.projection.schema), std::mem::take(&mut self.rows));
        let (mut live, mut columns) =
            (self.restart().into_iter().peekable(), Vec::<ArrayRef>::new());
        for (index, field) in schema.fields().iter().enumerate() {
            if let Some(numbers) = self.numbers.iter_mut().find(|it| it.index == index) {
                columns.push(numbers.finish(field.data_type(), self.capacity));
                continue;
            }
            let column = FileColumn::ALL.get(self.projection.positions[index]);
            columns.push(
                match live.next_if(|it| it.0 == index).map_or(Values::Constant, |it| it.1) {
                    Values::Texts(texts) if column == Some(&FileColumn::RawPath) => {
                        Arc::new(texts.finish_raw()?)
                    }
                    Values::Texts(texts) => Arc::new(texts.finish()?),
                    Values::Words(picks) => {
                        let picks = picks.into_iter().map(usize::from);
                        Arc::new(if column == Some(&FileColumn::Type) {
                            words(&FileKind::WORDS, picks)
                        } else {
                            words(&SizeSource::NAMES, picks)
                        })
                    }
                    Values::Constant if column == Some(&FileColumn::IsPrimary) => {
                        Arc::new(BooleanArray::from(vec![true; rows]))
                    }
                    Values::Constant => new_null_array(field.data_type(), rows),
                },
            );
        }
        RecordBatch::try_new_with_options(
            schema,
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )
    }

    /// Gives each live column empty values, and returns the old ones.
    fn restart(&mut self) -> Vec<(usize, Values)> {
        let (projection, live, rows) = (&self.projection, &mut self.live, self.capacity);
        let restart = |(index, values): &mut (usize, Values)| {
            let empty = match FileColumn::ALL.get(projection.positions[*index]) {
                Some(FileColumn::Type | FileColumn::SizeSource) => {
                    Values::Words(Vec::with_capacity(rows))
                }
                Some(FileColumn::Path | FileColumn::RawPath) => {
                    Values::Texts(TextColumn::with_capacity(rows, 96))
                }
                _ => Values::Texts(TextColumn::with_capacity(rows, 16)),
            };
            (*index, std::mem::replace(values, empty))
        };
        live.iter_mut().map(restart).collect()
    }
}

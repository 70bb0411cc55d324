//! The form in which files are sorted: without `name`, which their path gives, and with a byte for
//! each fixed word.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray, UInt8Array};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt8Type};
use datafusion::error::Result;
use metafusion::schema::{FileColumn, FileKind, SizeSource, words};

use crate::compare::keys;

pub const NAME: usize = FileColumn::Name as usize;
/// Positions once `name` is gone.
const TYPE: usize = FileColumn::Type as usize - 1;
const SIZE_SOURCE: usize = FileColumn::SizeSource as usize - 1;

pub struct Slim {
    pub schema: SchemaRef,
    whole: SchemaRef,
}

impl Slim {
    pub fn new(whole: &SchemaRef) -> Self {
        let mut fields = whole.fields().to_vec();
        fields.remove(NAME);
        for at in [TYPE, SIZE_SOURCE] {
            fields[at] = Field::new(fields[at].name(), DataType::UInt8, false).into();
        }
        Self { schema: Schema::new(fields).into(), whole: Arc::clone(whole) }
    }

    /// `columns` are all but `name`.
    pub fn rows(&self, mut columns: Vec<ArrayRef>) -> Result<RecordBatch> {
        columns[TYPE] = positions(&FileKind::WORDS, &columns[TYPE]);
        columns[SIZE_SOURCE] = positions(&SizeSource::NAMES, &columns[SIZE_SOURCE]);
        Ok(RecordBatch::try_new(Arc::clone(&self.schema), columns)?)
    }

    /// How many of the rows are not directories.
    pub fn files_among(rows: &RecordBatch) -> usize {
        picks(rows.column(TYPE)).filter(|&kind| kind != FileKind::Dir as usize).count()
    }

    pub fn restore(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let mut columns = rows.columns().to_vec();
        columns[TYPE] = Arc::new(words(&FileKind::WORDS, picks(rows.column(TYPE))));
        columns[SIZE_SOURCE] = Arc::new(words(&SizeSource::NAMES, picks(rows.column(SIZE_SOURCE))));
        columns.insert(NAME, Arc::new(names(keys(rows))?));
        Ok(RecordBatch::try_new(Arc::clone(&self.whole), columns)?)
    }
}

fn picks(column: &ArrayRef) -> impl ExactSizeIterator<Item = usize> {
    column.as_primitive::<UInt8Type>().values().iter().map(|&pick| pick.into())
}

/// What is none of the words gets the last.
#[inline(always)]
fn positions<const N: usize>(words: &[&str; N], column: &ArrayRef) -> ArrayRef {
    let position = |text: Option<&str>| words.iter().position(|&word| Some(word) == text);
    let positions = column.as_string::<i32>().iter().map(|it| position(it).unwrap_or(N - 1) as u8);
    Arc::new(UInt8Array::from_iter_values(positions))
}

fn names(paths: &StringArray) -> Result<StringArray> {
    let count = paths.value_offsets().len();
    let (mut bytes, mut offsets) = (Vec::with_capacity(32 * count), Vec::with_capacity(count));
    offsets.push(0);
    for path in paths.iter().map(|path| path.unwrap_or_default().as_bytes()) {
        let name = &path[memchr::memrchr(b'/', path).map_or(0, |at| at + 1)..];
        bytes.extend_from_slice(if name.is_empty() { b"/" } else { name });
        offsets.push(bytes.len() as i32);
    }
    Ok(StringArray::try_new(OffsetBuffer::new(offsets.into()), bytes.into(), None)?)
}

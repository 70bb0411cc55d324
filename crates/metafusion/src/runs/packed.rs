//! A batch of a run, in which each key is cut to what it does not share with the one before.
//! Sorted paths share most of their bytes, and would be over half of a run.

use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, RecordBatch, StringArray, UInt32Array, new_null_array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef, UInt32Type};
use datafusion::error::Result;

use super::merge::BATCH_ROWS;

/// Its columns are how many bytes each key shares, the rest of each key, and the other columns.
#[derive(Clone)]
pub struct Packed(pub RecordBatch);

/// The first column, which is text or binary.
pub fn keys_of(rows: &RecordBatch) -> BinaryArray {
    let texts = rows.column(0).as_string_opt::<i32>().cloned();
    texts.map_or_else(|| rows.column(0).as_binary().clone(), BinaryArray::from)
}

#[inline]
fn shared_bytes(a: &[u8], b: &[u8]) -> usize {
    let words = a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0);
    8 * words.take_while(|(a, b)| a == b).count()
}

/// Columns of NULLs, which all batches share.
pub struct Blank {
    schema: SchemaRef,
    columns: Vec<OnceLock<ArrayRef>>,
}

impl Blank {
    const ROWS: usize = 2 * BATCH_ROWS;

    pub fn new(schema: &SchemaRef) -> Self {
        Self { schema: Arc::clone(schema), columns: vec![OnceLock::new(); schema.fields().len()] }
    }

    fn column(&self, at: usize, rows: usize) -> ArrayRef {
        let nulls = |rows| new_null_array(self.schema.field(at).data_type(), rows);
        match rows <= Self::ROWS {
            true => self.columns[at].get_or_init(|| nulls(Self::ROWS)).slice(0, rows),
            false => nulls(rows),
        }
    }
}

impl Packed {
    pub fn of(rows: &RecordBatch) -> Result<Self> {
        let keys = keys_of(rows);
        let (mut shared, mut lengths) =
            (Vec::with_capacity(keys.len()), Vec::with_capacity(keys.len()));
        let (mut rests, mut last) = (Vec::with_capacity(32 * keys.len()), &[][..]);
        for key in (0..keys.len()).map(|row| keys.value(row)) {
            let same = shared_bytes(last, key);
            shared.push(same as u32);
            lengths.push(key.len() - same);
            rests.extend_from_slice(&key[same..]);
            last = key;
        }
        let rests = BinaryArray::try_new(OffsetBuffer::from_lengths(lengths), rests.into(), None)?;
        let own: [ArrayRef; 2] = [Arc::new(UInt32Array::from(shared)), Arc::new(rests)];
        let own = own.map(|it| (Field::new("", it.data_type().clone(), false).into(), it));
        let others = rows.schema_ref().fields().iter().cloned().zip(rows.columns().to_vec());
        let (fields, columns): (Vec<FieldRef>, _) = own.into_iter().chain(others.skip(1)).unzip();
        Ok(Self(RecordBatch::try_new(Schema::new(fields).into(), columns)?))
    }

    /// The rows, with NULLs for the columns that it lacks.
    pub fn unpack(&self, blank: &Blank) -> Result<RecordBatch> {
        let schema = &blank.schema;
        let shared = self.0.column(0).as_primitive::<UInt32Type>().values();
        let rests = self.0.column(1).as_binary::<i32>();
        let lengths = shared.iter().zip(rests.offsets().lengths()).map(|it| *it.0 as usize + it.1);
        let offsets = OffsetBuffer::<i32>::from_lengths(lengths);
        let (mut bytes, mut last) = (Vec::with_capacity(offsets[shared.len()] as usize), 0);
        for (row, &same) in shared.iter().enumerate() {
            let start = bytes.len();
            bytes.extend_from_within(last..last + same as usize);
            bytes.extend_from_slice(rests.value(row));
            last = start;
        }
        let keys: ArrayRef = match schema.field(0).data_type() {
            DataType::Utf8 => Arc::new(StringArray::try_new(offsets, bytes.into(), None)?),
            _ => Arc::new(BinaryArray::try_new(offsets, bytes.into(), None)?),
        };
        let others = schema.fields().iter().enumerate().skip(1).map(|(at, field)| {
            let column = self.0.column_by_name(field.name()).cloned();
            column.unwrap_or_else(|| blank.column(at, shared.len()))
        });
        Ok(RecordBatch::try_new(Arc::clone(schema), [keys].into_iter().chain(others).collect())?)
    }
}

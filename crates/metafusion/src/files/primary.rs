//! Works out `is_primary` in the one pass over a source.
//!
//! A row that cannot share its inode goes straight on. The others are sorted by inode and path,
//! spilling if need be, and follow at the end with the first of each inode marked.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryBuilder, BooleanArray, Int64Array, RecordBatch, StringArray,
    UInt32Array,
};
use datafusion::arrow::compute::{filter_record_batch, not};
use datafusion::arrow::datatypes::{DataType, Field, Int64Type, Schema, SchemaRef, UInt32Type};
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use futures::{StreamExt, TryStreamExt};
use metafusion_schema::{FileColumn, Projection};
use metafusion_sources::DEVICE_COLUMN;
use parking_lot::Mutex;
use tokio::sync::mpsc::{Sender, channel};

use crate::blocking::spawn;
use crate::runs::sort_by_first_column;
use crate::streams::{Batches, received};

/// Whether the inode of a row can be that of other rows too.
#[inline]
pub fn can_have_other_names(nlinks: &Int64Array, kinds: &StringArray, row: usize) -> bool {
    (nlinks.is_null(row) || nlinks.value(row) > 1) && kinds.value(row) != "dir"
}

/// The columns to read: those of the output, then any others that tell inodes and names apart.
#[derive(Clone, Debug)]
pub struct Identity {
    /// The columns to read.
    pub input: Projection,
    output: SchemaRef,
}

impl Identity {
    pub(super) fn new(schema: &Schema, output: &Projection) -> Result<Self> {
        use FileColumn::{Fid, Nlink, Path, RawPath, Type};
        let needed = [Fid, Nlink, Path, RawPath, Type]
            .map(|column| column as usize)
            .into_iter()
            .chain(schema.index_of(DEVICE_COLUMN));
        let more = needed.filter(|position| !output.positions().contains(position));
        let input =
            Projection::new(schema, output.positions().iter().copied().chain(more).collect())?;
        Ok(Self { input, output: Arc::clone(output.schema()) })
    }

    /// The output for the rows that cannot share their inode, and the other rows as they are.
    pub fn split(&self, rows: &RecordBatch) -> Result<[RecordBatch; 2]> {
        let column = |column: FileColumn| &rows[column.name()];
        let (nlink, kind) = (
            column(FileColumn::Nlink).as_primitive::<Int64Type>(),
            column(FileColumn::Type).as_string::<i32>(),
        );
        let inodes = column(FileColumn::Fid);
        let may_be_shared = |row| can_have_other_names(nlink, kind, row) && inodes.is_valid(row);
        let is_held = BooleanArray::from_iter((0..rows.num_rows()).map(may_be_shared));
        let output = rows.columns()[..self.output.fields().len()].into();
        let output = RecordBatch::try_new(Arc::clone(&self.output), output)?;
        Ok([filter_record_batch(&output, &not(&is_held)?)?, filter_record_batch(rows, &is_held)?])
    }

    /// The columns that the query asked for.
    pub fn output(&self) -> &SchemaRef {
        &self.output
    }
}

/// Sorts the rows that may share their inode, and marks the first of each.
pub struct HardLinks {
    output: SchemaRef,
    /// A key, the length of its part that tells inodes apart, and the output's columns.
    keyed: SchemaRef,
    /// The ways into the sort, which take turns, and the way out.
    ends: Mutex<Option<(VecDeque<Sender<RecordBatch>>, Batches)>>,
}

impl HardLinks {
    /// It must be called within a Tokio runtime.
    pub fn start(identity: &Identity, context: &Arc<TaskContext>) -> Self {
        let output = Arc::clone(&identity.output);
        let keys = [("#key", DataType::Binary), ("#inode", DataType::UInt32)];
        let keys = keys.map(|(name, data_type)| Arc::new(Field::new(name, data_type, false)));
        let keyed = Arc::new(Schema::new([&keys, &output.fields()[..]].concat()));
        let inlets = (0..context.session_config().target_partitions().max(1)).map(|_| channel(2));
        let (senders, rows): (VecDeque<_>, _) =
            inlets.map(|it| (it.0, received(it.1).map(Ok))).unzip();
        let (schema, context) = (Arc::clone(&keyed), Arc::clone(context));
        let sort = spawn(async move { sort_by_first_column(rows, &schema, &context).await });
        let sorted = futures::stream::once(async { sort.await? }).try_flatten().boxed();
        Self { output, keyed, ends: Mutex::new(Some((senders, sorted))) }
    }

    /// Keeps the rows that [`Identity::split`] has set apart.
    pub async fn hold(&self, held: &RecordBatch) -> Result<()> {
        if held.num_rows() == 0 {
            return Ok(());
        }
        let [paths, inodes] =
            [FileColumn::Path, FileColumn::Fid].map(|it| held[it.name()].as_string::<i32>());
        let raw = held[FileColumn::RawPath.name()].as_binary::<i32>();
        let devices = held.column_by_name(DEVICE_COLUMN).map(|it| it.as_string::<i32>());
        let (mut keys, mut lengths, mut key) = (BinaryBuilder::new(), Vec::new(), Vec::new());
        for (row, raw) in raw.iter().enumerate() {
            let device = devices.filter(|it| it.is_valid(row)).map_or("", |it| it.value(row));
            key.clear();
            // No text holds the byte that ends each part.
            for part in [inodes.value(row), device] {
                key.extend_from_slice(part.as_bytes());
                key.push(0xFF);
            }
            lengths.push(key.len() as u32);
            key.extend_from_slice(raw.unwrap_or(paths.value(row).as_bytes()));
            keys.append_value(&key);
        }
        let keys: [ArrayRef; 2] = [Arc::new(keys.finish()), Arc::new(UInt32Array::from(lengths))];
        let columns = [&keys, &held.columns()[..self.output.fields().len()]].concat();
        let keyed = RecordBatch::try_new(Arc::clone(&self.keyed), columns)?;
        let sender = self.ends.lock().as_mut().map(|(senders, _)| {
            senders.rotate_left(1);
            senders[0].clone()
        });
        if let Some(sender) = sender {
            // If the sort has failed, its stream will say why.
            let _ = sender.send(keyed).await;
        }
        Ok(())
    }

    /// The rows that were held back.
    pub fn finish(&self) -> Batches {
        let (output, mut last) = (Arc::clone(&self.output), Vec::new());
        let mark = move |batch: Result<RecordBatch>| {
            let batch = batch?;
            let (keys, lengths) =
                (batch.column(0).as_binary::<i32>(), batch.column(1).as_primitive::<UInt32Type>());
            let is_first = |row| {
                let inode = &keys.value(row)[..lengths.value(row) as usize];
                let is_first = inode != last;
                inode.clone_into(&mut last);
                is_first
            };
            let is_first = BooleanArray::from_iter((0..batch.num_rows()).map(is_first));
            let mut columns = batch.columns()[2..].to_vec();
            columns[output.index_of(FileColumn::IsPrimary.name())?] = Arc::new(is_first);
            Ok(RecordBatch::try_new(Arc::clone(&output), columns)?)
        };
        futures::stream::iter(self.ends.lock().take().map(|(_, sorted)| sorted))
            .flatten()
            .map(mark)
            .boxed()
    }
}

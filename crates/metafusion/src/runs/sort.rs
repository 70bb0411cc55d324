//! A sort for wide rows with a long text for a key, such as files by path.
//!
//! DataFusion's sorts each batch and merges them all, twice if it spills, and holds everything
//! unless there is a limit. This makes use of the way that files come: by directory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, BinaryArray, RecordBatch};
use datafusion::arrow::compute::interleave;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::runtime::JoinSet;
use datafusion::dataframe::DataFrame;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryConsumer;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use futures::{Stream, TryStreamExt};

use super::packed::{Packed, keys_of};
use super::{Batches, Runs, leading};
use crate::blocking::join_failure;

/// What one partition may gather for a run, whatever the limit. A run on disk costs little more
/// than a copy, so more would gain nothing.
const MAX_BYTES: usize = 128 << 20;
/// A merge holds a batch or two of each run.
const RUN_BATCH_ROWS: usize = 2048;
/// What it takes to put a row in order, with its share of a [`Stretch`].
const ROW_BYTES: usize = 24;

/// Reads all the partitions, and gives their rows in the byte order of their first column, which is
/// text or binary, and never NULL. Rows past 128 MiB for each partition, or the memory limit, go to disk.
pub async fn sort_by_first_column(
    partitions: Vec<impl Stream<Item = Result<RecordBatch>> + Send + 'static>,
    schema: &SchemaRef,
    context: &Arc<TaskContext>,
) -> Result<SendableRecordBatchStream> {
    let (mut tasks, mut runs) = (JoinSet::new(), Runs::default());
    for batches in partitions {
        tasks.spawn(gather(batches, Arc::clone(context)));
    }
    while let Some(done) = tasks.join_next().await {
        runs.extend(done.map_err(join_failure)??);
    }
    Ok(runs.merge(schema, context))
}

/// The same, for the rows of a query.
pub async fn sorted(rows: DataFrame) -> Result<SendableRecordBatchStream> {
    let (schema, context) = (Arc::clone(rows.schema().inner()), rows.task_ctx().into());
    sort_by_first_column(rows.execute_stream_partitioned().await?, &schema, &context).await
}

async fn gather(
    batches: impl Stream<Item = Result<RecordBatch>>,
    context: Arc<TaskContext>,
) -> Result<Runs> {
    let memory =
        MemoryConsumer::new("SortByText").with_can_spill(true).register(context.memory_pool());
    let (mut batches, mut runs, mut held, mut bytes) =
        (std::pin::pin!(batches), Runs::default(), Vec::new(), 0);
    while let Some(batch) = batches.try_next().await? {
        bytes += get_record_batch_memory_size(&batch) + batch.num_rows() * ROW_BYTES;
        held.push(Held::new(batch));
        if bytes > MAX_BYTES || memory.try_resize(bytes).is_err() {
            runs.spill(run_of(&std::mem::take(&mut held)), &context)?;
            bytes = 0;
        }
    }
    memory.free();
    runs.add_last(run_of(&held), bytes, &context)?;
    Ok(runs)
}

/// A batch in which neighbours in one directory have been sorted, while it was in the cache.
struct Held {
    rows: RecordBatch,
    keys: BinaryArray,
    order: Vec<u32>,
    /// How many rows of `order` each such stretch has.
    lengths: Vec<u32>,
}

impl Held {
    fn new(rows: RecordBatch) -> Self {
        let (keys, mut lengths) = (keys_of(&rows), Vec::new());
        let (mut order, mut entries) = (Vec::with_capacity(keys.len()), Vec::new());
        while order.len() < keys.len() {
            let first = keys.value(order.len());
            let directory = &first[..memchr::memrchr(b'/', first).map_or(0, |at| at + 1)];
            let entry = |row: usize| {
                let name = keys.value(row).strip_prefix(directory)?;
                memchr::memchr(b'/', name).is_none().then(|| head_of(name) | row as u128)
            };
            entries.clear();
            entries.extend((order.len()..keys.len()).map_while(entry));
            entries.sort_unstable();
            for alike in entries.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
                alike
                    .sort_unstable_by_key(|&it| &keys.value(it as u32 as usize)[directory.len()..]);
            }
            order.extend(entries.iter().map(|&it| it as u32));
            lengths.push(entries.len() as u32);
        }
        Self { rows, keys, order, lengths }
    }
}

/// A number that sorts as the first 12 bytes of a name do. Its low 32 bits are 0.
#[inline]
fn head_of(name: &[u8]) -> u128 {
    let (mut bytes, len) = ([0; 16], name.len().min(12));
    match name.first_chunk::<12>() {
        Some(head) => bytes[..12].copy_from_slice(head),
        None => bytes[..len].copy_from_slice(name),
    }
    u128::from_be_bytes(bytes)
}

fn run_of(held: &[Held]) -> impl Batches {
    let order = in_order(held);
    // Most sources lack half of the columns.
    let fields = held.first().into_iter().flat_map(|it| it.rows.schema_ref().fields());
    let columns = fields.enumerate().skip(1).filter_map(|(at, field)| {
        let parts: Vec<_> = held.iter().map(|it| &**it.rows.column(at)).collect();
        parts.iter().any(|it| it.null_count() < it.len()).then_some((field, parts))
    });
    let columns: Vec<_> = columns.collect();
    (0..order.len()).step_by(RUN_BATCH_ROWS).map(move |start| {
        let rows = order[start..].iter().take(RUN_BATCH_ROWS);
        let rows: Vec<_> = rows.map(|it| (it.0 as usize, it.1 as usize)).collect();
        let others = (columns.iter())
            .map(|(field, parts)| Ok((Arc::clone(field), interleave(parts, &rows)?)))
            .collect::<Result<Vec<_>>>()?;
        Packed::new(rows.iter().map(|&(batch, row)| held[batch].keys.value(row)), others)
    })
}

/// Some rows of a batch, in order. Its fields make it sort by its first key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stretch<'a> {
    first: &'a [u8],
    batch: u32,
    rows: &'a [u32],
}

/// The batch and row of each key, in their order.
fn in_order(held: &[Held]) -> Vec<(u32, u32)> {
    let key = |batch: u32, row: u32| held[batch as usize].keys.value(row as usize);
    let mut stretches = Vec::new();
    for (batch, Held { order, lengths, .. }) in (0..).zip(held) {
        let mut rest = &order[..];
        for rows in lengths.iter().filter_map(|&len| rest.split_off(..len as usize)) {
            stretches.push(Stretch { first: key(batch, rows[0]), batch, rows });
        }
    }
    stretches.sort_unstable_by_key(|it| it.first);
    // Few of them overlap, and only those are merged.
    let mut order = Vec::with_capacity(held.iter().map(|it| it.order.len()).sum());
    let mut begun = BinaryHeap::<Reverse<Stretch>>::new();
    for next in stretches.into_iter().map(Some).chain([None]) {
        let limit = next.as_ref().map(|it| it.first);
        while begun.peek().is_some_and(|least| limit.is_none_or(|it| least.0.first < it))
            && let Some(Reverse(Stretch { batch, rows, .. })) = begun.pop()
        {
            let bound = begun.peek().map(|it| it.0.first).into_iter().chain(limit).min();
            let is_before = |at: usize| bound.is_none_or(|it| key(batch, rows[at]) < it);
            let count =
                if is_before(rows.len() - 1) { rows.len() } else { leading(rows.len(), is_before) };
            let (taken, rows) = rows.split_at(count);
            order.extend(taken.iter().map(|&row| (batch, row)));
            begun.extend(
                rows.first().map(|&it| Reverse(Stretch { first: key(batch, it), batch, rows })),
            );
        }
        begun.extend(next.map(Reverse));
    }
    order
}

//! Runs of rows that are sorted by their first column, in memory or on disk, and their merge.

mod merge;
mod order;
mod packed;
mod sort;

use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::ipc::reader::StreamReader;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryLimit, MemoryReservation};
use datafusion::execution::{SendableRecordBatchStream, SpillFile, TaskContext};
use datafusion::physical_plan::spill::get_record_batch_memory_size;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;

use self::merge::{Merge, Run};
use self::packed::{Blank, Packed};
pub use self::sort::{sort_by_first_column, sorted};

const MAX_KEPT_BYTES: usize = 64 << 20;
/// A merge holds a batch of each run, of about a megabyte, and leaves most of a limit to others.
const MAX_OPEN_RUNS: usize = 128;
const BYTES_PER_OPEN_RUN: usize = 8 << 20;
/// Whoever takes the merged rows may wait long for a turn, and should then find plenty.
const BATCHES_AHEAD: usize = 24;

#[derive(Default)]
pub struct Runs {
    kept: Vec<(Vec<Packed>, MemoryReservation)>,
    spilled: Vec<Arc<dyn SpillFile>>,
}

/// The batches of one run.
pub trait Batches: Iterator<Item = Result<Packed>> {}

impl<T: Iterator<Item = Result<Packed>>> Batches for T {}

/// Makes a run of batches that are in order.
pub fn packed(batches: impl Iterator<Item = Result<RecordBatch>>) -> impl Batches {
    batches.map(|rows| Packed::of(&rows?))
}

impl Runs {
    pub fn extend(&mut self, other: Self) {
        self.kept.extend(other.kept);
        self.spilled.extend(other.spilled);
    }

    /// Adds the last run of a partition, which holds about `bytes`. A small one stays in memory.
    pub fn add_last(
        &mut self,
        run: impl Batches,
        bytes: usize,
        context: &TaskContext,
    ) -> Result<()> {
        let memory = MemoryConsumer::new("SortedRun").register(context.memory_pool());
        // Under a tight limit, the merge needs the room.
        if bytes > MAX_KEPT_BYTES || !self.spilled.is_empty() || memory.try_grow(4 * bytes).is_err()
        {
            return self.spill(run, context);
        }
        let batches = run.collect::<Result<Vec<_>>>()?;
        // Slices of one batch would each count all of it.
        let counted: usize = batches.iter().map(|it| get_record_batch_memory_size(&it.0)).sum();
        memory.resize(counted.min(2 * bytes));
        self.kept.push((batches, memory));
        Ok(())
    }

    pub fn spill(&mut self, run: impl Batches, context: &TaskContext) -> Result<()> {
        self.spilled.extend(write(run, context)?);
        Ok(())
    }

    /// All the rows, in order, in batches of any size.
    pub fn merge(
        &self,
        schema: &SchemaRef,
        context: &Arc<TaskContext>,
    ) -> SendableRecordBatchStream {
        let kept: Vec<_> = self.kept.iter().map(|(batches, _)| batches.clone()).collect();
        let (mut spilled, context) = (VecDeque::from(self.spilled.clone()), Arc::clone(context));
        let width = match context.memory_pool().memory_limit() {
            MemoryLimit::Finite(limit) => (limit / BYTES_PER_OPEN_RUN).clamp(4, MAX_OPEN_RUNS),
            _ => MAX_OPEN_RUNS,
        };
        let mut rows =
            RecordBatchReceiverStreamBuilder::new(Arc::clone(schema), BATCHES_AHEAD.min(width));
        let (outlet, blank) = (rows.tx(), Arc::new(Blank::new(schema)));
        // As a task, it would wait behind those that it feeds at each read, and they would run dry.
        rows.spawn_blocking(move || {
            let open = |file| Ok(unpacked(read(file)?, &blank));
            while spilled.len() > width && !outlet.is_closed() {
                let some = spilled.drain(..width.min(spilled.len() - width + 1)).map(open);
                let merge = Merge::start(some.collect::<Result<_>>()?)?;
                spilled.extend(write(packed(merge.take_while(|_| !outlet.is_closed())), &context)?);
            }
            if outlet.is_closed() {
                return Ok(());
            }
            let kept = kept.into_iter().map(|it| Ok(unpacked(it.into_iter().map(Ok), &blank)));
            let runs = spilled.into_iter().map(open).chain(kept).collect::<Result<_>>()?;
            for batch in Merge::start(runs)? {
                if outlet.blocking_send(Ok(batch?)).is_err() {
                    break;
                }
            }
            Ok(())
        });
        rows.build()
    }
}

fn unpacked(run: impl Batches + 'static, blank: &Arc<Blank>) -> Run {
    let blank = Arc::clone(blank);
    Box::new(run.map(move |batch| batch?.unpack(&blank)))
}

fn write(mut run: impl Batches, context: &TaskContext) -> Result<Option<Arc<dyn SpillFile>>> {
    let Some(first) = run.next().transpose()? else { return Ok(None) };
    let file = context.runtime_env().disk_manager.create_tmp_file("sorting")?;
    let mut writer = StreamWriter::try_new(file.open_writer()?, first.0.schema_ref())?;
    for batch in [Ok(first)].into_iter().chain(run) {
        writer.write(&batch?.0)?;
    }
    writer.into_inner()?.finish()?;
    Ok(Some(file))
}

fn read(file: Arc<dyn SpillFile>) -> Result<impl Batches> {
    let path = file.path().ok_or_else(|| exec_datafusion_err!("a sort needs local spill files"))?;
    let batches = StreamReader::try_new(File::open(path)?, None)?;
    // The file is deleted once it is dropped.
    Ok(batches.inspect(move |_| _ = &file).map(|batch| Ok(Packed(batch?))))
}

/// How many positions from 0 on pass `is_within`, which holds for 0 and then for some more. It
/// is quick where they are few.
#[inline]
fn leading(len: usize, is_within: impl Fn(usize) -> bool) -> usize {
    let (is_within, mut last, mut step) = (|at| at < len && is_within(at), 0, 1);
    while is_within(last + step) {
        (last, step) = (last + step, 2 * step);
    }
    while step > 1 {
        step /= 2;
        last += if is_within(last + step) { step } else { 0 };
    }
    last + 1
}

//! Merges runs by stretches of rows, where DataFusion's merge goes row by row. Runs of paths overlap
//! little, so most batches pass through without a copy.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use datafusion::arrow::array::{Array, BinaryArray, RecordBatch};
use datafusion::arrow::compute::interleave_record_batch;
use datafusion::error::Result;

use super::leading;
use super::packed::keys_of;

/// A batch ends at either. A merge holds one or two of each run.
pub const BATCH_ROWS: usize = 2048;
const MAX_BATCHES_USED_UP: usize = 8;
/// A stretch of this many rows is a batch of its own.
const LONG_STRETCH: usize = 512;

pub type Run = Box<dyn Iterator<Item = Result<RecordBatch>>>;

/// The next row of a run.
struct Cursor {
    keys: BinaryArray,
    row: usize,
    /// Its positions among the runs, and among the batches in use.
    run: usize,
    batch: usize,
}

impl Cursor {
    fn key(&self) -> &[u8] {
        self.keys.value(self.row)
    }

    /// Where its rows that are no greater than `bound` end. The next one is not greater.
    fn end_before(&self, bound: &[u8]) -> usize {
        let is_within = |ahead| self.keys.value(self.row + ahead) <= bound;
        self.row + leading(self.keys.len() - self.row, is_within)
    }
}

impl Ord for Cursor {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(other.key())
    }
}

impl PartialOrd for Cursor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Cursor {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Cursor {}

pub struct Merge {
    runs: Vec<Run>,
    cursors: BinaryHeap<Reverse<Box<Cursor>>>,
    batches: Vec<RecordBatch>,
}

impl Merge {
    /// The first column of each run is text or binary.
    pub fn start(runs: Vec<Run>) -> Result<Self> {
        let mut merge = Self { runs, cursors: BinaryHeap::new(), batches: Vec::new() };
        for run in 0..merge.runs.len() {
            merge.read_more(run)?;
        }
        Ok(merge)
    }

    fn read_more(&mut self, run: usize) -> Result<()> {
        while let Some(batch) = self.runs[run].next().transpose()? {
            if batch.num_rows() > 0 {
                self.cursors.push(Reverse(Box::new(Cursor {
                    keys: keys_of(&batch),
                    row: 0,
                    run,
                    batch: self.batches.len(),
                })));
                self.batches.push(batch);
                break;
            }
        }
        Ok(())
    }

    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let (mut rows, mut whole) = (Vec::new(), None);
        while rows.len() < BATCH_ROWS
            && whole.is_none()
            && self.batches.len() <= self.cursors.len() + MAX_BATCHES_USED_UP
            && let Some(Reverse(mut cursor)) = self.cursors.pop()
        {
            let end = self
                .cursors
                .peek()
                .map_or(cursor.keys.len(), |next| cursor.end_before(next.0.key()));
            let end = end.min(cursor.row + BATCH_ROWS);
            if end - cursor.row < LONG_STRETCH {
                rows.extend((cursor.row..end).map(|row| (cursor.batch, row)));
            } else if rows.is_empty() {
                whole = Some(self.batches[cursor.batch].slice(cursor.row, end - cursor.row));
            } else {
                self.cursors.push(Reverse(cursor));
                break;
            }
            cursor.row = end;
            if end < cursor.keys.len() {
                self.cursors.push(Reverse(cursor))
            } else {
                self.read_more(cursor.run)?
            }
        }
        if !rows.is_empty() {
            whole = Some(interleave_record_batch(&self.batches.iter().collect::<Vec<_>>(), &rows)?);
        }
        self.drop_used_batches();
        Ok(whole)
    }

    fn drop_used_batches(&mut self) {
        if self.batches.len() == self.cursors.len() {
            return;
        }
        let (mut cursors, batches) =
            (std::mem::take(&mut self.cursors).into_vec(), std::mem::take(&mut self.batches));
        for Reverse(cursor) in &mut cursors {
            self.batches.push(batches[cursor.batch].clone());
            cursor.batch = self.batches.len() - 1;
        }
        self.cursors = cursors.into();
    }
}

impl Iterator for Merge {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.next_batch().transpose()
    }
}

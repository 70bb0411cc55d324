//! Cuts sorted rows into leaves. Rows with the same path are never parted.

use datafusion::arrow::array::RecordBatch;

use crate::compare::{group_end, keys, rows_before, take_first};

/// How many rows a leaf should have: with batches of the default size, four times the square root
/// of the store's. A refresh rewrites whole leaves, and other engines list them all.
pub fn leaf_rows(store_rows: u64, batch_rows: usize) -> usize {
    (store_rows.isqrt().clamp(1 << 9, 1 << 16) as usize * batch_rows / 2048).max(4)
}

/// Pieces of one to two times `target` rows, or one smaller piece.
pub fn split_evenly(rows: &RecordBatch, target: usize) -> Vec<RecordBatch> {
    let (total, mut start) = (rows.num_rows(), 0);
    let count = (total / target).max(1);
    let pieces = (1..=count).filter_map(|piece| {
        let end = group_end(rows, total * piece / count);
        (end > start).then(|| rows.slice(start, end - std::mem::replace(&mut start, end)))
    });
    pieces.collect()
}

/// Cuts a whole scan, where it can at the same paths as the version before. A leaf in which nothing
/// has changed is then the same file again.
#[derive(Default)]
pub struct Cutter {
    /// The first path of each old leaf, ascending.
    old_starts: Vec<String>,
    held: Vec<RecordBatch>,
    target: usize,
}

impl Cutter {
    pub fn new(old_starts: Vec<String>, target: usize) -> Self {
        Self { old_starts, target, ..Self::default() }
    }

    /// Takes rows that end with the last of a path, and gives the pieces of each finished leaf.
    pub fn push(&mut self, mut rows: RecordBatch) -> Vec<Vec<RecordBatch>> {
        let mut leaves = Vec::new();
        while let Some(end) = self.next_cut(&rows) {
            self.held.push(take_first(&mut rows, end));
            leaves.extend(self.finish());
        }
        self.held.push(rows);
        leaves
    }

    fn held_rows(&self) -> usize {
        self.held.iter().map(RecordBatch::num_rows).sum()
    }

    fn next_cut(&self, rows: &RecordBatch) -> Option<usize> {
        let (target, held) = (self.target, self.held_rows());
        let earliest =
            Some((target / 4).saturating_sub(held + 1)).filter(|&at| at < rows.num_rows())?;
        // An old start that lies between the rows held and these ones counts too.
        let after =
            match self.held.iter().rfind(|it| it.num_rows() > 0).filter(|_| held >= target / 4) {
                Some(last) => keys(last).value(last.num_rows() - 1),
                None => keys(rows).value(earliest),
            };
        let old_start =
            self.old_starts.get(self.old_starts.partition_point(|it| it.as_str() <= after));
        let at_size = |size: usize| group_end(rows, size.saturating_sub(held).min(rows.num_rows()));
        let end = match old_start {
            Some(start) => rows_before(rows, start).min(at_size(2 * target)),
            None if self.old_starts.is_empty() => at_size(target),
            None => at_size(2 * target),
        };
        (end < rows.num_rows()).then_some(end)
    }

    /// The pieces of the last leaf.
    pub fn finish(&mut self) -> Option<Vec<RecordBatch>> {
        let rows = self.held_rows();
        Some(std::mem::take(&mut self.held)).filter(|_| rows > 0)
    }
}

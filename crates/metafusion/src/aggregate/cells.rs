//! A table of cells, and its contents as sorted batches.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BinaryArray, Int64Array, RecordBatch, UInt32Array,
};
use datafusion::arrow::compute::{concat, take};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::error::Result;
use metafusion_sketch::{Groups, Spec};

use super::interner::Interner;
use super::totals::Totals;
use crate::quantile::accumulator::{binary_column, select, wanted};
use crate::to_datafusion;

/// The columns that get quantiles.
pub const MEASURES: [&str; 4] = ["size", "atime", "ctime", "mtime"];
/// A batch of cells ends at either. A merge holds one of each run.
pub const BATCH_ROWS: usize = 2048;
const BATCH_BYTES: usize = 1 << 20;
/// Files that come in no order wait until there are this many, and are then added by cell. One by
/// one, each value would miss the cache.
const MAX_WAITING: usize = 1 << 18;

/// The [`MEASURES`] of some files, and then their blocks.
pub type Numbers = [Int64Array; 5];

/// The columns of a batch of cells: the key, the totals, and an encoded summary for each measure.
pub fn schema(measures: usize) -> SchemaRef {
    let summaries =
        MEASURES[..measures].iter().map(|&it| Field::new(it, DataType::LargeBinary, false));
    let fields = [Field::new("key", DataType::Binary, false)].into_iter().chain(Totals::fields());
    Schema::new(fields.chain(summaries).collect::<Vec<_>>()).into()
}

pub struct Cells {
    keys: Interner,
    totals: Vec<Totals>,
    measures: Vec<Groups>,
    waiting_cells: Vec<usize>,
    waiting: Vec<Numbers>,
}

impl Cells {
    /// Cells with a summary of each of the first [`MEASURES`].
    pub fn new(specs: &[Spec]) -> Self {
        Self {
            keys: Interner::default(),
            totals: Vec::new(),
            measures: specs.iter().copied().map(Groups::new).collect(),
            waiting_cells: Vec::new(),
            waiting: Vec::new(),
        }
    }

    /// Takes the cells, and leaves none.
    pub fn take(&mut self) -> Result<Self> {
        self.add_waiting()?;
        let specs: Vec<_> = self.measures.iter().map(|it| *it.spec()).collect();
        Ok(std::mem::replace(self, Self::new(&specs)))
    }

    #[inline]
    pub fn key(&self, cell: usize) -> &[u8] {
        self.keys.keys.get(cell)
    }

    /// The cells with these keys, which are made if need be.
    pub fn find(&mut self, keys: &[&[u8]]) -> Vec<usize> {
        let cells = self.keys.numbers(keys);
        self.totals.resize(self.keys.keys.len(), Totals::default());
        self.measures.iter_mut().for_each(|groups| groups.grow_to(self.totals.len()));
        cells
    }

    #[inline]
    pub fn totals(&mut self, cell: usize) -> &mut Totals {
        &mut self.totals[cell]
    }

    /// Adds files to `cells`, one to each.
    pub fn add(&mut self, cells: &[usize], files: &Numbers) -> Result<()> {
        let changes = cells.windows(2).filter(|pair| pair[0] != pair[1]).count();
        if changes <= cells.len() / 4 || self.measures.is_empty() {
            self.add_now(cells, files);
            return Ok(());
        }
        self.waiting_cells.extend(cells);
        self.waiting.push(files.clone());
        if self.waiting_cells.len() >= MAX_WAITING { self.add_waiting() } else { Ok(()) }
    }

    fn add_waiting(&mut self) -> Result<()> {
        let (cells, files) =
            (std::mem::take(&mut self.waiting_cells), std::mem::take(&mut self.waiting));
        if cells.is_empty() {
            return Ok(());
        }
        // A counting sort.
        let mut places = vec![0_u32; self.totals.len() + 1];
        cells.iter().for_each(|&cell| places[cell + 1] += 1);
        (1..places.len()).for_each(|at| places[at] += places[at - 1]);
        let mut order = vec![0; cells.len()];
        for (row, &cell) in (0..).zip(&cells) {
            order[places[cell] as usize] = row;
            places[cell] += 1;
        }
        let cells: Vec<_> = order.iter().map(|&row| cells[row as usize]).collect();
        let (order, mut sorted) = (UInt32Array::from(order), files[0].clone());
        for (at, column) in sorted.iter_mut().enumerate() {
            let parts: Vec<_> = files.iter().map(|it| &it[at] as &dyn Array).collect();
            column.clone_from(take(&concat(&parts)?, &order, None)?.as_primitive());
        }
        self.add_now(&cells, &sorted);
        Ok(())
    }

    fn add_now(&mut self, cells: &[usize], files: &Numbers) {
        let [sizes, .., blocks] = files;
        for ((&cell, size), blocks) in cells.iter().zip(sizes).zip(blocks) {
            self.totals[cell].add_file(size, blocks);
        }
        for (groups, values) in self.measures.iter_mut().zip(files) {
            let known = wanted(values, None);
            groups.add(&select(cells, known.as_ref()), &select(values.values(), known.as_ref()));
        }
    }

    /// Moves each of the `old` cells into those of ours that `keys_of` names for it.
    pub fn absorb(&mut self, old: Self, keys_of: impl Fn(&[u8]) -> Vec<Vec<u8>>) -> Result<()> {
        let mut targets =
            |cell| self.find(&keys_of(old.key(cell)).iter().map(Vec::as_slice).collect::<Vec<_>>());
        let targets: Vec<_> = (0..old.totals.len()).map(&mut targets).collect();
        for (targets, &totals) in targets.iter().zip(&old.totals) {
            targets.iter().for_each(|&target| self.totals[target] += totals);
        }
        for (new, mut old) in self.measures.iter_mut().zip(old.measures) {
            for (targets, mut summary) in targets.iter().zip(old.take_first(usize::MAX)) {
                summary.settle(new.spec());
                let Some((&first, others)) = targets.split_first() else { continue };
                for &target in others {
                    new.change(target, |it, spec| it.merge(spec, &summary))
                        .map_err(to_datafusion)?;
                }
                new.change(first, |it, spec| it.absorb(spec, summary)).map_err(to_datafusion)?;
            }
        }
        Ok(())
    }

    /// The memory that the cells hold.
    pub fn bytes(&self) -> usize {
        self.keys.bytes()
            + self.totals.capacity() * size_of::<Totals>()
            + self.waiting_cells.len() * size_of::<[i64; 6]>()
            + self.measures.iter().map(Groups::bytes).sum::<usize>()
    }

    /// Takes the cells in the order of their keys, in batches of [`schema`].
    pub fn drain(&mut self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send + use<>> {
        let Self { keys, totals, mut measures, .. } = self.take()?;
        let keys = keys.keys;
        let mut order: Vec<_> = (0..totals.len()).collect();
        order.sort_by_cached_key(|&cell| keys.get(cell));
        let (schema, mut order) = (schema(measures.len()), order.into_iter());
        Ok(std::iter::from_fn(move || {
            let (mut cells, mut bytes) = (Vec::new(), 0);
            while cells.len() < BATCH_ROWS
                && bytes < BATCH_BYTES
                && let Some(cell) = order.next()
            {
                bytes += keys.get(cell).len();
                bytes += measures.iter().map(|groups| groups.get(cell).bytes()).sum::<usize>();
                cells.push(cell);
            }
            cells.first()?;
            let mut columns: Vec<ArrayRef> =
                vec![Arc::new(BinaryArray::from_iter_values(cells.iter().map(|&it| keys.get(it))))];
            columns
                .extend(Totals::columns(&cells.iter().map(|&it| totals[it]).collect::<Vec<_>>()));
            columns.extend(measures.iter_mut().map(|groups| {
                binary_column(&cells, None, |&cell, out| {
                    groups.change(cell, |it, spec| std::mem::take(it).encode(spec, out));
                })
            }));
            Some(RecordBatch::try_new(Arc::clone(&schema), columns).map_err(Into::into))
        }))
    }
}

/// The keys, the totals and the summaries in a batch of [`schema`].
pub fn columns(cells: &RecordBatch) -> (&BinaryArray, &[ArrayRef], &[ArrayRef]) {
    let (totals, summaries) = cells.columns()[1..].split_at(Totals::COLUMNS);
    (cells.column(0).as_binary(), totals, summaries)
}

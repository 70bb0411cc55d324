//! Evaluates a [`Relation`] over one batch of records. Rows are only positions in the records
//! until a filter or the output needs a column of them.

use std::ops::Range;

use arrow_array::{ArrayRef, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_select::take::take;

use super::relation::{Slot, Source};
use crate::records::{Needs, Place, Records};
use crate::tables::Cells;
use crate::{Error, Join, JoinKind, Mdts, Predicate, Relation, Result, Table};

/// In place of a record, for a table that has no part in a row of an outer join.
const ABSENT: u32 = u32::MAX;

#[derive(Default)]
pub struct Rows {
    /// The inode of each row, ascending.
    inodes: Vec<u32>,
    /// For each table, its record in each row.
    tables: Vec<Vec<u32>>,
    may_be_absent: bool,
}

impl Rows {
    /// Every inode as a row of each of `tables` tables, for columns of the inode's own.
    pub fn of_inodes(count: usize, tables: usize) -> Self {
        let inodes: Vec<u32> = (0..count as u32).collect();
        Self { tables: vec![inodes.clone(); tables], inodes, may_be_absent: false }
    }

    pub fn len(&self) -> usize {
        self.inodes.len()
    }

    /// One column, for the rows at `range`.
    pub fn column(
        &self,
        slot: Slot,
        range: Range<usize>,
        mdts: &Mdts,
        records: &Records,
    ) -> Result<ArrayRef> {
        let (inodes, rows) = (&self.inodes[range.clone()], &self.tables[slot.table][range]);
        if !self.may_be_absent || !rows.contains(&ABSENT) {
            return (slot.column.build)(&Cells { mdts, records, inodes, rows });
        }
        let present = || inodes.iter().zip(rows).filter(|&(_, &row)| row != ABSENT);
        let (inodes, present): (Vec<u32>, Vec<u32>) = present().unzip();
        let values =
            (slot.column.build)(&Cells { mdts, records, inodes: &inodes, rows: &present })?;
        let mut next = 0..;
        let picks: UInt32Array =
            rows.iter().map(|&row| (row != ABSENT).then(|| next.next())?).collect();
        Ok(take(&values, &picks, None)?)
    }

    /// Which rows pass a filter whose columns are among `slots`.
    pub fn test(
        &self,
        filter: &impl Predicate,
        slots: &[Slot],
        mdts: &Mdts,
        records: &Records,
    ) -> Result<BooleanBuffer> {
        let columns = (filter.columns().iter())
            .map(|&at| self.column(slots[at], 0..self.len(), mdts, records))
            .collect::<Result<_>>()?;
        let (values, nulls) =
            filter.evaluate(columns, self.len()).map_err(Error::Caller)?.into_parts();
        Ok(nulls.map_or_else(|| values.clone(), |known| &values & known.inner()))
    }

    fn retain(&mut self, passes: &BooleanBuffer) {
        if passes.count_set_bits() < self.len() {
            for positions in self.tables.iter_mut().chain([&mut self.inodes]) {
                let mut len = 0;
                for row in passes.set_indices() {
                    positions[len] = positions[row];
                    len += 1;
                }
                positions.truncate(len);
            }
        }
    }
}

/// One batch of records, and what is needed to finish decoding them.
pub struct Evaluation<'a> {
    pub mdts: &'a Mdts,
    pub records: &'a mut Records,
    pub needs: Needs,
}

impl Evaluation<'_> {
    pub fn rows<P: Predicate>(&mut self, relation: &Relation<P>) -> Result<Rows> {
        let slots = relation.slots();
        let cost = |filter: &&P| filter.columns().iter().map(|&at| slots[at].column.cost()).max();
        let mut filters: Vec<&P> = relation.filters.iter().collect();
        filters.sort_by_key(cost);
        let mut rows = match &relation.source {
            Source::Join(join) => self.join(join, &slots)?,
            &Source::Table(table, skip) => {
                let (inodes, records) = table.rows(skip, self.records);
                let mut rows = Rows { inodes, tables: vec![records], may_be_absent: false };
                if table == Table::Files {
                    let osts = self.mdts.osts.as_ref().filter(|_| self.needs.any(Needs::GLIMPSE));
                    let glimpse = osts.map_or(Needs::NOTHING, |_| Needs::GLIMPSE);
                    let mut without = |needs: Needs| {
                        let needs = |&at: &usize| slots[at].column.needs.any(needs);
                        filters
                            .extract_if(.., |it| !it.columns().iter().any(needs))
                            .collect::<Vec<_>>()
                    };
                    // Only the rows that pass the other filters are looked for in the tree, and
                    // only those that are still left on the OSTs.
                    self.filter(
                        &mut rows,
                        without(Needs::PATHS | Needs::PRIMARY | glimpse),
                        &slots,
                    )?;
                    self.keep_listed(&mut rows)?;
                    self.filter(&mut rows, without(glimpse), &slots)?;
                    osts.map_or(Ok(()), |it| it.merge(self.mdts, self.records, &rows.inodes))?;
                }
                rows
            }
        };
        self.filter(&mut rows, filters, &slots)?;
        if relation.has_paths() && self.needs.any(Needs::PATHS) {
            self.mdts.place(self.records, &rows.inodes, Needs::PATHS)?;
        }
        Ok(rows)
    }

    fn filter<'p, P: Predicate>(
        &self,
        rows: &mut Rows,
        filters: impl IntoIterator<Item = &'p P>,
        slots: &[Slot],
    ) -> Result<()> {
        for filter in filters {
            if rows.len() > 0 {
                rows.retain(&rows.test(filter, slots, self.mdts, self.records)?);
            }
        }
        Ok(())
    }

    fn keep_listed(&mut self, rows: &mut Rows) -> Result<()> {
        self.mdts.place(self.records, &rows.inodes, self.needs)?;
        let (names, positions) = (&self.records.names, &rows.tables[0]);
        let is_listed =
            |row: usize| matches!(names[positions[row] as usize].place, Place::Listed(_));
        rows.retain(&BooleanBuffer::collect_bool(rows.len(), is_listed));
        Ok(())
    }

    fn join<P: Predicate>(&mut self, join: &Join<P>, slots: &[Slot]) -> Result<Rows> {
        let (left, right) = (self.rows(&join.left)?, self.rows(&join.right)?);
        let mut pairs = same_inode_pairs(&left.inodes, &right.inodes);
        for filter in &join.on {
            if !pairs.is_empty() {
                let passes =
                    combine(&left, &right, &pairs).test(filter, slots, self.mdts, self.records)?;
                pairs = passes.set_indices().map(|at| pairs[at]).collect();
            }
        }
        let rows_that = |side: &Rows, row: fn(&(u32, u32)) -> u32, are_paired: bool| {
            let mut paired = vec![false; side.len()];
            pairs.iter().for_each(|pair| paired[row(pair) as usize] = true);
            (0..side.len() as u32).filter(move |&at| paired[at as usize] == are_paired)
        };
        let left_rows =
            |are_paired| rows_that(&left, |pair| pair.0, are_paired).map(|row| (row, ABSENT));
        let chosen: Vec<_> = match join.kind {
            JoinKind::Inner => return Ok(combine(&left, &right, &pairs)),
            JoinKind::Semi => left_rows(true).collect(),
            JoinKind::Anti => left_rows(false).collect(),
            JoinKind::Left | JoinKind::Full => {
                let mut all: Vec<_> = pairs.iter().copied().chain(left_rows(false)).collect();
                if join.kind == JoinKind::Full {
                    all.extend(rows_that(&right, |pair| pair.1, false).map(|row| (ABSENT, row)));
                }
                all.sort_by_key(|&pair| inode_of(&left, &right, pair));
                all
            }
        };
        Ok(Rows { may_be_absent: true, ..combine(&left, &right, &chosen) })
    }
}

/// The positions of every left and right row that have the same inode.
fn same_inode_pairs(left: &[u32], right: &[u32]) -> Vec<(u32, u32)> {
    let (mut pairs, mut first) = (Vec::with_capacity(left.len().max(right.len())), 0);
    for (row, &inode) in (0..).zip(left) {
        while right.get(first).is_some_and(|&other| other < inode) {
            first += 1;
        }
        let partners = (first..right.len()).take_while(|&at| right[at] == inode);
        pairs.extend(partners.map(|partner| (row, partner as u32)));
    }
    pairs
}

#[inline]
fn inode_of(left: &Rows, right: &Rows, (left_row, right_row): (u32, u32)) -> u32 {
    left.inodes.get(left_row as usize).copied().unwrap_or_else(|| right.inodes[right_row as usize])
}

fn combine(left: &Rows, right: &Rows, pairs: &[(u32, u32)]) -> Rows {
    let pick = |records: &[u32], row: u32| records.get(row as usize).copied().unwrap_or(ABSENT);
    let lefts =
        left.tables.iter().map(|table| pairs.iter().map(|pair| pick(table, pair.0)).collect());
    let rights =
        right.tables.iter().map(|table| pairs.iter().map(|pair| pick(table, pair.1)).collect());
    Rows {
        inodes: pairs.iter().map(|&pair| inode_of(left, right, pair)).collect(),
        tables: lefts.chain(rights).collect(),
        may_be_absent: left.may_be_absent || right.may_be_absent,
    }
}

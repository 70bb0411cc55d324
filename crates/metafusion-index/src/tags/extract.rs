//! Copies of the rows that have rare tags.
//!
//! A tag on one row in a thousand may be in every leaf, so skipping leaves gains nothing. Instead,
//! neighbouring leaves share one small file that holds all their rows with such tags.

use std::collections::BTreeMap;
use std::ops::Range;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use serde::{Deserialize, Serialize};

use super::{Tagging, with_tags};
use crate::Result;
use crate::storage::Object;

/// At most one row in this many is copied, which adds about 2% to a store.
const ROWS_PER_COPY: usize = 128;
/// A leaf may always copy this many rows.
const FEW_COPIES: usize = 4;

/// A leaf's part of such a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extract {
    pub file: Object,
    pub file_rows: usize,
    pub rows: Range<usize>,
    /// It holds every row of each tag that the leaf has at most this often.
    pub rarity: u64,
}

/// The rows of a leaf's rarest tags, and how often it has the commonest of those.
pub type RareRows = (RecordBatch, u64);

/// A leaf's rows with their tags, how often it has each tag by id, and its rare rows.
pub fn rare_rows(
    tagging: &Tagging,
    rows: &RecordBatch,
) -> Result<(RecordBatch, BTreeMap<u32, u64>, Option<RareRows>)> {
    let (matches, mut counts) = (tagging.tagger.matches(rows)?, vec![0_u64; tagging.ids.len()]);
    matches.iter().for_each(|&(_, tag)| counts[tag as usize] += 1);
    let tags = tagging.tagger.column(&matches, rows.num_rows());
    let rows =
        RecordBatch::try_new(with_tags(rows.schema_ref()), [rows.columns(), &[tags]].concat())?;

    let mut ascending: Vec<_> = counts.iter().copied().filter(|&count| count > 0).collect();
    ascending.sort_unstable();
    let mut room = FEW_COPIES.max(rows.num_rows() / ROWS_PER_COPY) as u64;
    let fitting = ascending.chunk_by(u64::eq).map_while(|equals| {
        room = room.checked_sub(equals.iter().sum())?;
        Some(equals[0])
    });
    let rare = fitting.last().map(|rarity| {
        let mut chosen: Vec<_> =
            matches.iter().filter(|it| counts[it.1 as usize] <= rarity).map(|it| it.0).collect();
        chosen.dedup();
        take_record_batch(&rows, &UInt32Array::from(chosen)).map(|rows| (rows, rarity))
    });
    let by_id =
        tagging.ids.iter().copied().zip(counts.iter().copied()).filter(|it| it.1 > 0).collect();
    Ok((rows.clone(), by_id, rare.transpose()?))
}

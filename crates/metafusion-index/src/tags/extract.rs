//! Copies of the rows whose tags are spread thinly.
//!
//! A tag on one row in a thousand may be in every leaf, so skipping leaves gains nothing. Instead,
//! neighbouring leaves share one small file that holds all their rows with such tags.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use datafusion::arrow::array::{RecordBatch, UInt32Array};
use datafusion::arrow::compute::take_record_batch;
use serde::{Deserialize, Serialize};

use super::{TagCounts, Tagging, with_tags};
use crate::Result;
use crate::storage::Object;
use crate::tree::Node;

/// One row in this many may be copied, which adds about 1% to a store.
const ROWS_PER_COPY: u64 = 384;
/// Tags that are in most leaves may take this many times as much again, as they gain the most.
const ROOM_FOR_WIDE_TAGS: u64 = 2;
/// A leaf may always copy this many rows.
const FEW_COPIES: u64 = 4;

/// A leaf's part of such a file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Extract {
    pub file: Object,
    pub file_rows: usize,
    pub rows: Range<usize>,
    /// It holds every row of the leaf that has one of these tags.
    pub tags: BTreeSet<u32>,
}

/// The rows of a leaf that have a tag which is rare there.
pub struct RareRows {
    rows: RecordBatch,
    /// The positions in `rows` of each such tag, by its id.
    tags: BTreeMap<u32, Vec<u32>>,
}

fn most_copies(rows: u64) -> u64 {
    FEW_COPIES.max(rows / ROWS_PER_COPY)
}

/// A leaf's rows with their tags, the counts of those, and its rare rows.
pub fn tag_leaf(
    tagging: &Tagging,
    rows: &RecordBatch,
) -> Result<(RecordBatch, TagCounts, RareRows)> {
    let (matches, mut counts) = (tagging.tagger.matches(rows)?, vec![0_u64; tagging.ids.len()]);
    matches.iter().for_each(|&(_, tag)| counts[tag as usize] += 1);
    let tags = tagging.tagger.column(&matches, rows.num_rows());
    let rows =
        RecordBatch::try_new(with_tags(rows.schema_ref()), [rows.columns(), &[tags]].concat())?;

    let (most, mut chosen) = (most_copies(rows.num_rows() as u64), Vec::new());
    let mut tags = BTreeMap::<_, Vec<_>>::new();
    for &(row, tag) in matches.iter().filter(|it| counts[it.1 as usize] <= most) {
        chosen.extend((chosen.last() != Some(&row)).then_some(row));
        tags.entry(tagging.ids[tag as usize]).or_default().push(chosen.len() as u32 - 1);
    }
    let rare = RareRows { rows: take_record_batch(&rows, &UInt32Array::from(chosen))?, tags };
    Ok((rows, tagging.ids.iter().copied().zip(counts).collect(), rare))
}

/// The rows to copy from each new leaf among `leaves`, and the tags that they are all the rows of.
/// The rarest tags get a part of the room. The rest goes to those that are in the most leaves, as a
/// copy spares a query those.
pub fn choose_copies(
    leaves: &[Node],
    new: Vec<(usize, RareRows)>,
) -> Result<Vec<(usize, RecordBatch, BTreeSet<u32>)>> {
    let mut costs = BTreeMap::<u32, u64>::new();
    for (&id, rows) in new.iter().flat_map(|(_, rare)| &rare.tags) {
        *costs.entry(id).or_default() += rows.len() as u64;
    }
    let spread = |id: u32| leaves.iter().filter(|leaf| leaf.tags.of(id) > 0).count();
    let (mut left, mut chosen) = (Vec::from_iter(costs), BTreeSet::new());
    let mut choose = |left: &mut Vec<(u32, u64)>, mut room: u64| {
        let fits = |it: &mut (u32, u64)| room.checked_sub(it.1).map(|rest| room = rest).is_some();
        chosen.extend(left.extract_if(.., fits).map(|it| it.0));
        room
    };
    let room: u64 = new.iter().map(|it| most_copies(leaves[it.0].rows)).sum();
    left.sort_by_key(|&(_, cost)| cost);
    let unused = choose(&mut left, room / 4);
    left.sort_by_cached_key(|&(id, _)| Reverse(spread(id)));
    choose(&mut left, room - room / 4 + unused);
    left.retain(|&(id, _)| 2 * spread(id) > leaves.len());
    choose(&mut left, ROOM_FOR_WIDE_TAGS * room);

    let mut copies = Vec::new();
    for (position, rare) in new {
        let tags: BTreeSet<_> =
            chosen.iter().copied().filter(|id| rare.tags.contains_key(id)).collect();
        let rows: BTreeSet<_> = tags.iter().flat_map(|id| &rare.tags[id]).copied().collect();
        if !rows.is_empty() {
            let rows = take_record_batch(&rare.rows, &UInt32Array::from_iter_values(rows))?;
            copies.push((position, rows, tags));
        }
    }
    Ok(copies)
}

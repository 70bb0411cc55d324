//! Sorts one batch. It makes use of the way that files come: by directory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, BinaryArray, RecordBatch, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::error::Result;

use super::leading;
use super::packed::keys_of;

/// The rows in the byte order of their first column.
pub fn in_order(rows: RecordBatch) -> Result<RecordBatch> {
    let keys = keys_of(&rows);
    let (order, lengths) = by_directory(&keys);
    let order = merged(&keys, &order, &lengths);
    if order.is_sorted() {
        return Ok(rows);
    }
    let order = UInt32Array::from(order);
    let sorted = |column: &ArrayRef| match column.null_count() == column.len() {
        true => Ok(Arc::clone(column)),
        false => take(column, &order, None),
    };
    let columns = rows.columns().iter().map(sorted).collect::<Result<_, _>>()?;
    Ok(RecordBatch::try_new(rows.schema(), columns)?)
}

/// The rows, with neighbours in one directory sorted, and how many each such stretch has.
fn by_directory(keys: &BinaryArray) -> (Vec<u32>, Vec<usize>) {
    let (mut order, mut lengths) = (Vec::with_capacity(keys.len()), Vec::new());
    let mut entries = Vec::new();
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
            alike.sort_unstable_by_key(|&it| &keys.value(it as u32 as usize)[directory.len()..]);
        }
        order.extend(entries.iter().map(|&it| it as u32));
        lengths.push(entries.len());
    }
    (order, lengths)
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

/// Some rows, in order. Its fields make it sort by its first key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stretch<'a> {
    first: &'a [u8],
    rows: &'a [u32],
}

fn merged(keys: &BinaryArray, mut rows: &[u32], lengths: &[usize]) -> Vec<u32> {
    let key = |row: u32| keys.value(row as usize);
    let stretch = |rows| Some(Stretch { first: key(*<[u32]>::first(rows)?), rows });
    let mut order = Vec::with_capacity(rows.len());
    let mut stretches: Vec<_> =
        lengths.iter().filter_map(|&len| stretch(rows.split_off(..len)?)).collect();
    stretches.sort_unstable_by_key(|it| it.first);
    // Few of them overlap, and only those are merged.
    let mut begun = BinaryHeap::<Reverse<Stretch>>::new();
    for next in stretches.into_iter().map(Some).chain([None]) {
        let limit = next.as_ref().map(|it| it.first);
        while begun.peek().is_some_and(|least| limit.is_none_or(|it| least.0.first < it))
            && let Some(Reverse(Stretch { rows, .. })) = begun.pop()
        {
            let bound = begun.peek().map(|it| it.0.first).into_iter().chain(limit).min();
            let is_before = |at: usize| bound.is_none_or(|it| key(rows[at]) < it);
            let count =
                if is_before(rows.len() - 1) { rows.len() } else { leading(rows.len(), is_before) };
            order.extend(&rows[..count]);
            begun.extend(stretch(&rows[count..]).map(Reverse));
        }
        begun.extend(next.map(Reverse));
    }
    order
}

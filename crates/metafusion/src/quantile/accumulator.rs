//! The accumulators of `dd_quantile`, `dd_sketch` and their siblings.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, LargeBinaryArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::{Accumulator, EmitTo, GroupsAccumulator};
use metafusion_sketch::{Groups, Summary};

use super::aggregate::Call;
use super::values::ordinals;
use crate::to_datafusion;

/// The rows that are not NULL and pass the filter, or `None` for all.
pub fn wanted(values: &dyn Array, filter: Option<&BooleanArray>) -> Option<NullBuffer> {
    let passed =
        filter.and_then(|it| NullBuffer::union(Some(&it.values().clone().into()), it.nulls()));
    NullBuffer::union(values.nulls(), passed.as_ref()).filter(|it| it.null_count() > 0)
}

/// The items at the wanted rows.
pub fn select<'a, T: Copy>(items: &'a [T], wanted: Option<&NullBuffer>) -> Cow<'a, [T]> {
    wanted.map_or(items.into(), |wanted| wanted.valid_indices().map(|at| items[at]).collect())
}

/// A column of what `write` appends for each item.
pub fn binary_column<T>(
    items: impl IntoIterator<Item = T>,
    nulls: Option<NullBuffer>,
    mut write: impl FnMut(T, &mut Vec<u8>),
) -> ArrayRef {
    let (mut bytes, mut offsets) = (Vec::new(), vec![0]);
    for item in items {
        write(item, &mut bytes);
        offsets.push(bytes.len() as i64);
    }
    // Spare room would count against the memory limit.
    bytes.shrink_to_fit();
    Arc::new(LargeBinaryArray::new(OffsetBuffer::new(offsets.into()), bytes.into(), nulls))
}

#[derive(Debug)]
pub struct OneGroup {
    pub call: Call,
    pub summary: Summary,
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        let values = ordinals(&arguments[0])?;
        self.summary.add(&self.call.spec, &select(values.values(), wanted(&values, None).as_ref()));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        let mut states = states[0].as_binary::<i64>().iter().flatten();
        states
            .try_for_each(|it| self.summary.merge_encoded(&self.call.spec, it))
            .map_err(to_datafusion)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        let mut bytes = Vec::new();
        self.summary.encode(&self.call.spec, &mut bytes);
        Ok(vec![ScalarValue::LargeBinary(Some(bytes))])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.call.answer(std::slice::from_mut(&mut self.summary))?, 0)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.summary.bytes()
    }
}

pub struct ManyGroups {
    pub call: Call,
    pub groups: Groups,
}

impl ManyGroups {
    fn take(&mut self, emit: EmitTo) -> Vec<Summary> {
        self.groups.take_first(if let EmitTo::First(count) = emit { count } else { usize::MAX })
    }
}

impl GroupsAccumulator for ManyGroups {
    fn update_batch(
        &mut self,
        arguments: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        group_count: usize,
    ) -> Result<()> {
        self.groups.grow_to(group_count);
        let values = ordinals(&arguments[0])?;
        let wanted = wanted(&values, filter);
        self.groups
            .add(&select(groups, wanted.as_ref()), &select(values.values(), wanted.as_ref()));
        Ok(())
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.groups.grow_to(group_count);
        for (state, &group) in states[0].as_binary::<i64>().iter().zip(groups) {
            if let Some(state) = state {
                self.groups.merge_encoded(group, state).map_err(to_datafusion)?;
            }
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let values = ordinals(&arguments[0])?;
        let write = |&value, out: &mut _| Summary::encode_values(&[value], out);
        Ok(vec![binary_column(values.values(), wanted(&values, filter), write)])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let summaries = self.take(emit);
        Ok(vec![binary_column(summaries, None, |mut it, out| it.encode(&self.call.spec, out))])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        let mut summaries = self.take(emit);
        self.call.answer(&mut summaries)
    }

    fn size(&self) -> usize {
        self.groups.bytes()
    }
}

//! `sketch_merge`. Its partial state is a stored sketch, like its input.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, LargeBinaryArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{ScalarValue, internal_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::AggregateOrderSensitivity;
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use metafusion_sketch::{Spec, Summary, load};

use super::accumulator::wanted;
use super::aggregate::state_fields;
use super::stored::{bytes_of, item_type, sketch_type, sketches};
use crate::to_datafusion;

const NAME: &str = "sketch_merge";
const STATE: &DataType = &DataType::LargeBinary;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SketchMerge(Signature);

impl Default for SketchMerge {
    fn default() -> Self {
        Self(Signature::any(1, Volatility::Immutable))
    }
}

fn return_type_of(arguments: &AccumulatorArgs) -> Result<DataType> {
    match arguments.is_distinct {
        true => plan_err!("{NAME} does not take DISTINCT"),
        false => Ok(arguments.return_type().clone()),
    }
}

impl AggregateUDFImpl for SketchMerge {
    fn name(&self) -> &str {
        NAME
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(item_type(NAME, &given[0])?.map_or(DataType::LargeBinary, |item| sketch_type(&item)))
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(state_fields(arguments.name))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup { return_type: return_type_of(&arguments)?, merged: Merged(None) }))
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding { return_type: return_type_of(&arguments)?, frame: VecDeque::new() }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(ManyGroups {
            return_type: return_type_of(&arguments)?,
            groups: Vec::new(),
            held: 0,
        }))
    }
}

/// The sketches of one group so far. Each group may be of its own kind.
#[derive(Debug, Default)]
struct Merged(Option<(Spec, Summary)>);

impl Merged {
    fn add(&mut self, bytes: &[u8]) -> Result<()> {
        let (spec, summary) = load(bytes).map_err(to_datafusion)?;
        let Some((own_spec, own)) = &mut self.0 else {
            self.0 = Some((spec, summary));
            return Ok(());
        };
        own_spec.check_same(&spec).and_then(|()| own.merge(&spec, &summary)).map_err(to_datafusion)
    }

    fn bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |(_, summary)| summary.bytes())
    }

    fn column(groups: &mut [Self], data_type: &DataType) -> Result<ArrayRef> {
        let groups =
            groups.iter_mut().map(|it| it.0.as_mut().map(|(spec, summary)| (*spec, summary)));
        sketches(groups, data_type)
    }

    fn value(&mut self, data_type: &DataType) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&Self::column(std::slice::from_mut(self), data_type)?, 0)
    }
}

#[derive(Debug)]
struct OneGroup {
    return_type: DataType,
    merged: Merged,
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        bytes_of(&arguments[0])?.iter().flatten().try_for_each(|bytes| self.merged.add(bytes))
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.update_batch(states)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        Ok(vec![self.merged.value(STATE)?])
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        self.merged.value(&self.return_type)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.merged.bytes()
    }
}

/// A sketch cannot forget, so the frame is merged afresh for each row.
#[derive(Debug)]
struct Sliding {
    return_type: DataType,
    frame: VecDeque<Vec<u8>>,
}

impl Accumulator for Sliding {
    fn update_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.frame.extend(bytes_of(&arguments[0])?.iter().flatten().map(Vec::from));
        Ok(())
    }

    fn retract_batch(&mut self, arguments: &[ArrayRef]) -> Result<()> {
        self.frame.drain(..bytes_of(&arguments[0])?.iter().flatten().count());
        Ok(())
    }

    fn supports_retract_batch(&self) -> bool {
        true
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        let mut merged = Merged(None);
        self.frame.iter().try_for_each(|bytes| merged.add(bytes))?;
        merged.value(&self.return_type)
    }

    fn size(&self) -> usize {
        size_of::<Self>() + self.frame.iter().map(Vec::len).sum::<usize>()
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        internal_err!("a window has no partial state")
    }

    fn merge_batch(&mut self, _: &[ArrayRef]) -> Result<()> {
        internal_err!("a window has no partial state")
    }
}

struct ManyGroups {
    return_type: DataType,
    groups: Vec<Merged>,
    held: usize,
}

impl ManyGroups {
    fn take(&mut self, emit: EmitTo) -> Vec<Merged> {
        let taken = emit.take_needed(&mut self.groups);
        self.held -= taken.iter().map(Merged::bytes).sum::<usize>();
        taken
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
        self.merge_batch(&self.convert_to_state(arguments, filter)?, groups, group_count)
    }

    fn merge_batch(
        &mut self,
        states: &[ArrayRef],
        groups: &[usize],
        group_count: usize,
    ) -> Result<()> {
        self.groups.resize_with(group_count, Merged::default);
        for (bytes, &group) in bytes_of(&states[0])?.iter().zip(groups) {
            let merged = &mut self.groups[group];
            self.held -= merged.bytes();
            let outcome = bytes.map_or(Ok(()), |bytes| merged.add(bytes));
            self.held += merged.bytes();
            outcome?;
        }
        Ok(())
    }

    fn convert_to_state(
        &self,
        arguments: &[ArrayRef],
        filter: Option<&BooleanArray>,
    ) -> Result<Vec<ArrayRef>> {
        let bytes = bytes_of(&arguments[0])?;
        let nulls = wanted(&bytes, filter);
        let (offsets, data, _) = bytes.into_parts();
        Ok(vec![Arc::new(LargeBinaryArray::try_new(offsets, data, nulls)?)])
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        Ok(vec![Merged::column(&mut self.take(emit), STATE)?])
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Merged::column(&mut self.take(emit), &self.return_type)
    }

    fn size(&self) -> usize {
        self.held + self.groups.capacity() * size_of::<Merged>()
    }
}

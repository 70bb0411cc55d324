//! Between Arrow's values and the ordinals that summaries hold.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int64Array, ListArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{
    self as arrow, DataType, Field, Float64Type, Int64Type, UInt64Type,
};
use datafusion::common::plan_err;
use datafusion::error::Result;
use metafusion_sketch::{Domain, TimeUnit, float_ordinal};

/// The type in which a function takes values of `given`, and gives its answers.
pub fn coerced(function: &str, given: &DataType) -> Result<DataType> {
    Ok(match given {
        DataType::Dictionary(_, values) => coerced(function, values)?,
        DataType::Null => DataType::Int64,
        DataType::Date32 | DataType::Date64 => metafusion_schema::time_type(),
        _ if given.is_decimal() => DataType::Float64,
        DataType::Timestamp(..) | DataType::Duration(_) => given.clone(),
        _ if given.is_numeric() => given.clone(),
        _ => return plan_err!("{function} takes integers, floats or timestamps, not {given}"),
    })
}

const UNITS: [(arrow::TimeUnit, TimeUnit); 4] = [
    (arrow::TimeUnit::Second, TimeUnit::Second),
    (arrow::TimeUnit::Millisecond, TimeUnit::Millisecond),
    (arrow::TimeUnit::Microsecond, TimeUnit::Microsecond),
    (arrow::TimeUnit::Nanosecond, TimeUnit::Nanosecond),
];

/// The domain of a [`coerced`] type.
pub fn domain_of(data_type: &DataType, reference: DateTime<Utc>) -> Domain {
    match data_type {
        DataType::Timestamp(unit, _) => {
            let unit = UNITS[*unit as usize].1;
            let ticks = i128::from(reference.timestamp_micros()) * i128::from(unit.per_second());
            let ticks = ticks.div_euclid(1_000_000).clamp(i64::MIN.into(), i64::MAX.into());
            Domain::Time { unit, reference: ticks as i64 }
        }
        DataType::UInt64 => Domain::Unsigned,
        _ if data_type.is_floating() => Domain::Float,
        _ => Domain::Signed,
    }
}

/// The type that holds every value of a domain.
pub fn type_of(domain: Domain) -> DataType {
    match domain {
        Domain::Signed => DataType::Int64,
        Domain::Unsigned => DataType::UInt64,
        Domain::Float => DataType::Float64,
        Domain::Time { unit, .. } => {
            DataType::Timestamp(UNITS[unit as usize].0, Some(metafusion_schema::UTC.into()))
        }
    }
}

/// The ordinals of values of a [`coerced`] type. NaN becomes NULL.
pub fn ordinals(values: &dyn Array) -> Result<Int64Array> {
    Ok(match values.data_type() {
        DataType::UInt64 => {
            values.as_primitive::<UInt64Type>().unary(|it| it.cast_signed() ^ i64::MIN)
        }
        data_type if data_type.is_floating() => {
            let floats = cast(values, &DataType::Float64)?;
            let floats = floats.as_primitive::<Float64Type>();
            // Adding zero makes the two zeros one.
            match floats.values().iter().fold(false, |any, it| any | it.is_nan()) {
                true => floats.unary_opt(|it| (!it.is_nan()).then(|| float_ordinal(it + 0.0))),
                false => floats.unary(|it| float_ordinal(it + 0.0)),
            }
        }
        _ => cast(values, &DataType::Int64)?.as_primitive::<Int64Type>().clone(),
    })
}

/// The values of `data_type` that have these ordinals.
pub fn from_ordinals(ordinals: &Int64Array, data_type: &DataType) -> Result<ArrayRef> {
    Ok(match data_type {
        DataType::UInt64 => {
            Arc::new(ordinals.unary::<_, UInt64Type>(|it| (it ^ i64::MIN).cast_unsigned()))
        }
        _ if data_type.is_floating() => {
            cast(&ordinals.unary::<_, Float64Type>(|it| Domain::Float.number(it)), data_type)?
        }
        _ => cast(ordinals, data_type)?,
    })
}

/// Whether quantiles are given as a list.
pub fn is_list(data_type: &DataType) -> bool {
    matches!(data_type, DataType::List(_) | DataType::LargeList(_) | DataType::FixedSizeList(..))
}

/// The type of the answer for `quantiles`: one `item`, or a list of them.
pub fn one_or_list(item: DataType, quantiles: &DataType) -> DataType {
    if is_list(quantiles) { DataType::new_list(item, true) } else { item }
}

/// The type in which a function takes a quantile or a list of them.
pub fn coerced_quantiles(function: &str, given: &DataType) -> Result<DataType> {
    match is_list(given) || given.is_numeric() || given.is_null() {
        true => Ok(one_or_list(DataType::Float64, given)),
        false => {
            plan_err!("{function} takes a quantile from 0 to 1 or a list of them, not {given}")
        }
    }
}

/// Collects rows of answers: one value in each, or a list.
#[derive(Default)]
pub struct Answers {
    ordinals: Vec<i64>,
    /// How many belong to each row, or `None` for NULL.
    lengths: Vec<Option<usize>>,
}

impl Answers {
    /// Adds a row of what `append` appends.
    pub fn push_with(&mut self, append: impl FnOnce(&mut Vec<i64>)) {
        let before = self.ordinals.len();
        append(&mut self.ordinals);
        self.lengths.push(Some(self.ordinals.len() - before));
    }

    pub fn push_null(&mut self) {
        self.lengths.push(None);
    }

    pub fn finish(self, data_type: &DataType) -> Result<ArrayRef> {
        let DataType::List(item) = data_type else {
            let mut ordinals = self.ordinals.into_iter();
            let rows = self.lengths.iter().map(|length| length.and_then(|_| ordinals.next()));
            return from_ordinals(&rows.collect(), data_type);
        };
        Ok(Arc::new(ListArray::try_new(
            Arc::new(Field::new_list_field(item.data_type().clone(), true)),
            OffsetBuffer::from_lengths(self.lengths.iter().map(|it| it.unwrap_or(0))),
            from_ordinals(&self.ordinals.into(), item.data_type())?,
            Some(NullBuffer::from_iter(self.lengths.iter().map(Option::is_some))),
        )?))
    }
}

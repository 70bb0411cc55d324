//! A sketch as a SQL value.
//!
//! It is a struct, whose `min` and `max` carry the values' type through plans and Parquet files.
//! Its `bytes` alone will do too, but then the planner cannot know that type.

use std::sync::Arc;

use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, LargeBinaryArray, LargeBinaryBuilder, StructArray,
};
use datafusion::arrow::buffer::NullBuffer;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use metafusion_sketch::{Domain, Spec, Summary};

use super::values::{self, domain_of, from_ordinals};

const BYTES: &str = "bytes";
const MIN: &str = "min";

/// The type of a sketch of values of `item`.
pub fn sketch_type(item: &DataType) -> DataType {
    let fields =
        [(MIN, item), ("max", item), ("count", &DataType::Int64), (BYTES, &DataType::LargeBinary)];
    DataType::Struct(fields.iter().map(|&(name, it)| Field::new(name, it.clone(), true)).collect())
}

/// The type of the values in a sketch of this type, unless it is bare bytes.
pub fn item_type(function: &str, sketch: &DataType) -> Result<Option<DataType>> {
    let is_bytes = |it: &DataType| it.is_binary() || it.is_null();
    if let DataType::Struct(fields) = sketch
        && fields.find(BYTES).is_some_and(|(_, it)| is_bytes(it.data_type()))
        && let Some((_, min)) = fields.find(MIN)
    {
        return values::coerced(function, min.data_type()).map(Some);
    }
    match is_bytes(sketch) {
        true => Ok(None),
        false => plan_err!("{function} takes a sketch, such as dd_sketch(x) gives, not {sketch}"),
    }
}

/// The bytes of each sketch in a column that [`item_type`] accepts.
pub fn bytes_of(sketches: &dyn Array) -> Result<LargeBinaryArray> {
    let bytes = sketches.as_struct_opt().and_then(|it| it.column_by_name(BYTES));
    let bytes = cast(bytes.map_or(sketches, |it| it.as_ref()), &DataType::LargeBinary)?;
    let (offsets, data, nulls) = bytes.as_binary::<i64>().clone().into_parts();
    let nulls = NullBuffer::union(nulls.as_ref(), sketches.logical_nulls().as_ref());
    Ok(LargeBinaryArray::try_new(offsets, data, nulls)?)
}

/// Turns the ordinals of a sketch into those of the type that the planner expects of it. They
/// differ for bare bytes, where a time becomes seconds since 1970, and where another engine has
/// changed the type of `min`.
pub fn convert(ordinals: &mut [i64], from: Domain, to: &DataType) -> Result<()> {
    let wanted = domain_of(to, chrono::DateTime::UNIX_EPOCH);
    for ordinal in ordinals {
        *ordinal = match (from, wanted) {
            (Domain::Time { unit: from, .. }, Domain::Time { unit: to, .. }) => {
                let ticks = i128::from(*ordinal) * i128::from(to.per_second());
                ticks.div_euclid(from.per_second().into()) as i64
            }
            (Domain::Time { unit, .. }, Domain::Float) => {
                wanted.ordinal(*ordinal as f64 / unit.per_second() as f64)
            }
            _ if from == wanted => return Ok(()),
            (_, Domain::Float) => wanted.ordinal(from.number(*ordinal)),
            _ => return exec_err!("a sketch of {from} is in a column for {to}"),
        };
    }
    Ok(())
}

/// A column of `data_type`, which is a [`sketch_type`] or bare bytes. An empty summary is NULL.
pub fn sketches<'a>(
    summaries: impl Iterator<Item = Option<(Spec, &'a mut Summary)>>,
    data_type: &DataType,
) -> Result<ArrayRef> {
    let fields = if let DataType::Struct(fields) = data_type { Some(fields) } else { None };
    let (mut bytes, mut one) = (LargeBinaryBuilder::new(), Vec::new());
    let (mut ends, mut counts) = (Vec::new(), Vec::new());
    for summary in summaries {
        let Some((spec, summary)) = summary.filter(|(_, it)| it.count() > 0) else {
            bytes.append_null();
            ends.extend([0; 2]);
            counts.push(0);
            continue;
        };
        counts.push(summary.count().cast_signed());
        // This sorts raw values, so that their order does not show in the bytes.
        summary.quantiles(&spec, &[0.0, 1.0], &mut ends);
        if let Some(fields) = fields {
            convert(&mut ends[2 * (counts.len() - 1)..], spec.domain(), fields[0].data_type())?;
        }
        one.clear();
        metafusion_sketch::store(&spec, summary, &mut one);
        bytes.append_value(&one);
    }
    let bytes = bytes.finish();
    let Some(fields) = fields else { return Ok(Arc::new(bytes)) };
    let nulls = bytes.nulls().cloned();
    let end = |which: usize| {
        let ordinals = ends.iter().skip(which).step_by(2).copied().collect();
        from_ordinals(&Int64Array::new(ordinals, nulls.clone()), fields[0].data_type())
    };
    let counts = Arc::new(Int64Array::new(counts.into(), nulls.clone()));
    let columns = vec![end(0)?, end(1)?, counts, Arc::new(bytes)];
    Ok(Arc::new(StructArray::try_new(fields.clone(), columns, nulls)?))
}

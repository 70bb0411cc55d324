//! `sketch_quantile` and `sketch_rank`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float64Array, LargeBinaryArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Float64Type};
use datafusion::common::{exec_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility,
};
use metafusion_sketch::{Domain, Spec, Summary, check_quantile, load};

use super::stored::{bytes_of, convert, item_type};
use super::values::{self, Answers, ordinals, type_of};
use crate::to_datafusion;

/// The sketch of each row. One that repeats, as after a join, is read once.
struct Sketches {
    bytes: LargeBinaryArray,
    last: Option<(usize, Spec, Summary)>,
}

impl Sketches {
    fn new(argument: &ColumnarValue) -> Result<Self> {
        let sketches = match argument {
            ColumnarValue::Array(sketches) => Arc::clone(sketches),
            ColumnarValue::Scalar(sketch) => sketch.to_array()?,
        };
        Ok(Self { bytes: bytes_of(&sketches)?, last: None })
    }

    fn at(&mut self, row: usize) -> Result<Option<(Spec, &mut Summary)>> {
        let (bytes, row) = (&self.bytes, row.min(self.bytes.len() - 1));
        if bytes.is_null(row) {
            return Ok(None);
        }
        if self.last.as_ref().is_none_or(|it| it.0 != row && bytes.value(it.0) != bytes.value(row))
        {
            let (spec, summary) = load(bytes.value(row)).map_err(to_datafusion)?;
            self.last = Some((row, spec, summary));
        }
        Ok(self
            .last
            .as_mut()
            .map(|(_, spec, summary)| (*spec, summary))
            .filter(|it| it.1.count() > 0))
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SketchQuantile(Signature);

impl Default for SketchQuantile {
    fn default() -> Self {
        Self(Signature::user_defined(Volatility::Immutable))
    }
}

impl ScalarUDFImpl for SketchQuantile {
    fn name(&self) -> &str {
        "sketch_quantile"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let [sketch, quantiles] = given else {
            return plan_err!("expected sketch_quantile(sketch, quantile or list)");
        };
        Ok(vec![sketch.clone(), values::coerced_quantiles(self.name(), quantiles)?])
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        let item = item_type(self.name(), &given[0])?.unwrap_or(DataType::Float64);
        Ok(values::one_or_list(item, &given[1]))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let item = item_type(self.name(), &call.args[0].data_type())?.unwrap_or(DataType::Float64);
        let (mut sketches, asked) =
            (Sketches::new(&call.args[0])?, call.args[1].to_array(call.number_rows)?);
        let (mut answers, mut found) = (Answers::default(), Vec::new());
        for row in 0..call.number_rows {
            let asked = match asked.as_list_opt::<i32>() {
                Some(lists) if lists.is_valid(row) => lists.value(row),
                _ => asked.slice(row, 1),
            };
            let quantiles =
                asked.as_primitive_opt::<Float64Type>().filter(|it| it.null_count() == 0);
            for &quantile in quantiles.iter().flat_map(|it| it.values()) {
                check_quantile(quantile).map_err(to_datafusion)?;
            }
            let Some((quantiles, (spec, summary))) = quantiles.zip(sketches.at(row)?) else {
                answers.push_null();
                continue;
            };
            summary.quantiles(&spec, quantiles.values(), &mut found);
            convert(&mut found, spec.domain(), &item)?;
            answers.push_with(|out| out.append(&mut found));
        }
        answers.finish(call.return_type()).map(ColumnarValue::Array)
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SketchRank(Signature);

impl Default for SketchRank {
    fn default() -> Self {
        Self(Signature::any(2, Volatility::Immutable))
    }
}

impl ScalarUDFImpl for SketchRank {
    fn name(&self) -> &str {
        "sketch_rank"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        item_type(self.name(), &given[0]).map(|_| DataType::Float64)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let (mut sketches, values) =
            (Sketches::new(&call.args[0])?, call.args[1].to_array(call.number_rows)?);
        let (mut bounds, mut ranks) = (None::<(Domain, Vec<Bound>)>, Vec::new());
        for row in 0..call.number_rows {
            let Some((spec, summary)) = sketches.at(row)? else {
                ranks.push(None);
                continue;
            };
            let known = match bounds.take().filter(|it| type_of(it.0) == type_of(spec.domain())) {
                Some(known) => known,
                None => (spec.domain(), bounds_in(spec.domain(), &values)?),
            };
            ranks.push(match bounds.insert(known).1[row] {
                Bound::Unknown => None,
                Bound::BelowAll => Some(0.0),
                Bound::AtMost(ordinal) => summary.rank(&spec, ordinal),
            });
        }
        Ok(ColumnarValue::Array(Arc::new(Float64Array::from(ranks))))
    }
}

/// A value to compare with those of a sketch, which may be of another type.
#[derive(Clone, Copy)]
enum Bound {
    Unknown,
    BelowAll,
    AtMost(i64),
}

fn bounds_in(domain: Domain, values: &ArrayRef) -> Result<Vec<Bound>> {
    let (given, is_time) = (values.data_type(), matches!(domain, Domain::Time { .. }));
    let fits =
        if is_time { !given.is_numeric() } else { !matches!(given, DataType::Timestamp(..)) };
    if !fits {
        return exec_err!("sketch_rank cannot compare {given} with a sketch of {domain}");
    }
    let strictly = |to: &DataType| {
        cast_with_options(values, to, &CastOptions { safe: false, ..Default::default() })
    };
    let exact = strictly(&type_of(domain));
    let is_whole = matches!(domain, Domain::Signed | Domain::Unsigned);
    if is_whole && given.is_numeric() && (exact.is_err() || !given.is_integer()) {
        let bound = |value: Option<f64>| match value.filter(|it| !it.is_nan()) {
            None => Bound::Unknown,
            Some(value) if value < domain.number(i64::MIN) => Bound::BelowAll,
            Some(value) => Bound::AtMost(domain.ordinal(value.floor())),
        };
        return Ok(strictly(&DataType::Float64)?
            .as_primitive::<Float64Type>()
            .iter()
            .map(bound)
            .collect());
    }
    Ok(ordinals(&exact?)?.iter().map(|it| it.map_or(Bound::Unknown, Bound::AtMost)).collect())
}

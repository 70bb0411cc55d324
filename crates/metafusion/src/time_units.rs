//! Keeps times in microseconds where DataFusion would widen them to nanoseconds.
//!
//! `now()` and timestamp literals are in nanoseconds, which end in 2262. Comparing a column with
//! them casts the column, so one file dated 2400 would fail the query. This casts the other side.

use std::sync::Arc;

use datafusion::arrow::array::AsArray;
use datafusion::arrow::datatypes::{
    DataType, TimeUnit, TimestampMicrosecondType, TimestampNanosecondType,
};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF,
    ScalarUDFImpl, Signature, Volatility, binary_expr, cast, lit, when,
};

#[derive(Debug)]
pub struct KeepColumnUnit;

impl FunctionRewrite for KeepColumnUnit {
    fn name(&self) -> &str {
        "keep_column_time_unit"
    }

    fn rewrite(
        &self,
        expr: Expr,
        schema: &DFSchema,
        _: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let compare = |left: &Expr, op, right: &Expr| narrowed(left, op, right, schema);
        let rewritten = match &expr {
            Expr::BinaryExpr(it) => compare(&it.left, it.op, &it.right)
                .or_else(|| age_as_time(&it.left, it.op, &it.right, schema))
                .or_else(|| age_as_time(&it.right, it.op.swap()?, &it.left, schema)),
            Expr::Between(it) if is_microseconds(&it.expr, schema) => {
                let bound = |op, bound: &Expr| {
                    compare(&it.expr, op, bound)
                        .unwrap_or_else(|| binary_expr(*it.expr.clone(), op, bound.clone()))
                };
                let within = bound(Operator::GtEq, &it.low).and(bound(Operator::LtEq, &it.high));
                Some(if it.negated { !within } else { within })
            }
            Expr::InList(it) if it.list.len() <= 100 => {
                let tests = it.list.iter().map(|item| compare(&it.expr, Operator::Eq, item));
                let any = tests
                    .collect::<Option<Vec<_>>>()
                    .and_then(|tests| tests.into_iter().reduce(Expr::or));
                any.map(|any| if it.negated { !any } else { any })
            }
            Expr::ScalarFunction(call) => calendar_call(call, schema)?,
            _ => None,
        };
        Ok(rewritten.map_or_else(|| Transformed::no(expr), Transformed::yes))
    }
}

fn is_microseconds(expr: &Expr, schema: &DFSchema) -> bool {
    matches!(expr.get_type(schema), Ok(DataType::Timestamp(TimeUnit::Microsecond, _)))
}

/// Recasts the calendar functions that would work in nanoseconds on a time in UTC.
fn calendar_call(call: &ScalarFunction, schema: &DFSchema) -> Result<Option<Expr>> {
    /// The calendar repeats after 400 years, weekdays included.
    const CYCLE: i64 = 146_097 * 86_400 * 1_000_000;
    let is_utc =
        |time: &Expr| time.get_type(schema).is_ok_and(|it| it == metafusion_schema::time_type());
    Ok(match (call.name(), &call.args[..]) {
        ("date_trunc", [unit, time]) if is_utc(time) => {
            let last = ScalarValue::TimestampMicrosecond(Some(i64::MAX / 1000), None)
                .cast_to(&time.get_type(schema)?)?;
            let duration = |length| lit(ScalarValue::DurationMicrosecond(Some(length)));
            let shift = when(time.clone().gt(lit(last)), duration(CYCLE)).otherwise(duration(0))?;
            Some(call.func.call(vec![unit.clone(), time.clone() - shift.clone()]) + shift)
        }
        // Only a time without a zone keeps its unit, and that will do unless the zone is printed.
        ("to_char", [time, format @ Expr::Literal(ScalarValue::Utf8(Some(text)), _)])
            if is_utc(time) && !text.contains(['z', 'Z', '+']) =>
        {
            let time = cast(time.clone(), DataType::Timestamp(TimeUnit::Microsecond, None));
            Some(call.func.call(vec![time, format.clone()]))
        }
        _ => None,
    })
}

/// `left op right` in microseconds, if one side is in those and the other would widen it.
fn narrowed(left: &Expr, op: Operator, right: &Expr, schema: &DFSchema) -> Option<Expr> {
    use Operator::{Eq, Gt, GtEq, Lt, LtEq, Minus, NotEq};
    if !matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | Minus) {
        return None;
    }
    if !is_microseconds(left, schema) {
        let left_in = |rounding| {
            is_microseconds(right, schema)
                .then(|| to_microseconds(left, right, rounding, schema))?
        };
        return match op {
            Minus => Some(left_in(Rounding::Down)? - right.clone()),
            _ => {
                is_microseconds(right, schema).then(|| narrowed(right, op.swap()?, left, schema))?
            }
        };
    }
    // Rounding the right way keeps a comparison exact.
    let against = |op, rounding| {
        Some(binary_expr(left.clone(), op, to_microseconds(right, left, rounding, schema)?))
    };
    match op {
        Lt | GtEq => against(op, Rounding::Up),
        LtEq | Gt | Minus => against(op, Rounding::Down),
        _ => {
            let (up, down) = (against(op, Rounding::Up)?, against(op, Rounding::Down)?);
            Some(if op == Eq { up.and(down) } else { up.or(down) })
        }
    }
}

/// Turns `now() - time > interval` into `now() - interval > time`. DataFusion would compare the
/// interval's days before the difference's nanoseconds, and find every difference the smaller.
fn age_as_time(age: &Expr, op: Operator, interval: &Expr, schema: &DFSchema) -> Option<Expr> {
    let Expr::BinaryExpr(BinaryExpr { left: later, op: Operator::Minus, right: earlier }) = age
    else {
        return None;
    };
    let applies = op.supports_propagation()
        && matches!(interval.get_type(schema), Ok(DataType::Interval(_)))
        && is_microseconds(later, schema)
        && is_microseconds(earlier, schema);
    applies.then(|| match later.any_column_refs() {
        true => binary_expr(*later.clone(), op, *earlier.clone() + interval.clone()),
        false => binary_expr(*later.clone() - interval.clone(), op, *earlier.clone()),
    })
}

/// `expr` in microseconds, if it is a constant that DataFusion would take as nanoseconds.
fn to_microseconds(
    expr: &Expr,
    column: &Expr,
    rounding: Rounding,
    schema: &DFSchema,
) -> Option<Expr> {
    if expr.any_column_refs() || expr.is_volatile() {
        return None;
    }
    let DataType::Timestamp(_, column_zone) = column.get_type(schema).ok()? else { return None };
    let zone = match expr.get_type(schema).ok()? {
        DataType::Timestamp(TimeUnit::Nanosecond, zone) => zone,
        DataType::Utf8 | DataType::Utf8View | DataType::Date32 => column_zone,
        _ => return None,
    };
    let nanoseconds = DataType::Timestamp(TimeUnit::Nanosecond, zone.clone());
    let mut inner = expr;
    while let Expr::Cast(outer) = inner
        && matches!(outer.field.data_type(), DataType::Timestamp(TimeUnit::Nanosecond, _))
    {
        inner = &outer.expr;
    }
    // A literal that nanoseconds cannot hold must never become them.
    let is_beyond = |value: &ScalarValue| value.cast_to(&nanoseconds).is_err();
    Some(match inner {
        _ if inner.get_type(schema).ok()? == DataType::Date32 => {
            cast(inner.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone))
        }
        Expr::Literal(value, _) if is_beyond(value) => {
            cast(inner.clone(), DataType::Timestamp(TimeUnit::Microsecond, zone))
        }
        _ => {
            let signature = Signature::any(1, Volatility::Immutable);
            ScalarUDF::new_from_impl(Round { rounding, signature })
                .call(vec![cast(expr.clone(), nanoseconds)])
        }
    })
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Rounding {
    Down,
    Up,
}

/// From nanoseconds to microseconds. A cast would round towards 1970.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Round {
    rounding: Rounding,
    signature: Signature,
}

impl ScalarUDFImpl for Round {
    fn name(&self) -> &str {
        match self.rounding {
            Rounding::Down => "floor_to_microseconds",
            Rounding::Up => "ceil_to_microseconds",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        let zone = if let [DataType::Timestamp(_, zone)] = types { zone.clone() } else { None };
        Ok(DataType::Timestamp(TimeUnit::Microsecond, zone))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let times = args.args[0].to_array(args.number_rows)?;
        let rounded = times
            .as_primitive::<TimestampNanosecondType>()
            .unary::<_, TimestampMicrosecondType>(|time| {
                time.div_euclid(1000) + i64::from(self.rounding == Rounding::Up && time % 1000 != 0)
            });
        Ok(ColumnarValue::Array(Arc::new(rounded.with_data_type(args.return_type().clone()))))
    }
}

//! What a filter says of one column's values, so that a source can read less.
//!
//! Every answer is a superset: a row that passes the filter is within it. `AND` may ignore a term
//! that it does not understand, `OR` gives up whole, and `NOT` is not understood. No answer
//! includes NULL, as none of the tests understood can pass it.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr as Logical, Operator};
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, CastExpr, Column, DynamicFilterPhysicalExpr, InListExpr, LikeExpr,
    Literal,
};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};

use crate::lustre::fid_list::IsListed;

type Expr = Arc<dyn PhysicalExpr>;

/// Whether a scan can evaluate `expr` by itself.
pub fn stands_alone(expr: &Logical) -> bool {
    let needs_more = |expr: &Logical| {
        Ok(matches!(
            expr,
            Logical::ScalarSubquery(_)
                | Logical::InSubquery(_)
                | Logical::Exists(_)
                | Logical::SetComparison(_)
                | Logical::OuterReferenceColumn(..)
                | Logical::Placeholder(_)
        ) || matches!(expr, Logical::ScalarFunction(call) if call.func.as_async().is_some()))
    };
    !expr.is_volatile() && !expr.exists(needs_more).unwrap_or(true)
}

/// A set of values that a column can have.
pub trait Values: Sized {
    fn none() -> Self;

    /// Whether a cast to this type keeps the values apart and in order.
    fn survives_cast(to: &DataType) -> bool;

    /// The values for which `column op value` holds.
    fn compared(op: Operator, value: &ScalarValue) -> Option<Self>;

    fn starting_with(_prefix: String) -> Option<Self> {
        None
    }

    fn one_of<'a>(_texts: impl Iterator<Item = &'a str>) -> Option<Self> {
        None
    }

    fn union(all: Vec<Self>) -> Self;

    /// At least the values that are in both.
    fn intersection(self, other: Self) -> Self;

    /// What `filter` allows for the columns that `is_wanted` picks, which must all be equal.
    /// `None` means anything.
    fn allowed_by(filter: &Expr, is_wanted: &dyn Fn(&Column) -> bool) -> Option<Self> {
        let of = |filter: &Expr| Self::allowed_by(filter, is_wanted);
        let is_column = |expr: &Expr| {
            let cast = expr
                .downcast_ref::<CastExpr>()
                .filter(|cast| Self::survives_cast(cast.cast_type()));
            cast.map_or(expr, CastExpr::expr).downcast_ref().is_some_and(is_wanted)
        };
        if let Some(binary) = filter.downcast_ref::<BinaryExpr>() {
            let (left, right) = (binary.left(), binary.right());
            match *binary.op() {
                Operator::And => Self::all([of(left), of(right)]),
                Operator::Or => Some(Self::union(vec![of(left)?, of(right)?])),
                op if is_column(left) => Self::compared(op, literal(right)?),
                op if is_column(right) => Self::compared(op.swap()?, literal(left)?),
                _ => None,
            }
        } else if let Some(list) = filter.downcast_ref::<InListExpr>() {
            let items = (!list.negated() && is_column(list.expr())).then(|| list.list().iter())?;
            let values = items.map(|item| Self::compared(Operator::Eq, literal(item)?));
            Some(Self::union(values.collect::<Option<_>>()?))
        } else if let Some(like) = filter.downcast_ref::<LikeExpr>() {
            let is_plain = !like.negated() && !like.case_insensitive() && is_column(like.expr());
            Self::starting_with(like_prefix(
                literal(like.pattern()).filter(|_| is_plain)?.try_as_str()??,
            ))
        } else if let Some(call) = filter.downcast_ref::<ScalarFunctionExpr>() {
            match (call.name(), call.args()) {
                (_, [text]) if is_column(text) => {
                    Self::one_of(call.fun().inner().downcast_ref::<IsListed>()?.texts())
                }
                ("starts_with", [text, prefix]) if is_column(text) => {
                    Self::starting_with(literal(prefix)?.try_as_str()??.into())
                }
                _ => None,
            }
        } else if let Some(case) = filter.downcast_ref::<CaseExpr>() {
            // A partitioned hash join sends one branch for each partition.
            let branches =
                case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
            Some(Self::union(branches.map(of).collect::<Option<_>>()?))
        } else if let Some(dynamic) = filter.downcast_ref::<DynamicFilterPhysicalExpr>() {
            of(&dynamic.current().ok()?)
        } else {
            matches!(literal(filter)?, ScalarValue::Boolean(None | Some(false))).then(Self::none)
        }
    }

    /// What several filters allow together.
    fn all(each: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        each.into_iter().flatten().reduce(Self::intersection)
    }
}

fn literal(expr: &Expr) -> Option<&ScalarValue> {
    expr.downcast_ref().map(Literal::value)
}

/// The text before the first wildcard.
fn like_prefix(pattern: &str) -> String {
    let mut characters = pattern.chars();
    std::iter::from_fn(|| match characters.next()? {
        '%' | '_' => None,
        '\\' => characters.next().filter(|escaped| matches!(escaped, '%' | '_' | '\\')),
        plain => Some(plain),
    })
    .collect()
}

/// Whole texts, and beginnings of texts.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Texts {
    pub exact: BTreeSet<String>,
    pub prefixes: BTreeSet<String>,
}

impl Values for Texts {
    fn none() -> Self {
        Self::default()
    }

    fn survives_cast(to: &DataType) -> bool {
        to.is_string()
    }

    fn compared(op: Operator, value: &ScalarValue) -> Option<Self> {
        let exact = value.try_as_str().filter(|_| op == Operator::Eq)?.map(String::from);
        Some(Self { exact: exact.into_iter().collect(), ..Self::none() })
    }

    fn starting_with(prefix: String) -> Option<Self> {
        (!prefix.is_empty()).then(|| Self { prefixes: [prefix].into(), ..Self::none() })
    }

    fn one_of<'a>(texts: impl Iterator<Item = &'a str>) -> Option<Self> {
        Some(Self { exact: texts.map(String::from).collect(), ..Self::none() })
    }

    fn union(all: Vec<Self>) -> Self {
        let (exact, prefixes): (Vec<_>, Vec<_>) =
            all.into_iter().map(|it| (it.exact, it.prefixes)).unzip();
        Self {
            exact: exact.into_iter().flatten().collect(),
            prefixes: prefixes.into_iter().flatten().collect(),
        }
    }

    fn intersection(self, other: Self) -> Self {
        let within = |these: &Self, those: &Self| {
            let has_prefix =
                |text: &String| those.prefixes.iter().any(|prefix| text.starts_with(prefix));
            Self {
                exact: these
                    .exact
                    .iter()
                    .filter(|it| those.exact.contains(*it) || has_prefix(it))
                    .cloned()
                    .collect(),
                prefixes: these.prefixes.iter().filter(|it| has_prefix(it)).cloned().collect(),
            }
        };
        Self::union(vec![within(&self, &other), within(&other, &self)])
    }
}

/// Ranges of whole numbers, ascending and apart.
#[derive(Debug, PartialEq, Eq)]
pub struct Integers(pub Vec<Range<i128>>);

impl Integers {
    /// The ranges, cut to what an unsigned column can hold.
    pub fn unsigned(self) -> Vec<Range<u64>> {
        let clamp = |bound: i128| bound.clamp(0, u64::MAX.into()) as u64;
        self.0.into_iter().map(|it| clamp(it.start)..clamp(it.end)).collect()
    }
}

impl Values for Integers {
    fn none() -> Self {
        Self(Vec::new())
    }

    fn survives_cast(to: &DataType) -> bool {
        matches!(to, DataType::Int64 | DataType::UInt64 | DataType::Decimal128(_, 0))
    }

    fn compared(op: Operator, value: &ScalarValue) -> Option<Self> {
        let value = match *value {
            ScalarValue::Int64(value) => i128::from(value?),
            ScalarValue::UInt64(value) => value?.into(),
            ScalarValue::Decimal128(value, _, 0) => value?,
            _ => return None,
        };
        let range = match op {
            Operator::Eq => value..value + 1,
            Operator::Lt => i128::MIN..value,
            Operator::LtEq => i128::MIN..value + 1,
            Operator::Gt => value + 1..i128::MAX,
            Operator::GtEq => value..i128::MAX,
            _ => return None,
        };
        Some(Self(Vec::from([range])))
    }

    fn union(all: Vec<Self>) -> Self {
        let mut ranges: Vec<_> = all.into_iter().flat_map(|it| it.0).collect();
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, last| {
            let touches = next.start <= last.end;
            if touches {
                last.end = last.end.max(next.end);
            }
            touches
        });
        Self(ranges)
    }

    fn intersection(self, other: Self) -> Self {
        let overlaps = self.0.iter().flat_map(|a| {
            let later = &other.0[other.0.partition_point(|b| b.end <= a.start)..];
            later
                .iter()
                .take_while(|b| b.start < a.end)
                .map(|b| a.start.max(b.start)..a.end.min(b.end))
        });
        Self(overlaps.collect())
    }
}

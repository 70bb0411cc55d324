//! `dd_quantile`, `dd_sketch` and their siblings, as the planner sees them.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type, Schema};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::utils::{AggregateOrderSensitivity, format_state_name};
use datafusion::logical_expr::{
    Accumulator, AggregateUDFImpl, Expr, GroupsAccumulator, Signature, Volatility,
    WindowFunctionDefinition,
};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::utils::collect_columns;
use metafusion_sketch::{Groups, Kind, Spec, Summary, check_quantile};

use super::accumulator::{ManyGroups, OneGroup};
use super::sliding::Sliding;
use super::stored;
use super::values::{self, Answers};
use crate::settings::Settings;
use crate::to_datafusion;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Gives {
    Quantiles,
    Sketch,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SketchAggregate {
    name: String,
    signature: Signature,
    kind: Kind,
    gives: Gives,
    /// Set by [`FixReferenceTime`].
    reference: Option<DateTime<Utc>>,
}

impl SketchAggregate {
    pub fn new(kind: Kind, gives: Gives) -> Self {
        let suffix = if gives == Gives::Sketch { "sketch" } else { "quantile" };
        Self {
            name: format!("{}_{suffix}", kind.name()),
            signature: Signature::user_defined(Volatility::Immutable),
            kind,
            gives,
            reference: None,
        }
    }

    pub fn with_reference(self, reference: Option<DateTime<Utc>>) -> Self {
        Self { reference, ..self }
    }

    /// How many arguments come before the accuracy.
    fn required(&self) -> usize {
        if self.gives == Gives::Sketch { 1 } else { 2 }
    }

    fn call(&self, arguments: &AccumulatorArgs) -> Result<Call> {
        let name = &self.name;
        if arguments.is_distinct {
            return plan_err!("{name} does not take DISTINCT");
        }
        let constants = |at: usize, what| {
            let numbers = arguments.exprs.get(at).map(constant_numbers).transpose()?;
            let wrong =
                || plan_datafusion_err!("{name}: the {what} must be constant, and not NULL");
            numbers.map(|numbers| numbers.ok_or_else(wrong)).transpose()
        };
        let quantiles = if self.gives == Gives::Sketch { None } else { constants(1, "quantile")? };
        for &quantile in quantiles.iter().flatten() {
            check_quantile(quantile).map_err(to_datafusion)?;
        }
        let accuracy = constants(self.required(), "accuracy")?.map(|numbers| numbers[0]);
        let reference = self.reference.unwrap_or_else(|| Settings::default().reference_time());
        let domain = values::domain_of(arguments.expr_fields[0].data_type(), reference);
        let spec = Spec::new(self.kind, accuracy, domain).map_err(to_datafusion)?;
        Ok(Call { spec, quantiles, return_type: arguments.return_type().clone() })
    }
}

/// The number or numbers that an expression always gives, if it does and none is NULL.
fn constant_numbers(expr: &Arc<dyn PhysicalExpr>) -> Result<Option<Vec<f64>>> {
    if !collect_columns(expr).is_empty() || expr.is_volatile_node() {
        return Ok(None);
    }
    let one_row = RecordBatchOptions::new().with_row_count(Some(1));
    let batch = RecordBatch::try_new_with_options(Schema::empty().into(), vec![], &one_row)?;
    let value = expr.evaluate(&batch)?.into_array(1)?;
    let numbers = match value.as_list_opt::<i32>() {
        Some(list) => list.iter().next().flatten(),
        None => Some(value),
    };
    Ok(numbers.and_then(|it| it.as_primitive_opt::<Float64Type>()?.iter().collect()))
}

impl AggregateUDFImpl for SketchAggregate {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn coerce_types(&self, given: &[DataType]) -> Result<Vec<DataType>> {
        let (name, required) = (&self.name, self.required());
        if !(required..=required + 1).contains(&given.len()) {
            let quantile = if self.gives == Gives::Sketch { "" } else { ", quantile or list" };
            return plan_err!("expected {name}(value{quantile} [, accuracy])");
        }
        let coerce = |(at, given)| match at {
            0 => values::coerced(name, given),
            _ if at < required => values::coerced_quantiles(name, given),
            _ => Ok(DataType::Float64),
        };
        given.iter().enumerate().map(coerce).collect()
    }

    fn return_type(&self, given: &[DataType]) -> Result<DataType> {
        Ok(match self.gives {
            Gives::Quantiles => values::one_or_list(given[0].clone(), &given[1]),
            Gives::Sketch => stored::sketch_type(&given[0]),
        })
    }

    fn state_fields(&self, arguments: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        Ok(state_fields(arguments.name))
    }

    fn order_sensitivity(&self) -> AggregateOrderSensitivity {
        AggregateOrderSensitivity::Insensitive
    }

    fn accumulator(&self, arguments: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(OneGroup { call: self.call(&arguments)?, summary: Summary::default() }))
    }

    fn create_sliding_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn Accumulator>> {
        Ok(Box::new(Sliding::new(self.call(&arguments)?)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(
        &self,
        arguments: AccumulatorArgs,
    ) -> Result<Box<dyn GroupsAccumulator>> {
        let call = self.call(&arguments)?;
        Ok(Box::new(ManyGroups { groups: Groups::new(call.spec), call }))
    }
}

/// The state of every aggregate here is one column of bytes.
pub fn state_fields(name: &str) -> Vec<FieldRef> {
    vec![Field::new(format_state_name(name, "summary"), DataType::LargeBinary, true).into()]
}

/// What one call asks for.
#[derive(Debug)]
pub struct Call {
    pub spec: Spec,
    /// `None` for the sketch itself.
    pub quantiles: Option<Vec<f64>>,
    pub return_type: DataType,
}

impl Call {
    pub fn answer(&self, summaries: &mut [Summary]) -> Result<ArrayRef> {
        let Some(quantiles) = &self.quantiles else {
            let summaries = summaries.iter_mut().map(|summary| Some((self.spec, summary)));
            return stored::sketches(summaries, &self.return_type);
        };
        let mut answers = Answers::default();
        for summary in summaries {
            match summary.count() {
                0 => answers.push_null(),
                _ => answers.push_with(|out| summary.quantiles(&self.spec, quantiles, out)),
            }
        }
        answers.finish(&self.return_type)
    }
}

/// Gives each call its reference time when the query is planned, so that all partitions agree,
/// even across midnight.
#[derive(Debug)]
pub struct FixReferenceTime;

impl FunctionRewrite for FixReferenceTime {
    fn name(&self) -> &str {
        "fix_sketch_reference_time"
    }

    fn rewrite(
        &self,
        mut expr: Expr,
        _: &DFSchema,
        config: &ConfigOptions,
    ) -> Result<Transformed<Expr>> {
        let function = match &mut expr {
            Expr::AggregateFunction(call) => Some(&mut call.func),
            Expr::WindowFunction(call) => match &mut call.fun {
                WindowFunctionDefinition::AggregateUDF(function) => Some(function),
                WindowFunctionDefinition::WindowUDF(_) => None,
            },
            _ => None,
        };
        if let Some(function) = function
            && let Some(ours) = function.inner().downcast_ref::<SketchAggregate>()
            && ours.reference.is_none()
        {
            let reference = Some(Settings::of(config).reference_time());
            *function = Arc::new(SketchAggregate { reference, ..ours.clone() }.into());
            return Ok(Transformed::yes(expr));
        }
        Ok(Transformed::no(expr))
    }
}

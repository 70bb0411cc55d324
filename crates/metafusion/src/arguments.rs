//! The arguments of table functions.
//!
//! DataFusion does not plan named ones. [`NamedArguments`] passes them on as aliased expressions,
//! and [`Arguments`] reads either form.

use datafusion::arrow::array::AsArray;
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, ScalarValue, TableReference, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{Expr, LogicalPlanBuilder};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};

/// Plans calls of metafusion's table functions.
#[derive(Debug)]
pub struct NamedArguments;

impl RelationPlanner for NamedArguments {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let TableFactor::Table { name, alias, args: Some(call), .. } = &relation else {
            return Ok(RelationPlanning::Original(relation.into()));
        };
        let function = name.to_string().to_lowercase();
        if !crate::lustre::is_table_function(&function) {
            return Ok(RelationPlanning::Original(relation.into()));
        }
        let mut arguments = Vec::new();
        for argument in &call.args {
            let (name, value) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(value)) => (None, value),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(value), .. }
                | FunctionArg::ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => (Some(name.value.to_lowercase()), value),
                other => return plan_err!("{function} does not take {other}"),
            };
            let value = context.sql_expr_to_logical_expr(value.clone(), &DFSchema::empty())?;
            arguments.push(match name {
                Some(name) => value.alias(name),
                None => value,
            });
        }
        let source = context.context_provider().get_table_function_source(&function, arguments)?;
        let plan =
            LogicalPlanBuilder::scan(TableReference::bare(function), source, None)?.build()?;
        Ok(RelationPlanning::Planned(PlannedRelation::new(plan, alias.clone()).into()))
    }
}

/// The constant arguments of one call, by name.
pub struct Arguments<'a> {
    function: &'a str,
    given: Vec<(&'a str, &'a ScalarValue)>,
}

impl<'a> Arguments<'a> {
    /// Matches `arguments` with `parameters`, by position or by name.
    pub fn new(function: &'a str, parameters: &[&'a str], arguments: &'a [Expr]) -> Result<Self> {
        let usage = || format!("{function}({})", parameters.join(", "));
        let mut given: Vec<(&str, _)> = Vec::new();
        for (position, argument) in arguments.iter().enumerate() {
            let (name, value) = match (argument, parameters.get(position)) {
                (Expr::Alias(alias), _) if parameters.contains(&&*alias.name) => {
                    (&*alias.name, &*alias.expr)
                }
                (Expr::Alias(alias), _) => {
                    return plan_err!("{} has no option {}", usage(), alias.name);
                }
                (value, Some(&name)) => (name, value),
                (_, None) => return plan_err!("too many arguments for {}", usage()),
            };
            let Expr::Literal(value, _) = value else {
                return plan_err!("{function}: {name} must be a constant, not {value}");
            };
            if given.iter().any(|&(other, _)| other == name) {
                return plan_err!("{function}: {name} is given twice");
            }
            given.push((name, value));
        }
        Ok(Self { function, given })
    }

    fn get(&self, name: &str) -> Option<&'a ScalarValue> {
        self.given.iter().find(|&&(other, _)| other == name).map(|&(_, value)| value)
    }

    pub fn boolean(&self, name: &str) -> Result<Option<bool>> {
        match self.get(name) {
            None => Ok(None),
            Some(&ScalarValue::Boolean(Some(value))) => Ok(Some(value)),
            Some(other) => {
                plan_err!("{}: {name} must be true or false, not {other}", self.function)
            }
        }
    }

    /// A path or a list of paths, which must be given.
    pub fn paths(&self, name: &str) -> Result<Vec<String>> {
        self.get(name).and_then(texts).ok_or_else(|| {
            plan_datafusion_err!(
                "{}: {name} must be a quoted path or a list of them",
                self.function
            )
        })
    }
}

/// A text or a list of texts, none of them NULL.
pub fn texts(value: &ScalarValue) -> Option<Vec<String>> {
    let items = match value {
        ScalarValue::List(list) => list.iter().next()??,
        ScalarValue::LargeList(list) => list.iter().next()??,
        single => return Some(vec![single.try_as_str()??.into()]),
    };
    let is_text = items.data_type().is_string() || items.is_empty();
    let items = cast(&items, &DataType::Utf8).ok().filter(|_| is_text)?;
    items.as_string::<i32>().iter().map(|item| item.map(String::from)).collect()
}

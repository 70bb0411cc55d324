//! Filters that run inside a scan. DataFusion's own expressions decide each row.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::Session;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{Column, DFSchema, exec_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::physical_expr::PhysicalExpr;
use metafusion_lustre::{BoxError, Predicate};

/// A filter, apart from the names that the query gave to its columns.
#[derive(Clone, Debug)]
pub struct Condition {
    expr: Expr,
    /// The columns that it reads, and their positions among the relation's.
    schema: SchemaRef,
    columns: Vec<usize>,
}

impl Condition {
    /// `position_of` finds each of the expression's columns in `relation`.
    pub fn new(
        expr: &Expr,
        relation: &Schema,
        position_of: impl Fn(&Column) -> Result<usize>,
    ) -> Result<Self> {
        let mut columns = Vec::new();
        let expr = expr.clone().unalias_nested().data.transform(|expr| {
            let Expr::Column(column) = &expr else { return Ok(Transformed::no(expr)) };
            let position = position_of(column)?;
            if !columns.contains(&position) {
                columns.push(position);
            }
            Ok(Transformed::yes(Expr::Column(Column::new_unqualified(
                relation.field(position).name(),
            ))))
        })?;
        Ok(Self { expr: expr.data, schema: relation.project(&columns)?.into(), columns })
    }

    pub fn compile(&self, session: &dyn Session) -> Result<Filter> {
        let schema = DFSchema::try_from(Arc::clone(&self.schema))?;
        Ok(Filter {
            expr: session.create_physical_expr(self.expr.clone(), &schema)?,
            condition: self.clone(),
        })
    }
}

/// A [`Condition`] that is ready to run.
#[derive(Clone, Debug)]
pub struct Filter {
    pub expr: Arc<dyn PhysicalExpr>,
    condition: Condition,
}

impl Filter {
    /// The filter as `EXPLAIN` shows it. A list of FIDs could fill pages.
    pub fn summary(&self) -> String {
        let text = self.condition.expr.human_display().to_string();
        match text.char_indices().nth(200) {
            Some((end, _)) => format!("{}…", &text[..end]),
            None => text,
        }
    }
}

impl Predicate for Filter {
    fn columns(&self) -> &[usize] {
        &self.condition.columns
    }

    fn evaluate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<BooleanArray, BoxError> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(
            Arc::clone(&self.condition.schema),
            columns,
            &options,
        )?;
        let passes = self.expr.evaluate(&batch)?.into_array(rows)?;
        match passes.as_boolean_opt() {
            Some(passes) => Ok(passes.clone()),
            None if passes.data_type().is_null() => Ok(BooleanArray::new_null(rows)),
            None => {
                Err(exec_datafusion_err!("the filter {} is not true or false", self.summary())
                    .into())
            }
        }
    }
}

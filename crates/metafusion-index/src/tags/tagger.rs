//! Gives rows their tags.

use std::sync::Arc;

use datafusion::arrow::array::{
    ArrayRef, AsArray, BooleanArray, ListArray, RecordBatch, StringArray, UInt32Array,
};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{cast, concat, take_record_batch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{DFSchema, plan_err};
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::logical_expr::{Expr, ExprSchemable, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use metafusion::extension::checked_tokens;

use super::{Matcher, Rules};
use crate::Result;

/// A rule's SQL, and the columns that it reads.
struct Condition {
    columns: Vec<String>,
    test: Arc<dyn PhysicalExpr>,
}

/// The rules on one column.
struct Group {
    column: String,
    matcher: Matcher,
    /// For each pattern, the position of its tag, and its condition.
    rules: Vec<(u32, Option<Condition>)>,
}

pub struct Tagger {
    /// Ascending.
    pub tags: Vec<String>,
    /// The columns that it reads.
    pub columns: Vec<String>,
    groups: Vec<Group>,
}

/// A row, and the position of one of its tags.
pub type Match = (u32, u32);

impl Tagger {
    /// Fails for a rule that does not fit `schema`.
    pub fn new(rules: &Rules, schema: &SchemaRef, session: &SessionState) -> Result<Self> {
        let (tags, mut groups, mut columns) = (rules.tags(), Vec::new(), Vec::new());
        let mut by_column: Vec<_> = rules.rules.iter().collect();
        by_column.sort_by_key(|rule| &rule.column);
        for group in by_column.chunk_by(|a, b| a.column == b.column) {
            let (column, mut own) = (group[0].column.clone(), Vec::new());
            if !schema.field_with_name(&column).is_ok_and(|it| it.data_type().is_string()) {
                return Err(rules.fault(group[0], format!("there is no text column '{column}'")));
            }
            for rule in group {
                let condition =
                    rule.condition.as_ref().map(|sql| Condition::new(sql, schema, session));
                let condition = condition.transpose().map_err(|cause| {
                    rules.fault(rule, format!("bad where: {}", cause.find_root().message()))
                })?;
                columns.extend(condition.iter().flat_map(|it| it.columns.clone()));
                own.push((tags.partition_point(|tag| *tag < rule.tag) as u32, condition));
            }
            let matcher = Matcher::new(group.iter().map(|rule| rule.pattern.clone()).collect());
            let matcher = matcher.map_err(|problem| rules.fault(group[0], problem))?;
            columns.push(column.clone());
            groups.push(Group { column, matcher, rules: own });
        }
        columns.sort_unstable();
        columns.dedup();
        Ok(Self { tags, columns, groups })
    }

    /// The matches, ascending, each once.
    pub fn matches(&self, rows: &RecordBatch) -> Result<Vec<Match>> {
        let mut matches = Vec::new();
        for Group { column, matcher, rules } in &self.groups {
            let (texts, mut untested) = (cast(&rows[column], &DataType::Utf8)?, Vec::new());
            matcher.visit(texts.as_string::<i32>().iter(), |row, rule| {
                match rules[rule as usize] {
                    (tag, None) => matches.push((row, tag)),
                    _ => untested.push((rule, row)),
                }
            });
            // The last sort then has only a few runs to merge.
            matches.chunk_by_mut(|a, b| a.0 == b.0).for_each(<[Match]>::sort_unstable);
            untested.sort_unstable();
            for untested in untested.chunk_by(|a, b| a.0 == b.0) {
                let (tag, Some(condition)) = &rules[untested[0].0 as usize] else { continue };
                let passes = condition.test(rows, &untested.iter().map(|it| it.1).collect())?;
                let passed =
                    untested.iter().zip(passes.as_boolean()).filter(|it| it.1 == Some(true));
                matches.extend(passed.map(|(it, _)| (it.1, *tag)));
            }
        }
        matches.sort();
        matches.dedup();
        Ok(matches)
    }

    /// The list of tags of each of `rows` rows.
    pub fn column(&self, matches: &[Match], rows: usize) -> ArrayRef {
        let mut lengths = vec![0; rows];
        matches.iter().for_each(|&(row, _)| lengths[row as usize] += 1);
        let tags =
            StringArray::from_iter_values(matches.iter().map(|it| &self.tags[it.1 as usize]));
        let item = Field::new_list_field(DataType::Utf8, true).into();
        Arc::new(ListArray::new(item, OffsetBuffer::from_lengths(lengths), Arc::new(tags), None))
    }
}

impl Condition {
    fn new(sql: &str, schema: &SchemaRef, session: &SessionState) -> Result<Self, DataFusionError> {
        checked_tokens(sql, &GenericDialect)?;
        let all = DFSchema::try_from(Arc::clone(schema))?;
        let expr = session.create_logical_expr(sql, &all)?;
        let changes = |it: &Expr| {
            Ok(
                matches!(it, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable),
            )
        };
        if expr.exists(changes)? || !metafusion::extension::stands_alone(&expr) {
            return plan_err!("it must depend on the row alone, as a tag is stored; so no now()");
        }
        if expr.get_type(&all)? != DataType::Boolean {
            return plan_err!("it must be true or false");
        }
        let columns: Vec<_> = expr.column_refs().iter().map(|it| it.name.clone()).collect();
        let fields = columns.iter().map(|name| schema.field_with_name(name).cloned());
        let own: DFSchema = Schema::new(fields.collect::<Result<Vec<_>, _>>()?).try_into()?;
        let test = session.create_physical_expr(expr, &own)?;
        // This finds the constants that do not fit, as in `size > '1G'`.
        test.evaluate(&RecordBatch::new_empty(Arc::clone(own.inner())))?;
        Ok(Self { test, columns })
    }

    fn test(&self, rows: &RecordBatch, chosen: &UInt32Array) -> Result<ArrayRef> {
        let positions = self.columns.iter().map(|name| rows.schema_ref().index_of(name));
        let own = rows.project(&positions.collect::<Result<Vec<_>, _>>()?)?;
        let own = if self.columns.is_empty() { own } else { take_record_batch(&own, chosen)? };
        self.evaluate(&own.slice(0, chosen.len()))
    }

    /// It is NULL for a row on which it fails, as by dividing by zero: no one file may stop an ingest.
    fn evaluate(&self, rows: &RecordBatch) -> Result<ArrayRef> {
        let (len, half) = (rows.num_rows(), rows.num_rows() / 2);
        match self.test.evaluate(rows) {
            Ok(passes) => Ok(passes.into_array(len)?),
            Err(_) if len < 2 => Ok(Arc::new(BooleanArray::new_null(len))),
            Err(_) => Ok(concat(&[
                &self.evaluate(&rows.slice(0, half))?,
                &self.evaluate(&rows.slice(half, len - half))?,
            ])?),
        }
    }
}

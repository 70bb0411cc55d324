//! Packs a long `fid IN (…)` into one node. Each of the optimiser's rules would go through every
//! item, which takes longer than looking them all up.

use std::collections::HashSet;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::datasource::source_as_provider;
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, LogicalPlan, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::optimizer::AnalyzerRule;
use foldhash::fast::RandomState;

use super::LustreTable;

const MANY: usize = 32;

#[derive(Debug)]
pub struct PackFidLists;

impl AnalyzerRule for PackFidLists {
    fn name(&self) -> &str {
        "pack_fid_lists"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let pack_filter = |plan: LogicalPlan| match &plan {
            // Other tables, such as Parquet, skip data by the list as it is.
            LogicalPlan::Filter(filter) if is_lustre_scan(&filter.input) => {
                plan.map_expressions(|predicate| predicate.transform_down(|expr| Ok(pack(expr))))
            }
            _ => Ok(Transformed::no(plan)),
        };
        plan.transform_down(pack_filter).data()
    }
}

fn is_lustre_scan(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::SubqueryAlias(alias) => is_lustre_scan(&alias.input),
        LogicalPlan::TableScan(scan) => {
            source_as_provider(&scan.source).is_ok_and(|it| it.is::<LustreTable>())
        }
        _ => false,
    }
}

fn pack(expr: Expr) -> Transformed<Expr> {
    if let Expr::InList(test) = &expr
        && !test.negated
        && test.list.len() >= MANY
        && test.expr.try_as_col().is_some_and(|column| column.name.ends_with("fid"))
        && let Some(texts) =
            test.list.iter().map(|item| item.as_literal()?.try_as_str()?.map(Box::from)).collect()
    {
        let signature = Signature::exact(vec![DataType::Utf8], Volatility::Immutable);
        return Transformed::yes(
            ScalarUDF::from(IsListed { signature, texts }).call(vec![*test.expr.clone()]),
        );
    }
    Transformed::no(expr)
}

#[derive(Debug, PartialEq, Eq)]
pub struct IsListed {
    signature: Signature,
    texts: HashSet<Box<str>, RandomState>,
}

impl IsListed {
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.texts.iter().map(AsRef::as_ref)
    }
}

impl Hash for IsListed {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.texts.len().hash(state);
    }
}

impl ScalarUDFImpl for IsListed {
    fn name(&self) -> &str {
        "is_listed"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let texts = call.args[0].to_array(call.number_rows)?;
        let answers =
            BooleanArray::from_unary(texts.as_string::<i32>(), |text| self.texts.contains(text));
        Ok(ColumnarValue::Array(Arc::new(answers)))
    }
}

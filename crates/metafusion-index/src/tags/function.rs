//! `match_tags`: the matcher as a SQL function.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::common::{ScalarValue, plan_datafusion_err, plan_err};
use datafusion::error::Result;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use metafusion_cluster::BoundFunction;

use super::{Rules, Tagger, field};
use crate::Error;

const USAGE: &str =
    "match_tags takes a text or a struct of columns, and the name or the text of a file of rules";

/// The function as users call it. The planner gives each call its own [`Tagger`].
pub fn match_tags() -> ScalarUDF {
    MatchTags { signature: Signature::any(2, Volatility::Stable), tagger: None, origin: None }
        .into()
}

/// The tags of the row, which has the tagger's columns.
pub fn tags_by(tagger: Arc<Tagger>) -> Expr {
    use datafusion::logical_expr::{ident, lit};
    let columns = ["path"]
        .into_iter()
        .chain(tagger.columns.iter().map(String::as_str).filter(|&it| it != "path"));
    let row = datafusion::functions::core::expr_fn::named_struct(
        columns.flat_map(|it| [lit(it), ident(it)]).collect(),
    );
    bound(tagger, None).call(vec![row])
}

fn bound(tagger: Arc<Tagger>, origin: Option<Origin>) -> ScalarUDF {
    let signature = Signature::any(1, Volatility::Immutable);
    MatchTags { signature, tagger: Some(tagger), origin }.into()
}

/// The text of some rules, and that of the type which they are matched against.
type Origin = [String; 2];

/// A worker is sent the rules, and reads no file.
pub const FOR_WORKERS: BoundFunction = BoundFunction {
    write: |function| {
        serde_json::to_vec(function.inner().downcast_ref::<MatchTags>()?.origin.as_ref()?).ok()
    },
    read: |bytes| {
        let origin: Origin = serde_json::from_slice(bytes).map_err(Error::refused)?;
        Ok(bound(tagger(&Rules::parse(&origin[0])?, &origin[1].parse()?)?, Some(origin)))
    },
};

struct MatchTags {
    signature: Signature,
    tagger: Option<Arc<Tagger>>,
    origin: Option<Origin>,
}

/// A lone text is the column that rules match by default.
fn columns_of(subject: &DataType) -> Result<SchemaRef> {
    Ok(Arc::new(match subject {
        DataType::Struct(fields) => Schema::new(fields.clone()),
        text if text.is_string() || text.is_null() => {
            Schema::new([Arc::new(Field::new("path", DataType::Utf8, true))])
        }
        _ => return plan_err!("{USAGE}"),
    }))
}

/// A session in which to read the rules' conditions. It has no tables.
pub fn plain_session() -> SessionState {
    let ctx = datafusion::prelude::SessionContext::new_with_state(
        SessionStateBuilder::new_with_default_features().build(),
    );
    metafusion::register(&ctx);
    ctx.state().table_functions().keys().for_each(|name| ctx.deregister_udtf(name));
    ctx.state()
}

impl ScalarUDFImpl for MatchTags {
    fn name(&self) -> &str {
        "match_tags"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(field().data_type().clone())
    }

    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let [subject, rules] = &args[..] else { return Ok(ExprSimplifyResult::Original(args)) };
        let (rules, kind) = (rules_in(rules.as_literal())?, context.get_data_type(subject)?);
        let function = bound(tagger(&rules, &kind)?, Some([rules.text, kind.to_string()]));
        Ok(ExprSimplifyResult::Simplified(function.call(vec![subject.clone()])))
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let subject = call.args[0].to_array(call.number_rows)?;
        let tagger = match (&self.tagger, &call.args[..]) {
            (Some(tagger), _) => Arc::clone(tagger),
            (None, [_, ColumnarValue::Scalar(rules)]) => {
                tagger(&rules_in(Some(rules))?, subject.data_type())?
            }
            _ => return plan_err!("{USAGE}"),
        };
        let rows = match subject.as_struct_opt() {
            Some(columns) => {
                RecordBatch::try_new(columns_of(subject.data_type())?, columns.columns().into())?
            }
            None => RecordBatch::try_from_iter([("path", subject)])?,
        };
        Ok(tagger.column(&tagger.matches(&rows)?, rows.num_rows()).into())
    }
}

fn rules_in(argument: Option<&ScalarValue>) -> Result<Rules> {
    let rules =
        argument.and_then(|it| it.try_as_str()?).ok_or_else(|| plan_datafusion_err!("{USAGE}"))?;
    let is_text = rules.contains("[[rule]]") || rules.contains('\n');
    Ok(if is_text { Rules::parse(rules) } else { Rules::read(rules) }?)
}

fn tagger(rules: &Rules, subject: &DataType) -> Result<Arc<Tagger>> {
    Ok(Tagger::new(rules, &columns_of(subject)?, &plain_session())?.into())
}

impl MatchTags {
    fn identity(&self) -> Result<&Origin, Option<*const Tagger>> {
        self.origin.as_ref().ok_or(self.tagger.as_ref().map(Arc::as_ptr))
    }
}

impl PartialEq for MatchTags {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for MatchTags {}

impl Hash for MatchTags {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl std::fmt::Debug for MatchTags {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name())
    }
}

//! Finds in a filter the tests that tags can answer.

use datafusion::arrow::array::AsArray;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, ScalarValue};
use datafusion::functions_nested::expr_fn::array_has;
use datafusion::logical_expr::utils::{conjunction, disjunction, split_binary};
use datafusion::logical_expr::{BinaryExpr, Expr, Like, Operator, ident, lit};

use super::book::Tag;
use super::pattern::Pattern;
use super::{RuleBook, TAGS};

/// A pattern on a column, and whether the result is negated.
type Test<'a> = (&'a Column, Pattern, bool);

fn text(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

/// A column, under a cast to another type of text or list.
fn column(expr: &Expr) -> Option<&Column> {
    match expr {
        Expr::Cast(cast)
            if cast.field.data_type().is_string() || cast.field.data_type().is_list() =>
        {
            cast.expr.try_as_col()
        }
        _ => expr.try_as_col(),
    }
}

fn test_in(expr: &Expr) -> Option<Test<'_>> {
    use Operator::{RegexIMatch, RegexMatch, RegexNotIMatch, RegexNotMatch};
    match expr {
        Expr::Like(Like {
            negated,
            expr,
            pattern,
            escape_char: None | Some('\\'),
            case_insensitive,
        }) => Some((column(expr)?, Pattern::like(text(pattern)?, *case_insensitive)?, *negated)),
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (RegexMatch | RegexIMatch | RegexNotMatch | RegexNotIMatch),
            right,
        }) => {
            // Arrow matches no pattern that is not valid as one on text.
            let regex = text(right).filter(|it| regex_syntax::parse(it).is_ok())?;
            let pattern = Pattern::regex(regex, matches!(op, RegexIMatch | RegexNotIMatch)).ok()?;
            Some((column(left)?, pattern, matches!(op, RegexNotMatch | RegexNotIMatch)))
        }
        Expr::ScalarFunction(call) => {
            let [subject, argument, flags @ ..] = &call.args[..] else { return None };
            let argument = text(argument)?;
            let pattern = match (call.name(), flags.first().map_or(Some(""), text)?) {
                ("regexp_like", flags @ ("" | "i")) => Pattern::regex(argument, flags == "i"),
                ("contains", _) => Pattern::contains(argument, false),
                ("ends_with", _) => Pattern::regex(&format!("{}$", regex::escape(argument)), false),
                _ => return None,
            };
            Some((column(subject)?, pattern.ok()?, false))
        }
        _ => None,
    }
}

/// The tag that `array_has(tags, …)` asks for.
pub fn tag_in(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::ScalarFunction(call)
            if call.name() == "array_has" && column(&call.args[0])?.name == TAGS =>
        {
            text(&call.args[1])
        }
        _ => None,
    }
}

pub fn reads_tags(expr: &Expr) -> bool {
    expr.column_refs().iter().any(|column| column.name == TAGS)
}

impl RuleBook {
    /// A filter with the same value in every row, which asks for tags one by one wherever it can.
    pub(super) fn rewrite(&self, filter: &Expr) -> Expr {
        if let Some(better) = self
            .tags_asked(filter)
            .or_else(|| self.tag_for(filter, Operator::Or))
            .or_else(|| self.tag_for(filter, Operator::And))
        {
            return better;
        }
        match filter {
            Expr::Not(inner) => !self.rewrite(inner),
            Expr::BinaryExpr(BinaryExpr {
                left,
                op: op @ (Operator::And | Operator::Or),
                right,
            }) => Expr::BinaryExpr(BinaryExpr::new(
                self.rewrite(left).into(),
                *op,
                self.rewrite(right).into(),
            )),
            other => other.clone(),
        }
    }

    fn has(&self, tag: &str) -> Expr {
        if self.tags.contains_key(tag) { array_has(ident(TAGS), lit(tag)) } else { lit(false) }
    }

    fn tags_asked(&self, filter: &Expr) -> Option<Expr> {
        if let Some(tag) = tag_in(filter) {
            return Some(self.has(tag));
        }
        let Expr::ScalarFunction(call) = filter else { return None };
        let [list, Expr::Literal(ScalarValue::List(wanted), _)] = &call.args[..] else {
            return None;
        };
        let wanted = wanted
            .iter()
            .next()?
            .filter(|it| it.len() <= 100 && column(list).is_some_and(|it| it.name == TAGS))?;
        let wanted = datafusion::arrow::compute::cast(
            &wanted,
            &datafusion::arrow::datatypes::DataType::Utf8,
        )
        .ok()?;
        let each: Vec<_> = wanted
            .as_string::<i32>()
            .iter()
            .map(|tag| Some(self.has(tag?)))
            .collect::<Option<_>>()?;
        match call.name() {
            "array_has_any" => disjunction(each),
            "array_has_all" => conjunction(each),
            _ => None,
        }
    }

    /// DataFusion turns a regex of a few plain choices into `OR`s, or negated into `AND`s, so tests
    /// that are `joined_by` one are tried as a whole.
    fn tag_for(&self, filter: &Expr, joined_by: Operator) -> Option<Expr> {
        let tests: Vec<_> =
            split_binary(filter, joined_by).into_iter().map(test_in).collect::<Option<_>>()?;
        let (column, _, is_negated) = tests[0];
        if tests.len() > 1
            && tests.iter().any(|it| it.0 != column || it.2 != (joined_by == Operator::And))
        {
            return None;
        }
        let fingerprint = Pattern::fingerprint(&column.name, tests.iter().map(|it| &it.1));
        let found = self.tags.iter().filter_map(|(name, tag)| {
            Some((tag.tests.iter().find(|it| it.0 == fingerprint)?.1, name))
        });
        let (is_whole, tag) = found.max()?;
        let mut answer = self.has(tag);
        if !["path", "name"].contains(&column.name.as_str()) {
            // A pattern on NULL gives NULL, which NOT does not turn into true.
            answer = answer
                .or(Expr::Column(column.clone()).is_null().and(lit(ScalarValue::Boolean(None))));
        }
        match (is_whole, is_negated) {
            (true, false) => Some(answer),
            (true, true) => Some(!answer),
            (false, false) => Some(answer.and(filter.clone())),
            (false, true) => None,
        }
    }

    /// Whether each row that passes a rewritten filter has one of the tags that `is_chosen`.
    pub(super) fn implies(&self, filter: &Expr, is_chosen: &dyn Fn(&Tag) -> bool) -> bool {
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                self.implies(left, is_chosen) || self.implies(right, is_chosen)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                self.implies(left, is_chosen) && self.implies(right, is_chosen)
            }
            Expr::Literal(ScalarValue::Boolean(None | Some(false)), _) => true,
            _ => tag_in(filter).and_then(|name| self.tags.get(name)).is_some_and(is_chosen),
        }
    }

    /// The least edition whose stored tags give a rewritten filter its right value.
    pub(super) fn edition_for(&self, filter: &Expr) -> u32 {
        let mut least = 0;
        let _ = filter.apply(|expr| {
            if let Some(tag) = tag_in(expr).and_then(|name| self.tags.get(name)) {
                least = least.max(tag.since);
                return Ok(TreeNodeRecursion::Jump);
            }
            least = if expr.try_as_col().is_some_and(|it| it.name == TAGS) {
                self.edition
            } else {
                least
            };
            Ok(TreeNodeRecursion::Continue)
        });
        least
    }
}

//! Tags: rules are matched once, as rows are written, and queries read the result.
//!
//! [`Rules`] are what the user wrote. A [`Matcher`] runs all their patterns at once, and a [`Tagger`]
//! adds their SQL conditions. A store keeps them as a [`RuleBook`], which knows since when each tag has
//! meant what it does, so that a query can tell which files' tags it may believe.

mod book;
mod counts;
mod extract;
mod function;
mod matcher;
mod pattern;
mod plan;
mod predicate;
mod retag;
mod rules;
mod tagger;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
pub use metafusion::extension::TAGS;

pub use self::book::{RuleBook, Tagging};
pub use self::counts::TagCounts;
pub use self::extract::{Extract, RareRows, choose_copies, tag_leaf};
pub use self::function::{FOR_WORKERS, match_tags};
use self::matcher::Matcher;
pub use self::plan::TaggedScan;
pub use self::rules::Rules;
use self::tagger::Tagger;

fn field() -> Field {
    Field::new(TAGS, DataType::new_list(DataType::Utf8, true), true)
}

/// The columns of a store that has rules.
pub fn with_tags(schema: &Schema) -> SchemaRef {
    Schema::new([&schema.fields()[..], &[field().into()]].concat()).into()
}

pub fn untagged(schema: &Schema) -> crate::Result<SchemaRef> {
    Ok(schema.project(&Vec::from_iter(0..untagged_len(schema)))?.into())
}

/// How many columns come before the tags, which are the last if they are there.
fn untagged_len(schema: &Schema) -> usize {
    let fields = schema.fields();
    fields.len() - usize::from(fields.last().is_some_and(|last| **last == field()))
}

pub fn without_tags(mut rows: RecordBatch) -> RecordBatch {
    let len = untagged_len(rows.schema_ref());
    if len < rows.num_columns() {
        rows.remove_column(len);
    }
    rows
}

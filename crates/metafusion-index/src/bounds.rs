//! What the nodes of a tree say of their rows, in the form that DataFusion skips files by.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::Schema;
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::{Column, ScalarValue};

use crate::tree::Node;

/// Which rows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Of {
    Files,
    /// The part of the index that a node below the root has.
    Directories,
    /// The index's rows for tags.
    Tags,
}

pub struct Bounds<'a> {
    pub schema: &'a Schema,
    pub of: Of,
    pub nodes: &'a [Node],
}

impl Bounds<'_> {
    fn side(&self, name: &str, side: usize) -> Option<ArrayRef> {
        let texts = |text: &dyn Fn(&Node) -> Option<String>| -> ArrayRef {
            Arc::new(StringArray::from_iter(self.nodes.iter().map(text)))
        };
        let data_type = self.schema.field_with_name(name).ok()?.data_type();
        Some(match (self.of, name) {
            (Of::Directories, "principal") => {
                texts(&|node| Some(format!("dir::{}", node.paths()[side])))
            }
            (Of::Directories, "key") => texts(&|node| Some(node.paths()[side].into())),
            (Of::Directories, "kind") => texts(&|_| Some("dir".into())),
            (Of::Tags, "principal") => texts(&|_| Some(["tag::", "tag:;"][side].into())),
            (Of::Tags, "kind") => texts(&|_| Some("tag".into())),
            (Of::Directories | Of::Tags, _) => return None,
            _ if data_type.is_string() => texts(&|node| Some(node.texts.get(name)?[side].clone())),
            _ => {
                let numbers = self.nodes.iter().map(|node| Some(node.numbers.get(name)?[side]));
                cast(&Int64Array::from_iter(numbers), data_type).ok()?
            }
        })
    }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.side(&column.name, 0)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.side(&column.name, 1)
    }

    fn num_containers(&self) -> usize {
        self.nodes.len()
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    /// This serves lists that are too long to be compared item by item.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let mut texts =
            values.iter().map(|value| value.try_as_str()?).collect::<Option<Vec<_>>>()?;
        texts.sort_unstable();
        let holds_none = |node: &Node| {
            let [least, most] = node.texts.get(&column.name).filter(|_| self.of == Of::Files)?;
            let next = texts.get(texts.partition_point(|text| *text < least.as_str()));
            next.is_none_or(|text| *text > most.as_str()).then_some(false)
        };
        Some(self.nodes.iter().map(holds_none).collect())
    }
}

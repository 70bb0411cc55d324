//! Makes one node: its objects, its bounds and its part of the index.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::{cast, concat_batches, max, max_string, min, min_string};
use datafusion::arrow::datatypes::{DataType, Int64Type};
use datafusion::common::runtime::SpawnedTask;
use futures::FutureExt;
use futures::future::BoxFuture;
use metafusion::{Aggregate, Partial, Remainder};

use super::Node;
use super::encoding::{decode_remainder, encode_aggregates, encode_files, encode_remainder};
use crate::Result;
use crate::compare::keys;
use crate::storage::{AGGREGATES, FILES, Object, Storage, TREE, Uploads};

/// The columns that have bounds, beside `path`.
const BOUNDED_TEXTS: [&str; 1] = ["fid"];
const BOUNDED_NUMBERS: [&str; 8] =
    ["uid", "gid", "projid", "size", "blocks", "atime", "mtime", "ctime"];

/// A node, and its remainder.
pub type Built = (Node, Remainder);

impl Node {
    fn new(height: usize, body: Object) -> Self {
        let (texts, numbers) = (BTreeMap::new(), BTreeMap::new());
        Self {
            height,
            body,
            aggregates: None,
            remainder: None,
            children: 0,
            rows: 0,
            directories: 0,
            stored_bytes: 0,
            texts,
            numbers,
        }
    }

    fn span(&self) -> std::ops::RangeInclusive<String> {
        let [first, last] = self.paths().map(String::from);
        first..=last
    }
}

pub async fn leaf(
    uploads: Arc<Uploads>,
    mut partial: Partial,
    pieces: Vec<RecordBatch>,
) -> Result<Built> {
    let rows = concat_batches(pieces[0].schema_ref(), &pieces)?;
    drop(pieces);
    let encoding = SpawnedTask::spawn({
        let rows = rows.clone();
        async move { encode_files(&rows) }
    });
    partial.add_files(&rows)?;
    let (mut texts, mut numbers) = (BTreeMap::new(), BTreeMap::new());
    let ends = [0, rows.num_rows() - 1].map(|at| keys(&rows).value(at).into());
    texts.insert("path".into(), ends);
    for name in BOUNDED_TEXTS {
        let values = rows[name].as_string::<i32>();
        texts.extend(
            min_string(values)
                .zip(max_string(values))
                .map(|it| (name.into(), [it.0.into(), it.1.into()])),
        );
    }
    for name in BOUNDED_NUMBERS {
        let values = cast(&rows[name], &DataType::Int64)?;
        let values = values.as_primitive::<Int64Type>();
        numbers.extend(min(values).zip(max(values)).map(|range| (name.into(), range.into())));
    }
    let directories =
        rows["type"].as_string::<i32>().iter().filter(|&kind| kind == Some("dir")).count() as u64;
    let body = uploads.put(FILES, "parquet", encoding.join_unwind().await??).await?;
    let node =
        Node { rows: rows.num_rows() as u64, directories, texts, numbers, ..Node::new(0, body) };
    with_aggregates(&uploads, node, partial, false).await
}

/// A branch that is being filled.
pub struct Branch {
    children: Vec<Node>,
    partial: Partial,
}

impl Branch {
    pub fn new(aggregate: &Aggregate) -> Self {
        Self { children: Vec::new(), partial: aggregate.partial() }
    }

    pub fn add(&mut self, (child, remainder): Built) -> Result<()> {
        self.children.push(child);
        Ok(self.partial.merge(remainder)?)
    }

    pub async fn finish(self, uploads: &Uploads, is_root: bool) -> Result<Built> {
        let Self { children, partial } = self;
        let list = serde_json::to_vec(&children).expect("nodes are plain data");
        let height = children.first().map_or(1, |child| child.height + 1);
        let mut node = Node::new(height, uploads.put(TREE, "json", list).await?);
        for child in children {
            node.children += 1;
            node.rows += child.rows;
            node.directories += child.directories;
            node.stored_bytes += child.stored_bytes;
            widen(&mut node.texts, child.texts);
            widen(&mut node.numbers, child.numbers);
        }
        with_aggregates(uploads, node, partial, is_root).await
    }
}

fn widen<T: Ord>(bounds: &mut BTreeMap<String, [T; 2]>, more: BTreeMap<String, [T; 2]>) {
    for (name, [least, most]) in more {
        let range = match bounds.remove(&name) {
            Some([low, high]) => [low.min(least), high.max(most)],
            None => [least, most],
        };
        bounds.insert(name, range);
    }
}

async fn with_aggregates(
    uploads: &Uploads,
    mut node: Node,
    partial: Partial,
    is_root: bool,
) -> Result<Built> {
    // Where each owner has few of the files, it would be their raw values over again.
    let most_bytes = (64 << 10) + 8 * node.rows as usize;
    let (finished, remainder) = partial.finish((!is_root).then(|| node.span()), most_bytes).await?;
    if finished.num_rows() > 0 {
        node.aggregates =
            Some(uploads.put(AGGREGATES, "parquet", encode_aggregates(&finished)?).await?);
    }
    if let Some(cells) = remainder.as_batch().filter(|_| !is_root) {
        node.remainder = Some(uploads.put(AGGREGATES, "arrows", encode_remainder(cells)?).await?);
    }
    node.stored_bytes += node.objects().map(|object| object.bytes).sum::<u64>();
    Ok((node, remainder))
}

/// A node's remainder: the stored one, or else one made afresh from what is below it.
pub fn remainder<'a>(
    storage: &'a Storage,
    aggregate: &'a Aggregate,
    node: &'a Node,
) -> BoxFuture<'a, Result<Remainder>> {
    async move {
        if let Some(object) = &node.remainder {
            return Ok(decode_remainder(&storage.read(object).await?)?.into());
        }
        let mut partial = aggregate.partial();
        if node.height == 0 {
            partial.add_files(&storage.rows(&node.body).await?)?;
        } else {
            for child in storage.children(node).await? {
                partial.merge(remainder(storage, aggregate, &child).await?)?;
            }
        }
        let (_, remainder) = partial.finish(Some(node.span()), 0).await?;
        Ok(remainder)
    }
    .boxed()
}

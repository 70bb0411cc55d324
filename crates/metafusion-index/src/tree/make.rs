//! Makes one node: its objects, its bounds and its part of the index.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute::concat_batches;
use datafusion::common::runtime::SpawnedTask;
use datafusion::parquet::file::metadata::ParquetMetaData;
use datafusion::parquet::file::statistics::{Statistics, ValueStatistics};
use futures::FutureExt;
use futures::future::BoxFuture;
use metafusion::Aggregate;
use metafusion::extension::{Partial, Remainder};

use super::Node;
use super::encoding::{decode_remainder, encode_aggregates, encode_files, encode_remainder};
use crate::Result;
use crate::compare::keys;
use crate::storage::{AGGREGATES, FILES, Object, Storage, TREE, Uploads};
use crate::tags::{Extract, RareRows, TagCounts, Tagging, choose_copies, tag_leaf};

/// The columns that have bounds, beside `path`.
const BOUNDED_TEXTS: [&str; 1] = ["fid"];
const BOUNDED_NUMBERS: [&str; 8] =
    ["uid", "gid", "projid", "size", "blocks", "atime", "mtime", "ctime"];

pub struct Built {
    pub node: Node,
    pub remainder: Remainder,
    /// Those of a new leaf, which its branch writes.
    pub rare_rows: Option<RareRows>,
}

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
            nulls: BTreeMap::new(),
            edition: 0,
            tags: TagCounts::default(),
            extract: None,
            attachments: BTreeMap::new(),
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
    tagging: Option<Arc<Tagging>>,
    pieces: Vec<RecordBatch>,
) -> Result<Built> {
    let rows = concat_batches(pieces[0].schema_ref(), &pieces)?;
    drop(pieces);
    let edition = tagging.as_ref().map_or(0, |it| it.edition);
    let (rows, tags, rare_rows) = match tagging {
        Some(tagging) => tag_leaf(&tagging, &rows).map(|it| (it.0, it.1, Some(it.2)))?,
        None => (rows, TagCounts::default(), None),
    };
    let encoding = SpawnedTask::spawn({
        let rows = rows.clone();
        async move { encode_files(&rows) }
    });
    partial.add_files(&rows)?;
    let (bytes, footer) = encoding.join_unwind().await??;
    let mut texts = bounds(&footer, &BOUNDED_TEXTS, |it| match it {
        Statistics::ByteArray(it) => ends(it, |text| Some(text.as_utf8().ok()?.into())),
        _ => None,
    });
    texts.insert("path".into(), [0, rows.num_rows() - 1].map(|at| keys(&rows).value(at).into()));
    let numbers = bounds(&footer, &BOUNDED_NUMBERS, |it| match it {
        Statistics::Int64(it) => ends(it, |&number| Some(number)),
        _ => None,
    });
    let directories =
        rows["type"].as_string::<i32>().iter().filter(|&kind| kind == Some("dir")).count() as u64;
    let nulls = texts.keys().chain(numbers.keys());
    let nulls = nulls.map(|name: &String| (name.clone(), rows[name.as_str()].null_count() as u64));
    let nulls = nulls.filter(|it| it.1 > 0).collect();
    let body = uploads.put(FILES, "parquet", bytes).await?;
    let node = Node {
        rows: rows.num_rows() as u64,
        directories,
        texts,
        numbers,
        nulls,
        edition,
        tags,
        ..Node::new(0, body)
    };
    Ok(Built { rare_rows, ..with_aggregates(&uploads, node, partial, false).await? })
}

/// The least and greatest value of each of some columns, which the writer has found.
fn bounds<T: Ord>(
    footer: &ParquetMetaData,
    names: &[&str],
    range: impl Fn(&Statistics) -> Option<[T; 2]>,
) -> BTreeMap<String, [T; 2]> {
    let mut bounds = BTreeMap::new();
    for group in footer.row_groups() {
        let chunks = group.columns().iter().map(|it| (it.column_path().string(), it.statistics()));
        let chunks = chunks.filter(|it| names.contains(&it.0.as_str()));
        widen(&mut bounds, chunks.filter_map(|(name, it)| Some((name, range(it?)?))).collect());
    }
    bounds
}

fn ends<T, U>(statistics: &ValueStatistics<T>, read: fn(&T) -> Option<U>) -> Option<[U; 2]> {
    Some([read(statistics.min_opt()?)?, read(statistics.max_opt()?)?])
}

/// A branch that is being filled.
pub struct Branch {
    children: Vec<Node>,
    /// With the position of their leaf.
    rare_rows: Vec<(usize, RareRows)>,
    pub partial: Partial,
}

impl Branch {
    pub fn new(aggregate: &Aggregate) -> Self {
        Self { children: Vec::new(), rare_rows: Vec::new(), partial: aggregate.partial() }
    }

    pub fn add(&mut self, Built { node, remainder, rare_rows }: Built) -> Result<()> {
        self.rare_rows.extend(rare_rows.map(|it| (self.children.len(), it)));
        self.children.push(node);
        Ok(self.partial.merge(remainder)?)
    }

    async fn write_extract(&mut self, uploads: &Uploads) -> Result<()> {
        let copies = choose_copies(&self.children, std::mem::take(&mut self.rare_rows))?;
        let Some((_, first, _)) = copies.first() else { return Ok(()) };
        let all = concat_batches(first.schema_ref(), copies.iter().map(|it| &it.1))?;
        let (file, mut end) = (uploads.put(TREE, "parquet", encode_files(&all)?.0).await?, 0);
        for (position, rows, tags) in copies {
            let (leaf, file_rows) = (&mut self.children[position], all.num_rows());
            leaf.stored_bytes += file.bytes * rows.num_rows() as u64 / file_rows as u64;
            let rows = end..end + rows.num_rows();
            end = rows.end;
            leaf.extract = Some(Extract { file: file.clone(), file_rows, rows, tags });
        }
        Ok(())
    }

    pub async fn finish(mut self, uploads: &Uploads, is_root: bool) -> Result<Built> {
        self.write_extract(uploads).await?;
        let Self { children, partial, .. } = self;
        let list = serde_json::to_vec(&children).expect("nodes are plain data");
        let height = children.first().map_or(1, |child| child.height + 1);
        let mut node = Node::new(height, uploads.put(TREE, "json", list).await?);
        node.edition = children.iter().map(|child| child.edition).min().unwrap_or(u32::MAX);
        node.tags = children.iter().flat_map(|child| child.tags.iter()).collect();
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
    let (finished, remainder) = partial.finish((!is_root).then(|| node.span())).await?;
    if finished.num_rows() > 0 {
        node.aggregates =
            Some(uploads.put(AGGREGATES, "parquet", encode_aggregates(&finished)?).await?);
    }
    if !is_root && is_worth_storing(&remainder, &node) {
        let (extension, bytes) = encode_remainder(&remainder)?;
        node.remainder = Some(uploads.put(AGGREGATES, extension, bytes).await?);
    }
    node.stored_bytes += node.objects().map(|object| object.bytes).sum::<u64>();
    Ok(Built { node, remainder, rare_rows: None })
}

/// A large one is the files' values over again. Tags may add little to a store, so a leaf with many
/// is read afresh when a neighbour changes.
fn is_worth_storing(remainder: &Remainder, node: &Node) -> bool {
    remainder.owner_bytes() <= (64 << 10) + 8 * node.rows as usize
        && (node.height > 0 || remainder.tag_bytes() as u64 <= node.body.bytes / 16)
}

/// A node's remainder: the stored one, or else one made afresh from what is below it.
pub fn remainder<'a>(
    storage: &'a Storage,
    aggregate: &'a Aggregate,
    node: &'a Node,
) -> BoxFuture<'a, Result<Remainder>> {
    async move {
        if let Some(object) = &node.remainder {
            return decode_remainder(&object.name, storage.read(object).await?);
        }
        let mut partial = aggregate.partial();
        if node.height == 0 {
            partial.add_files(
                &storage
                    .columns(&node.body, |name| Partial::columns_read().any(|it| it == name))
                    .await?,
            )?;
        } else {
            for child in storage.children(node).await? {
                partial.merge(remainder(storage, aggregate, &child).await?)?;
            }
        }
        let (_, remainder) = partial.finish(Some(node.span())).await?;
        Ok(remainder)
    }
    .boxed()
}

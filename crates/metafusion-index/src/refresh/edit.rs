//! Makes a new tree from an old one and a set of changes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::compute::{concat_batches, interleave_record_batch};
use datafusion::arrow::datatypes::SchemaRef;
use metafusion::extension::Touched;

use crate::compare::{align, keys, rows_before, take_first};
use crate::log::Changes;
use crate::storage::{Storage, Uploads};
use crate::tags::Tagging;
use crate::tree::{self, Builder, Node, split_evenly};
use crate::{Result, Store, Version};

/// The changed rows that are applied at a time, in the session's batches.
const ROUND_BATCHES: usize = 25;
/// Shorter stretches of rows are quicker to copy one row at a time.
const MIN_STRETCH: usize = 64;

pub struct Edits {
    /// Every row with one of these paths goes.
    paths: BTreeSet<String>,
    /// These come, in order. Their paths are among those above.
    rows: RecordBatch,
    only_touches: bool,
}

impl Edits {
    pub fn new(paths: impl IntoIterator<Item = String>, rows: RecordBatch) -> Self {
        Self { paths: paths.into_iter().collect(), rows, only_touches: false }
    }

    /// Changes no row, but has the leaves with these paths written again.
    pub fn touching(paths: Vec<String>, schema: SchemaRef) -> Self {
        Self { only_touches: true, ..Self::new(paths, RecordBatch::new_empty(schema)) }
    }
}

/// Applies edits to a version's tree, a round at a time.
pub struct Editor<'a> {
    pub root: Node,
    pub rounds: usize,
    /// How many rows a round should have.
    pub round_rows: usize,
    tagging: Option<Arc<Tagging>>,
    store: &'a Store,
    uploads: &'a Arc<Uploads>,
    base: &'a Version,
}

impl Store {
    pub(crate) async fn editor<'a>(
        &'a self,
        uploads: &'a Arc<Uploads>,
        base: &'a Version,
    ) -> Result<Editor<'a>> {
        let (book, schema) = (self.storage.rule_book(&base.root).await?, base.layout.schema()?);
        let tagging =
            book.map(|book| Tagging::new(&book, None, &schema, &self.ctx.state())).transpose()?;
        let round_rows = ROUND_BATCHES * self.batch_rows();
        Ok(Editor {
            root: base.root.clone(),
            rounds: 0,
            round_rows,
            tagging,
            store: self,
            uploads,
            base,
        })
    }
}

impl Editor<'_> {
    pub async fn apply(&mut self, edits: Edits) -> Result<()> {
        let leaf_rows = tree::leaf_rows(self.base.root.rows, self.store.batch_rows());
        let builder =
            self.store.builder(self.uploads, &self.base.layout, self.tagging.clone(), true)?;
        self.root = apply(&self.store.storage, &self.root, edits, leaf_rows, builder).await?;
        self.root.attachments = self.base.root.attachments.clone();
        self.rounds += 1;
        Ok(())
    }

    /// Gives the new root, and how its files differ from the old one's.
    pub async fn finish(self) -> Result<(Node, Changes)> {
        let (storage, roots) = (&self.store.storage, [&self.base.root, &self.root]);
        if self.rounds > 1 {
            let [_, new] = storage.unshared(roots).await?;
            let wanted: HashSet<_> = new.iter().flat_map(Node::objects).collect();
            self.uploads.remove_unless(|object| wanted.contains(object)).await;
        }
        let [removed, added] = storage.unshared_leaves(roots).await?;
        let removed = removed.into_iter().map(|leaf| leaf.body.name).collect();
        Ok((self.root, Changes { added, removed }))
    }
}

/// Rewrites the leaves that the edits touch, and the branches above them. A leaf that has become
/// small joins the next, and one that has grown is split, so the tree never needs compacting.
/// `target` is the size of a leaf.
async fn apply(
    storage: &Storage,
    root: &Node,
    edits: Edits,
    target: usize,
    mut builder: Builder,
) -> Result<Node> {
    let Edits { mut paths, rows: mut coming, only_touches } = edits;
    let (mut carried, mut touched) = (Vec::new(), Touched::default());
    touched.add(&coming, 0..coming.num_rows());
    // The next node is the last.
    let mut ahead: Vec<_> = storage.children(root).await?.into_iter().rev().collect();
    while let Some(node) = ahead.pop() {
        // A node takes in all paths up to the first of the next.
        let end = ahead.last().map(|next| next.paths()[0].to_owned());
        let is_touched =
            paths.first().is_some_and(|path| end.as_ref().is_none_or(|end| path < end));
        if !is_touched && carried.is_empty() && !builder.has_room_for_children_of(&node) {
            builder.push_node(node).await?;
        } else if node.height > 0 {
            ahead.extend(storage.children(&node).await?.into_iter().rev());
        } else {
            let later = end.as_ref().map(|end| paths.split_off(end)).unwrap_or_default();
            let mut going = std::mem::replace(&mut paths, later);
            going.retain(|_| !only_touches);
            let count = end.as_ref().map_or(coming.num_rows(), |end| rows_before(&coming, end));
            let old = storage.rows(&node.body).await?;
            let rows = merge(&old, &going, &take_first(&mut coming, count), &mut touched)?;
            carried.extend(Some(rows).filter(|rows| rows.num_rows() > 0));
            if carried.iter().map(RecordBatch::num_rows).sum::<usize>() >= target / 4 {
                push(&mut builder, std::mem::take(&mut carried), target).await?;
            }
        }
    }
    carried.push(coming);
    push(&mut builder, carried, target).await?;
    builder.finish(Some((root, touched))).await
}

async fn push(builder: &mut Builder, pieces: Vec<RecordBatch>, target: usize) -> Result<()> {
    let rows = concat_batches(pieces[0].schema_ref(), &pieces)?;
    for leaf in split_evenly(&rows, target) {
        builder.push_rows(vec![leaf]).await?;
    }
    Ok(())
}

/// The `old` rows that are not `going`, and the `new` ones, in order. It notes the owners of those that go.
fn merge(
    old: &RecordBatch,
    going: &BTreeSet<String>,
    new: &RecordBatch,
    touched: &mut Touched,
) -> Result<RecordBatch> {
    let (mut order, mut gone, mut going) = (Vec::new(), Vec::new(), going.iter().peekable());
    let paths = keys(old);
    for [olds, news] in align([old, new]) {
        let stays = |&at: &usize| {
            let path = paths.value(at);
            while going.next_if(|it| it.as_str() < path).is_some() {}
            let goes = going.peek().is_some_and(|it| *it == path);
            gone.extend(goes.then_some(at));
            !goes
        };
        order.extend(olds.filter(stays).map(|at| (0, at)).chain(news.map(|at| (1, at))));
    }
    touched.add(old, gone);
    let (sides, stretches) = ([old, new], order.chunk_by(|a, b| *b == (a.0, a.1 + 1)));
    if stretches.clone().count() * MIN_STRETCH > order.len() {
        return Ok(interleave_record_batch(&sides, &order)?);
    }
    let slices: Vec<_> = stretches.map(|it| sides[it[0].0].slice(it[0].1, it.len())).collect();
    Ok(concat_batches(old.schema_ref(), &slices)?)
}

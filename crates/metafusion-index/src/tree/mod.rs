//! The tree of a version. Its leaves are Parquet files of rows, in the order of their paths.

mod build;
mod cut;
mod encoding;
mod make;

use std::collections::{BTreeMap, HashSet};

use datafusion::arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt};
use metafusion::extension::spawn;
use serde::{Deserialize, Serialize};

pub use self::build::Builder;
pub use self::cut::{Cutter, leaf_rows, split_evenly};
use self::encoding::decode_parquet;
use crate::Result;
use crate::storage::{IN_FLIGHT, Object, Storage, TREE, Uploads};
use crate::tags::{Extract, TagCounts, without_tags};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// 0 for a leaf.
    pub height: usize,
    /// A leaf's rows, or the list of a branch's children.
    pub body: Object,
    /// The rows of the index for the directories that lie wholly here, but in no one child.
    pub aggregates: Option<Object>,
    /// What it adds to the other rows of the index. Left out if reading the files is as cheap.
    pub remainder: Option<Object>,
    pub children: usize,
    pub rows: u64,
    pub directories: u64,
    /// Of all the objects here and below.
    pub stored_bytes: u64,
    /// The least and greatest value of some columns, unless they are all NULL.
    pub texts: BTreeMap<String, [String; 2]>,
    pub numbers: BTreeMap<String, [i64; 2]>,
    /// For a leaf, how many NULLs those columns have, unless it is none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub nulls: BTreeMap<String, u64>,
    /// The oldest edition of the rules that any of its rows were tagged by. 0 is none.
    #[serde(default)]
    pub edition: u32,
    #[serde(default, skip_serializing_if = "TagCounts::is_empty")]
    pub tags: TagCounts,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extract: Option<Extract>,
    /// What else a version keeps, by name. Only a root has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub attachments: BTreeMap<String, Object>,
}

impl Node {
    /// The first and last path. Only the root of an empty store has none.
    pub fn paths(&self) -> [&str; 2] {
        self.texts.get("path").map_or([""; 2], |range| range.each_ref().map(String::as_str))
    }

    /// The depth of the deepest directory that is above all its paths. Its part of the index is deeper.
    pub fn shared_depth(&self) -> usize {
        let [first, last] = self.paths();
        let shared = first.bytes().zip(last.bytes()).take_while(|(a, b)| a == b);
        shared.filter(|it| it.0 == b'/').count().saturating_sub(1)
    }

    /// Whether a path here can start with `prefix`.
    pub fn may_start_with(&self, prefix: &str) -> bool {
        let [first, last] = self.paths();
        prefix <= last && (first <= prefix || first.starts_with(prefix))
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        let own = [&self.body].into_iter().chain(&self.aggregates).chain(&self.remainder);
        own.chain(self.extract.iter().map(|it| &it.file)).chain(self.attachments.values())
    }

    /// Writes an attachment in JSON, in place of any of that name.
    pub async fn attach(&mut self, name: &str, json: Vec<u8>, uploads: &Uploads) -> Result<()> {
        self.attachments.insert(name.into(), uploads.put(TREE, "json", json).await?);
        uploads.flush().await
    }
}

impl Storage {
    pub async fn children(&self, branch: &Node) -> Result<Vec<Node>> {
        let children: Vec<Node> = self.read_json(&branch.body).await?;
        match children.iter().all(|child| child.height + 1 == branch.height) {
            true => Ok(children),
            false => Err(self.damage(&branch.body.name, "its children have the wrong height")),
        }
    }

    async fn level_below(&self, branches: &[Node]) -> Result<Vec<Node>> {
        if let [branch] = branches {
            return self.children(branch).await;
        }
        // Parsing them takes longer than reading.
        let list = |storage: Self, branch: Node| async move { storage.children(&branch).await };
        self.in_tasks(branches.to_vec(), IN_FLIGHT, list).try_concat().await
    }

    /// What `work` gives for each item in turn. A few are done `ahead`, on other threads.
    fn in_tasks<
        I: Send + 'static,
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    >(
        &self,
        items: Vec<I>,
        ahead: usize,
        work: fn(Self, I) -> F,
    ) -> BoxStream<'static, Result<T>> {
        let storage = self.clone();
        let start = move |item| spawn(work(storage.clone(), item)).map(|outcome| outcome?);
        futures::stream::iter(items).map(start).buffered(ahead).boxed()
    }

    /// The root, and level by level the nodes that `choose` keeps among the children of those kept.
    /// The leaves come last, in order.
    pub async fn nodes(
        &self,
        root: &Node,
        mut choose: impl FnMut(&mut Vec<Node>) -> Result<()>,
    ) -> Result<Vec<Node>> {
        let (mut all, mut level) = (Vec::new(), vec![root.clone()]);
        while level.first().is_some_and(|node| node.height > 0) {
            let mut below = self.level_below(&level).await?;
            choose(&mut below)?;
            all.append(&mut level);
            level = below;
        }
        all.append(&mut level);
        Ok(all)
    }

    /// The leaves, in order, for which `is_wanted` holds all the way down.
    pub async fn leaves(
        &self,
        root: &Node,
        is_wanted: impl Fn(&Node) -> bool,
    ) -> Result<Vec<Node>> {
        let choose = |level: &mut Vec<Node>| {
            level.retain(&is_wanted);
            Ok(())
        };
        Ok(leaves_among(self.nodes(root, choose).await?))
    }

    /// For each of two trees, the nodes that the other lacks. What they share is not read.
    pub async fn unshared(&self, roots: [&Node; 2]) -> Result<[Vec<Node>; 2]> {
        let (mut levels, mut found) =
            (roots.map(|root| vec![root.clone()]), [Vec::new(), Vec::new()]);
        for height in (0..=roots[0].height.max(roots[1].height)).rev() {
            let identity = |node: &Node| node.objects().cloned().collect::<Vec<_>>();
            let known =
                levels.each_ref().map(|level| level.iter().map(identity).collect::<HashSet<_>>());
            for side in [0, 1].into_iter().filter(|&side| roots[side].height >= height) {
                levels[side].retain(|node| !known[1 - side].contains(&identity(node)));
                let below =
                    if height > 0 { self.level_below(&levels[side]).await? } else { Vec::new() };
                found[side].extend(std::mem::replace(&mut levels[side], below));
            }
        }
        Ok(found)
    }

    /// For each of two trees, the Parquet files of rows that the other lacks, in order.
    pub async fn unshared_leaves(&self, roots: [&Node; 2]) -> Result<[Vec<Node>; 2]> {
        let mut leaves = self.unshared(roots).await?.map(leaves_among);
        let known = leaves
            .each_ref()
            .map(|it| it.iter().map(|leaf| leaf.body.clone()).collect::<HashSet<_>>());
        (0..2).for_each(|side| leaves[side].retain(|leaf| !known[1 - side].contains(&leaf.body)));
        Ok(leaves)
    }

    /// All the rows of a Parquet object, without their tags, once it has passed its checksum.
    pub async fn rows(&self, object: &Object) -> Result<RecordBatch> {
        self.columns(object, |_| true).await.map(without_tags)
    }

    /// The columns with the names that are `wanted`.
    pub async fn columns(
        &self,
        object: &Object,
        wanted: impl Fn(&str) -> bool,
    ) -> Result<RecordBatch> {
        decode_parquet(self.read(object).await?, wanted)
            .map_err(|cause| self.damage(&object.name, cause))
    }

    /// The rows of each object in turn. A few are read ahead, on other threads.
    pub fn rows_of(&self, objects: Vec<Object>) -> BoxStream<'static, Result<RecordBatch>> {
        self.in_tasks(objects, 2, |storage, object| async move { storage.rows(&object).await })
    }
}

pub fn leaves_among(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes.retain(|node| node.height == 0);
    nodes
}

pub fn bodies(nodes: Vec<Node>) -> Vec<Object> {
    nodes.into_iter().map(|node| node.body).collect()
}

pub fn aggregates(nodes: Vec<Node>) -> Vec<Object> {
    nodes.into_iter().filter_map(|node| node.aggregates).collect()
}

//! Builds a tree from left to right, out of new rows and the subtrees that an older one can lend.
//!
//! Each node is made by a task of its own, which waits for its children's.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::runtime::SpawnedTask;
use metafusion::Aggregate;
use metafusion::extension::Touched;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Node;
use super::make::{self, Branch, Built};
use crate::Result;
use crate::storage::{IN_FLIGHT, Uploads};
use crate::tags::Tagging;

/// How many children a new branch gets. It may come to have twice as many.
const FAN_OUT: usize = 16;
/// The rows that may be in memory at once, for each thread.
const ROWS_PER_THREAD: usize = 1 << 18;
/// The index of a few owners is as quick to work out as to read.
const MIN_REUSED_BYTES: u64 = 32 << 10;

type Task<T> = SpawnedTask<Result<T>>;

/// A branch that is being filled.
struct Open {
    children: usize,
    branch: Task<Branch>,
}

pub struct Builder {
    uploads: Arc<Uploads>,
    aggregate: Aggregate,
    tagging: Option<Arc<Tagging>>,
    most_children: usize,
    /// A permit for each row. It is closed by a failure.
    room: Arc<Semaphore>,
    /// By the height of their children.
    open: Vec<Option<Open>>,
}

impl Builder {
    /// `is_edit` says that it will be given the subtrees of an older tree.
    pub fn new(
        uploads: Arc<Uploads>,
        aggregate: Aggregate,
        tagging: Option<Arc<Tagging>>,
        threads: usize,
        is_edit: bool,
    ) -> Self {
        let most_children = if is_edit { 2 * FAN_OUT } else { FAN_OUT };
        Self {
            uploads,
            aggregate,
            tagging,
            most_children,
            room: Semaphore::new(threads * ROWS_PER_THREAD).into(),
            open: Vec::new(),
        }
    }

    /// Adds a leaf of these rows.
    pub async fn push_rows(&mut self, pieces: Vec<RecordBatch>) -> Result<()> {
        let (uploads, partial) = (Arc::clone(&self.uploads), self.aggregate.partial());
        let rows = pieces.iter().map(RecordBatch::num_rows).sum();
        self.push(0, rows, make::leaf(uploads, partial, self.tagging.clone(), pieces)).await
    }

    /// Adds a subtree as it is.
    pub async fn push_node(&mut self, node: Node) -> Result<()> {
        let (storage, aggregate) = (self.uploads.storage.clone(), self.aggregate.clone());
        let (height, rows) =
            (node.height, if node.remainder.is_some() { 0 } else { node.rows as usize });
        let built = async move {
            make::remainder(&storage, &aggregate, &node).await.map(|remainder| Built {
                node,
                remainder,
                rare_rows: None,
            })
        };
        self.push(height, rows, built).await
    }

    /// Whether a branch's children had better join the few nodes before them.
    pub fn has_room_for_children_of(&self, branch: &Node) -> bool {
        let open = branch.height.checked_sub(1).and_then(|height| self.open.get(height)?.as_ref());
        open.is_some_and(|open| open.children + branch.children <= FAN_OUT)
    }

    async fn push(
        &mut self,
        height: usize,
        rows: usize,
        build: impl Future<Output = Result<Built>> + Send + 'static,
    ) -> Result<()> {
        let share = rows.clamp(2 * ROWS_PER_THREAD / IN_FLIGHT, ROWS_PER_THREAD) as u32;
        let Ok(permit) = Arc::clone(&self.room).acquire_many_owned(share).await else {
            // The failure reaches the top.
            return self.top().await.map(drop);
        };
        (0..height).for_each(|lower| self.close(lower));
        self.add(height, SpawnedTask::spawn(build), Some(permit));
        Ok(())
    }

    fn add(&mut self, height: usize, child: Task<Built>, permit: Option<OwnedSemaphorePermit>) {
        self.open.resize_with(self.open.len().max(height + 1), || None);
        if self.open[height].as_ref().is_some_and(|open| open.children == self.most_children) {
            self.close(height);
        }
        let (open, aggregate, room) =
            (self.open[height].take(), self.aggregate.clone(), Arc::clone(&self.room));
        let children = open.as_ref().map_or(1, |open| open.children + 1);
        let grow = async move {
            let mut branch = match open {
                Some(open) => open.branch.join_unwind().await??,
                None => Branch::new(&aggregate),
            };
            branch.add(child.join_unwind().await??).map(|()| branch)
        };
        let branch = SpawnedTask::spawn(async move {
            let branch = grow.await.inspect_err(|_| room.close());
            drop(permit);
            branch
        });
        self.open[height] = Some(Open { children, branch });
    }

    fn close(&mut self, height: usize) {
        if let Some(open) = self.open.get_mut(height).and_then(Option::take) {
            let uploads = Arc::clone(&self.uploads);
            let finish =
                async move { open.branch.join_unwind().await??.finish(&uploads, false).await };
            self.add(height + 1, SpawnedTask::spawn(finish), None);
        }
    }

    async fn top(&mut self) -> Result<Branch> {
        let mut height = 0;
        while height + 1 < self.open.len() {
            self.close(height);
            height += 1;
        }
        match self.open.pop().flatten() {
            Some(open) => open.branch.join_unwind().await?,
            None => Ok(Branch::new(&self.aggregate)),
        }
    }

    /// Gives the root, once every object is written. An edit has an `older` one, and has touched some owners.
    pub async fn finish(mut self, older: Option<(&Node, Touched)>) -> Result<Node> {
        let mut top = self.top().await?;
        if let Some((older, touched)) = older
            && let Some(index) = older.aggregates.as_ref().filter(|it| it.bytes >= MIN_REUSED_BYTES)
            && let Ok(index) = self.uploads.storage.columns(index, |_| true).await
        {
            top.partial.reuse(&index, touched)?;
        }
        let root = top.finish(&self.uploads, true).await?.node;
        self.uploads.flush().await?;
        Ok(root)
    }
}

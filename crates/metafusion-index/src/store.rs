use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt};

use crate::storage::{IN_FLIGHT, Storage};
use crate::table::SnapshotTable;
use crate::{Operation, Result, Version};

/// The snapshots of one file system, in a folder or a bucket.
///
/// A change is one commit, so a reader sees all of it or none. Of two writers at once, the second
/// fails with [`Error::Conflict`](crate::Error::Conflict).
#[derive(Clone)]
pub struct Store {
    pub(crate) storage: Storage,
    pub(crate) ctx: SessionContext,
}

impl Store {
    /// The store at a path, or at a URL such as `s3://bucket/prefix`. Nothing is read yet. Its work
    /// runs with the threads, memory limit and monitor of `ctx`.
    pub fn open(ctx: &SessionContext, location: &str) -> Result<Self> {
        Ok(Self { storage: Storage::open(location, &ctx.runtime_env())?, ctx: ctx.clone() })
    }

    /// One version, by default the newest.
    pub async fn version(&self, number: Option<u64>) -> Result<Version> {
        self.storage.version(number).await
    }

    /// Every version, oldest first.
    pub async fn versions(&self) -> Result<Vec<Version>> {
        let numbers = futures::stream::iter(self.storage.numbers().await?);
        numbers.map(|number| self.version(Some(number))).buffered(IN_FLIGHT).try_collect().await
    }

    /// The `files` table of a version, by default the newest.
    pub async fn files(&self, version: Option<u64>) -> Result<Arc<dyn TableProvider>> {
        self.tables(version).await.map(|[files, _]| files)
    }

    /// The aggregate index of a version, by default the newest.
    pub async fn aggregates(&self, version: Option<u64>) -> Result<Arc<dyn TableProvider>> {
        self.tables(version).await.map(|[_, index]| index)
    }

    /// The `files` table and the aggregate index of one and the same version.
    pub async fn tables(&self, version: Option<u64>) -> Result<[Arc<dyn TableProvider>; 2]> {
        SnapshotTable::both(&self.storage, self.version(version).await?).await
    }

    /// Makes a new version that equals an old one, which must pass its checksums.
    pub async fn restore(&self, number: u64) -> Result<Version> {
        let (old, base) = (self.version(Some(number)).await?, self.version(None).await?);
        let nodes = self.storage.nodes(&old.root, |_| Ok(())).await?;
        self.check_objects(&nodes).await?;
        let changes = self.storage.changes_to(&base, crate::tree::leaves_among(nodes)).await?;
        let version = Version {
            number: base.number + 1,
            operation: Operation::Restore(number),
            time: chrono::Utc::now(),
            scan_patterns: Vec::new(),
            rows_scanned: 0,
            // Reading it again shows that it has not expired meanwhile.
            ..self.version(Some(number)).await?
        };
        self.storage.commit(Some(&base), &version, &changes).await?;
        Ok(version)
    }
}

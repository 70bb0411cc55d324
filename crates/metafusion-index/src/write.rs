//! What every change to a store shares: new objects, and then one commit.

use std::sync::Arc;

use crate::log::Changes;
use crate::storage::Uploads;
use crate::tags::Tagging;
use crate::tree::Builder;
use crate::version::Layout;
use crate::{Error, Result, Store, Version};

impl Store {
    pub(crate) fn batch_rows(&self) -> usize {
        self.ctx.state_ref().read().config().batch_size()
    }

    pub(crate) fn threads(&self) -> usize {
        self.ctx.state_ref().read().config().target_partitions()
    }

    pub(crate) fn builder(
        &self,
        uploads: &Arc<Uploads>,
        layout: &Layout,
        tagging: Option<Arc<Tagging>>,
        is_edit: bool,
    ) -> Result<Builder> {
        Ok(Builder::new(Arc::clone(uploads), layout.aggregate()?, tagging, self.threads(), is_edit))
    }

    /// Commits what was written, or else removes it.
    pub(crate) async fn conclude(
        &self,
        base: Option<&Version>,
        uploads: &Uploads,
        written: Result<(Version, Changes)>,
    ) -> Result<Version> {
        let error = match written {
            Ok((version, changes)) => match self.storage.commit(base, &version, &changes).await {
                Ok(()) => return Ok(version),
                Err(conflict @ Error::Conflict { .. }) => conflict,
                // A request that failed may have committed all the same.
                Err(other) => return Err(other),
            },
            Err(error) => error,
        };
        uploads.remove_unless(|_| false).await;
        Err(error)
    }
}

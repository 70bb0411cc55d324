//! Copies a store to another place, which is then a store too.

use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt};

use crate::log::{LOG, commit_path, version_of};
use crate::storage::{IN_FLIGHT, OBJECT_FOLDERS, Object, Storage};
use crate::tree::Node;
use crate::{Error, Result, Store};

/// What [`Store::backup`] copied.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Copied {
    pub versions: u64,
    pub files: u64,
    pub bytes: u64,
}

impl Storage {
    /// Every object of these versions. A subtree that several share is read once.
    pub async fn objects_of(&self, versions: &[u64]) -> Result<HashSet<Object>> {
        let mut objects = HashSet::new();
        for &number in versions {
            let root = self.version(Some(number)).await?.root;
            let unseen = |level: &mut Vec<Node>| {
                level.retain(|node| !node.objects().all(|object| objects.contains(object)));
                Ok(())
            };
            let nodes = self.nodes(&root, unseen).await?;
            objects.extend(nodes.iter().flat_map(Node::objects).cloned());
        }
        Ok(objects)
    }
}

impl Store {
    /// Copies to `location` the versions and files that it lacks. Each file must pass its checksum
    /// here, and is read back from there. Nothing there is deleted.
    pub async fn backup(&self, location: &str) -> Result<Copied> {
        let (from, to) = (&self.storage, &Storage::open(location, &self.ctx.runtime_env())?);
        let (versions, log) = (from.numbers().await?, from.list(LOG).await?);
        let theirs = match to.numbers().await {
            Err(Error::NoStore { .. }) => {
                to.check_unused(true).await?;
                to.make_private().map(|()| Vec::new())?
            }
            other => other?,
        };
        if let Some(&newest) = theirs.last() {
            self.check_same_history(to, newest, &versions).await?;
        }

        let mut present = HashMap::new();
        for folder in OBJECT_FOLDERS.into_iter().chain([LOG]) {
            present
                .extend(to.list(folder).await?.into_iter().map(|file| (file.location, file.size)));
        }
        let mut missing = from.objects_of(&versions).await?;
        missing.retain(|object| present.get(&object.path()) != Some(&object.bytes));
        let bytes = missing.iter().map(|object| object.bytes).sum();
        let mut copied = Copied { versions: 0, files: missing.len() as u64, bytes };
        let copy = async |object: Object| {
            to.put(&object.path(), from.read(&object).await?).await?;
            let outcome = to.read(&object).await;
            if outcome.is_err() {
                // The next backup would take it for a good one.
                to.delete(&object.path()).await?;
            }
            outcome.map(drop)
        };
        let copies: Vec<_> = missing.into_iter().map(copy).collect();
        futures::stream::iter(copies).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;

        // Delta wants a commit before its checkpoint. But a version exists once its commit does, and
        // one that lacks the version before it cannot be read without the checkpoint.
        let follows = |number: u64| {
            [&versions, &theirs].iter().any(|it| it.contains(&number.wrapping_sub(1)))
        };
        let is_new = |&(number, _): &(u64, bool)| versions.contains(&number);
        let log = log
            .into_iter()
            .filter_map(|file| Some((version_of(&file.location).filter(is_new)?, file.location)));
        let mut log: Vec<_> = log.filter(|(_, path)| !present.contains_key(path)).collect();
        log.sort_by_cached_key(|&((number, is_commit), _)| (number, is_commit != follows(number)));
        for ((_, is_commit), path) in log {
            let bytes = from
                .get(&path)
                .await?
                .ok_or_else(|| from.damage(&path, "it has gone during the backup"))?;
            if is_commit {
                to.put_new(&path, bytes.clone()).await?
            } else {
                to.put(&path, bytes.clone()).await?
            }
            if to.get(&path).await? != Some(bytes) {
                return Err(to.damage(&path, "it does not read back as it was written"));
            }
            copied.versions += u64::from(is_commit);
        }
        to.name_last_checkpoint().await.map(|()| copied)
    }

    /// Fails unless the newest version of a backup is one that this store has, or once had.
    async fn check_same_history(
        &self,
        backup: &Storage,
        newest: u64,
        versions: &[u64],
    ) -> Result<()> {
        let is_same = match versions.binary_search(&newest) {
            Ok(_) => {
                backup.get(&commit_path(newest)).await?
                    == self.storage.get(&commit_path(newest)).await?
            }
            Err(0) => {
                backup.version(Some(newest)).await?.store_id == self.version(None).await?.store_id
            }
            Err(_) => false,
        };
        let problem = format!(
            "{}: its version {newest} is not from {}, and nothing is overwritten",
            backup.name, self.storage.name
        );
        is_same.then_some(()).ok_or(Error::Refused(problem))
    }
}

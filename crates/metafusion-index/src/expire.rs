//! Deletes old versions. Nothing else does.

use std::collections::HashSet;

use chrono::{DateTime, TimeDelta, Utc};
use futures::{StreamExt, TryStreamExt};

use crate::log::{LOG, version_of};
use crate::storage::{IN_FLIGHT, OBJECT_FOLDERS, Object, is_ours};
use crate::{Result, Store};

/// A file that no version names may be a running writer's, until it is this old.
const GRACE: TimeDelta = TimeDelta::days(7);

/// Which versions go: those that pass both tests.
#[derive(Clone, Copy, Debug)]
pub struct Expire {
    /// This many of the newest stay, and always one.
    pub keep: usize,
    /// Only those made before this time go.
    pub before: Option<DateTime<Utc>>,
}

/// What [`Store::expire`] deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs)]
pub struct Expired {
    pub versions: Vec<u64>,
    pub files: u64,
    pub bytes: u64,
    /// Set if this version and the later ones stayed only because the next publishing needs it.
    pub held_for_publishing: Option<u64>,
}

impl Store {
    /// Deletes the oldest versions, the files that only they need, and files that failed writers
    /// left over a week ago.
    pub async fn expire(&self, expire: Expire) -> Result<Expired> {
        let (storage, versions) = (&self.storage, self.versions().await?);
        let candidates = &versions[..versions.len().saturating_sub(expire.keep.max(1))];
        let is_old = |time| expire.before.is_none_or(|before| time < before);
        let mut going: Vec<_> =
            candidates.iter().take_while(|it| is_old(it.time)).map(|it| it.number).collect();
        let published = crate::publish::versions_in_use(storage).await?;
        let held = going.iter().position(|number| published.contains(number));
        let held_for_publishing = held.and_then(|at| going.drain(at..).next());
        let oldest_kept = versions[going.len()].number;

        // Nothing goes unless all that stays is known. What goes may be damaged.
        let kept: Vec<_> = versions[going.len()..].iter().map(|it| it.number).collect();
        let mut needed = storage.objects_of(&kept).await?;
        let freed = storage.objects_of(&going).await.unwrap_or_default();
        if !going.is_empty() {
            storage.checkpoint(oldest_kept).await?;
        }
        let log = storage.list(LOG).await?.into_iter();
        let mut log: Vec<_> =
            log.filter_map(|it| Some((version_of(&it.location)?, it.location))).collect();
        log.sort_unstable_by_key(|&((number, is_commit), _)| (number, !is_commit));
        for (_, path) in log.iter().filter(|((number, _), _)| *number < oldest_kept) {
            storage.delete(path).await?;
        }
        // A restore may have brought one of them back meanwhile.
        let since: Vec<_> =
            storage.numbers().await?.into_iter().filter(|it| !kept.contains(it)).collect();
        needed.extend(storage.objects_of(&since).await?);

        let [needed, freed] =
            [needed, freed].map(|it| it.iter().map(Object::path).collect::<HashSet<_>>());
        let mut files = Vec::new();
        for folder in OBJECT_FOLDERS.into_iter().chain([LOG]) {
            files.extend(storage.list(folder).await?);
        }
        files.retain(|file| {
            let is_abandoned = is_ours(&file.location) && file.last_modified < Utc::now() - GRACE;
            !needed.contains(&file.location) && (freed.contains(&file.location) || is_abandoned)
        });
        let deletions: Vec<_> = files.iter().map(|file| storage.delete(&file.location)).collect();
        futures::stream::iter(deletions).buffer_unordered(IN_FLIGHT).try_collect::<()>().await?;
        let bytes = files.iter().map(|file| file.size).sum();
        Ok(Expired { versions: going, files: files.len() as u64, bytes, held_for_publishing })
    }
}

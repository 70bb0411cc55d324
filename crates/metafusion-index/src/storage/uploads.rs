//! Writes the objects of a new version in the background.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::common::runtime::SpawnedTask;
use futures::StreamExt;
use object_store::path::Path;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use uuid::Uuid;

use super::folder::DRAFT_PREFIX;
use super::{IN_FLIGHT, OBJECT_FOLDERS, Object, Storage, checksum};
use crate::{Error, Result};

/// Whether a file is an object, or a draft of any file.
pub fn is_ours(path: &Path) -> bool {
    let Some((folder, name)) = path.as_ref().split_once('/') else { return false };
    let is_random = name.split_once('.').is_some_and(|(stem, _)| Uuid::try_parse(stem).is_ok());
    name.starts_with(DRAFT_PREFIX) || OBJECT_FOLDERS.contains(&folder) && is_random
}

pub struct Uploads {
    pub storage: Storage,
    /// The objects of the last version, by checksum. One with the same bytes is used again.
    known: HashMap<String, Object>,
    turns: Arc<Semaphore>,
    written: Mutex<Vec<Object>>,
    tasks: Mutex<Vec<SpawnedTask<()>>>,
    failure: Arc<Mutex<Option<Error>>>,
}

impl Uploads {
    pub fn new(storage: Storage, known: impl IntoIterator<Item = Object>) -> Arc<Self> {
        Arc::new(Self {
            storage,
            known: known.into_iter().map(|object| (object.blake3.clone(), object)).collect(),
            turns: Semaphore::new(IN_FLIGHT).into(),
            written: Mutex::default(),
            tasks: Mutex::default(),
            failure: Arc::default(),
        })
    }

    /// Starts to write an object. It can be read after [`Self::flush`].
    pub async fn put(&self, folder: &str, extension: &str, bytes: Vec<u8>) -> Result<Object> {
        let blake3 = checksum(&bytes);
        if let Some(known) = self.known.get(&blake3)
            && self.storage.read(known).await.is_ok()
        {
            return Ok(known.clone());
        }
        let name = format!("{folder}/{}.{extension}", Uuid::new_v4());
        let object = Object { name, bytes: bytes.len() as u64, blake3 };
        let turn = Arc::clone(&self.turns).acquire_owned().await;
        self.check()?;
        self.written.lock().push(object.clone());
        let (storage, path, failure) =
            (self.storage.clone(), object.path(), Arc::clone(&self.failure));
        self.tasks.lock().push(SpawnedTask::spawn(async move {
            if let Err(error) = storage.put(&path, bytes.into()).await {
                failure.lock().get_or_insert(error);
            }
            drop(turn);
        }));
        Ok(object)
    }

    fn check(&self) -> Result<()> {
        self.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Waits until all are written.
    pub async fn flush(&self) -> Result<()> {
        let tasks = std::mem::take(&mut *self.tasks.lock());
        for task in tasks {
            task.join_unwind().await?;
        }
        self.check()
    }

    /// Tries to remove what was written and is not `wanted`. `expire` takes whatever is left.
    pub async fn remove_unless(&self, is_wanted: impl Fn(&Object) -> bool) {
        let _ = self.flush().await;
        let unwanted: Vec<_> =
            self.written.lock().iter().filter(|it| !is_wanted(it)).map(Object::path).collect();
        let mut deletions =
            self.storage.objects.delete_stream(futures::stream::iter(unwanted).map(Ok).boxed());
        // A store that fails one request is likely to fail the next.
        while let Some(Ok(_) | Err(object_store::Error::NotFound { .. })) = deletions.next().await {
        }
    }
}

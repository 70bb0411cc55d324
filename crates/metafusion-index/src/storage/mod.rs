//! A folder or a prefix in a bucket, and the checksummed objects in it.

mod folder;
mod small_files;
mod uploads;

use std::fmt::Display;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::execution::runtime_env::RuntimeEnv;
use deltalake_core::logstore::{LogStoreRef, StorageConfig, default_logstore};
use futures::TryStreamExt;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use url::Url;

use self::folder::SyncedFolder;
pub use self::uploads::{Uploads, is_ours};
use crate::{Error, Result};

/// The folders of the objects that versions name. Delta leaves alone those that start with `_`.
pub const FILES: &str = "files";
pub const AGGREGATES: &str = "_aggregates";
pub const TREE: &str = "_tree";
pub const OBJECT_FOLDERS: [&str; 3] = [FILES, AGGREGATES, TREE];
/// How many requests run at once.
pub const IN_FLIGHT: usize = 16;
/// A local file this small is read in less time than it takes to wake another thread for it.
const MAX_READ_IN_PLACE: u64 = 256 << 10;

/// A file that never changes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Object {
    pub name: String,
    pub bytes: u64,
    pub blake3: String,
}

impl Object {
    pub fn path(&self) -> Path {
        self.name.as_str().into()
    }
}

#[derive(Clone)]
pub struct Storage {
    /// As the user gave it.
    pub name: Arc<str>,
    pub objects: Arc<dyn ObjectStore>,
    pub delta: LogStoreRef,
    pub folder: Option<PathBuf>,
}

impl std::fmt::Debug for Storage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Storage {
    pub fn open(location: &str, runtime: &RuntimeEnv) -> Result<Self> {
        let failed = |cause: &dyn Display| Error::refused(format!("{location}: {cause}"));
        let local = location.strip_prefix("file://").unwrap_or(location);
        let (root, prefix, folder): (Arc<dyn ObjectStore>, _, _) = if local.contains("://") {
            let (root, key) = metafusion::extension::object_store(location, runtime)?;
            (root, Path::parse(key), None)
        } else {
            let folder = resolved(local.as_ref()).map_err(|it| failed(&it))?;
            (Arc::new(SyncedFolder::new(&folder)), Path::from_absolute_path(&folder), Some(folder))
        };
        let objects = Arc::new(PrefixStore::new(root, prefix.map_err(|it| failed(&it))?));
        // Delta is told that the table is at the top, as it decodes a `%` in a location twice.
        let top = Url::parse("memory:///").expect("a valid URL");
        let delta =
            default_logstore(objects.clone(), objects.clone(), &top, &StorageConfig::default());
        Ok(Self { name: location.into(), objects, delta, folder })
    }

    /// Makes a local folder, and lets only its owner in.
    pub fn make_private(&self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        let make = || {
            folder.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            std::fs::set_permissions(folder, std::fs::Permissions::from_mode(0o700))?;
            folder.parent().map_or(Ok(()), |parent| std::fs::File::open(parent)?.sync_all())
        };
        make().map_err(|cause| self.failure(cause))
    }

    /// Fails unless there is nothing here but what an unfinished first write leaves.
    pub async fn check_unused(&self, is_backup: bool) -> Result<()> {
        let mut all = self.objects.list(None);
        while let Some(object) = all.try_next().await.map_err(|it| self.failure(it))? {
            // A backup copies a checkpoint before its commit.
            let is_checkpoint = is_backup && object.location.as_ref().starts_with(crate::log::LOG);
            if !is_ours(&object.location) && !is_checkpoint {
                return Err(Error::NotEmpty { store: self.name.to_string() });
            }
        }
        Ok(())
    }

    pub fn failure(&self, cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error::Storage { store: self.name.to_string(), cause: cause.into() }
    }

    pub fn damage(&self, name: impl Display, cause: impl Display) -> Error {
        Error::Damaged {
            store: self.name.to_string(),
            name: name.to_string(),
            cause: cause.to_string(),
        }
    }

    /// `None` if there is no such file.
    pub async fn get(&self, path: &Path) -> Result<Option<Bytes>> {
        match async { self.objects.get(path).await?.bytes().await }.await {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|cause| self.failure(cause)),
        }
    }

    pub async fn put(&self, path: &Path, bytes: Bytes) -> Result<()> {
        self.objects.put(path, bytes.into()).await.map(drop).map_err(|cause| self.failure(cause))
    }

    /// Writes a commit, which must not exist.
    pub async fn put_new(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let outcome = self.objects.put_opts(path, bytes.into(), PutMode::Create.into()).await;
        outcome.map(drop).map_err(|cause| self.failure(cause))
    }

    /// The bytes of an object, once they have passed its checksum.
    pub async fn read(&self, object: &Object) -> Result<Bytes> {
        let local = self.folder.as_ref().map(|folder| folder.join(object.path().as_ref()));
        let bytes = match local.filter(|_| object.bytes <= MAX_READ_IN_PLACE).map(std::fs::read) {
            Some(Ok(bytes)) => Some(bytes.into()),
            // This also says what is wrong.
            _ => self.get(&object.path()).await?,
        };
        let bytes = bytes.ok_or_else(|| self.damage(&object.name, "it is missing"))?;
        match checksum(&bytes) == object.blake3 {
            true => Ok(bytes),
            false => Err(self.damage(&object.name, "its checksum is wrong")),
        }
    }

    pub async fn read_json<T: DeserializeOwned>(&self, object: &Object) -> Result<T> {
        serde_json::from_slice(&self.read(object).await?)
            .map_err(|cause| self.damage(&object.name, cause))
    }

    pub async fn list(&self, folder: &str) -> Result<Vec<ObjectMeta>> {
        self.objects
            .list(Some(&folder.into()))
            .try_collect()
            .await
            .map_err(|cause| self.failure(cause))
    }

    /// A file that is gone already is no failure.
    pub async fn delete(&self, path: &Path) -> Result<()> {
        match self.objects.delete(path).await {
            Ok(()) | Err(object_store::Error::NotFound { .. }) => Ok(()),
            Err(cause) => Err(self.failure(cause)),
        }
    }
}

fn checksum(bytes: &[u8]) -> String {
    blake3::hash(bytes).to_string()
}

/// An absolute path without `..`, which need not exist.
fn resolved(path: &std::path::Path) -> std::io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    path.canonicalize().or_else(|cause| match path.parent().zip(path.file_name()) {
        Some((parent, name)) if cause.kind() == std::io::ErrorKind::NotFound => {
            Ok(resolved(parent)?.join(name))
        }
        _ => Err(cause),
    })
}

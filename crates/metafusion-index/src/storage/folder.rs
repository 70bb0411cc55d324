//! A local object store whose writes outlast a power cut. object_store's own does not sync them.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::BoxStream;
use futures::{StreamExt, TryFutureExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

/// A file is written under a name that starts with this, and then renamed.
pub const DRAFT_PREFIX: &str = ".metafusion-";

#[derive(Clone, Debug)]
pub struct SyncedFolder {
    files: Arc<LocalFileSystem>,
    top: PathBuf,
    /// The directories that have new entries. They are synced before a commit, and not for each.
    unsynced: Arc<Mutex<BTreeSet<PathBuf>>>,
}

impl SyncedFolder {
    pub fn new(top: &std::path::Path) -> Self {
        Self { files: Arc::default(), top: top.into(), unsynced: Arc::default() }
    }

    /// A write that must not replace anything is a commit.
    fn write(
        &self,
        target: &std::path::Path,
        payload: &PutPayload,
        is_commit: bool,
    ) -> io::Result<()> {
        // Whoever the owner has let into the store may read its new files too.
        let mode = fs::metadata(&self.top)?.permissions().mode();
        let folder = target.parent().unwrap_or(&self.top);
        if !folder.exists() {
            fs::DirBuilder::new().recursive(true).mode(mode & 0o777).create(folder)?;
            self.unsynced.lock().insert(self.top.clone());
        }
        let mut draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .permissions(Permissions::from_mode(mode & 0o666))
            .tempfile_in(folder)?;
        payload.iter().try_for_each(|bytes| draft.as_file_mut().write_all(bytes))?;
        draft.as_file().sync_all()?;
        if !is_commit {
            draft.persist(target)?;
            self.unsynced.lock().insert(folder.into());
            return Ok(());
        }
        let mut unsynced = self.unsynced.lock();
        unsynced.iter().try_for_each(|folder| File::open(folder)?.sync_all())?;
        unsynced.clear();
        draft.persist_noclobber(target)?;
        File::open(folder)?.sync_all()
    }
}

impl std::fmt::Display for SyncedFolder {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.top.display().fmt(f)
    }
}

#[async_trait]
impl ObjectStore for SyncedFolder {
    async fn put_opts(
        &self,
        location: &Path,
        payload: PutPayload,
        options: PutOptions,
    ) -> Result<PutResult> {
        let (own, target) = (self.clone(), self.files.path_to_filesystem(location)?);
        let write = move || own.write(&target, &payload, options.mode == PutMode::Create);
        match tokio::task::spawn_blocking(write).await? {
            Ok(()) => Ok(PutResult { e_tag: None, version: None }),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                Err(object_store::Error::AlreadyExists {
                    path: location.to_string(),
                    source: cause.into(),
                })
            }
            Err(cause) => {
                Err(object_store::Error::Generic { store: "file system", source: cause.into() })
            }
        }
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(location, options).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.files.get_opts(location, options).await
    }

    async fn get_ranges(
        &self,
        location: &Path,
        ranges: &[std::ops::Range<u64>],
    ) -> Result<Vec<bytes::Bytes>> {
        self.files.get_ranges(location, ranges).await
    }

    fn delete_stream(
        &self,
        locations: BoxStream<'static, Result<Path>>,
    ) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(locations)
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.files.list(prefix)
    }

    fn list_with_offset(
        &self,
        prefix: Option<&Path>,
        offset: &Path,
    ) -> BoxStream<'static, Result<ObjectMeta>> {
        // Delta reads its log with this, and counts on the order that S3 has.
        let sorted = self.files.list_with_offset(prefix, offset).try_collect::<Vec<_>>().map_ok(
            |mut files| {
                files.sort_unstable_by(|a, b| a.location.cmp(&b.location));
                futures::stream::iter(files).map(Ok)
            },
        );
        sorted.try_flatten_stream().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.files.list_with_delimiter(prefix).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}

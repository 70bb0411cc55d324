//! The listing of an object store.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use datafusion::arrow::array::RecordBatch;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use metafusion_schema::text::unescape;
use metafusion_schema::{Cancel, FileColumn, FileKind, FileRow, FilesBuilder, Progress};
use metafusion_sources::{Error, Reader, Reading, Request, Result, Source};
use object_store::ObjectMeta;
use object_store::path::Path;

use super::store::Remote;

pub const ETAG_COLUMN: &str = "etag";
/// One page of an S3 listing.
const ROWS_PER_BATCH: usize = 1000;

#[derive(Clone)]
pub struct Bucket {
    url: String,
    remote: Remote,
}

impl Bucket {
    pub fn new(url: &str, remote: Remote) -> Self {
        Self { url: url.into(), remote }
    }

    fn failure(&self, cause: impl fmt::Display) -> Error {
        Error::Refused { name: self.url.clone(), problem: cause.to_string() }
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "bucket={}", self.url)
    }
}

pub fn is_known(column: FileColumn) -> bool {
    matches!(column, FileColumn::Type | FileColumn::Size | FileColumn::Mtime)
}

impl Source for Bucket {
    fn knows(&self, column: FileColumn) -> bool {
        is_known(column)
    }

    fn can_prune(&self) -> bool {
        true
    }

    fn start(&self, request: Request) -> Result<Arc<dyn Reading>> {
        let top = Path::parse(self.remote.key(&self.url)).map_err(|cause| self.failure(cause))?;
        let folder =
            request.scope.common_prefix().rsplit_once('/').map_or("", |(folder, _)| folder);
        let wanted = str::from_utf8(&unescape(folder))
            .ok()
            .and_then(|folder| Path::parse(format!("{top}{folder}")).ok());
        let prefix =
            wanted.filter(|wanted| wanted.prefix_matches(&top)).unwrap_or_else(|| top.clone());
        let listing = Arc::new(Listing {
            bucket: self.clone(),
            top,
            prefix,
            request,
            is_cancelled: false.into(),
        });
        listing.request.monitor.watch(&listing);
        Ok(listing)
    }
}

/// Its pages follow one another, so it has a single reader.
struct Listing {
    bucket: Bucket,
    top: Path,
    prefix: Path,
    request: Request,
    is_cancelled: AtomicBool,
}

impl Cancel for Listing {
    fn cancel(&self) {
        self.is_cancelled.store(true, Relaxed);
    }
}

impl Reading for Listing {
    fn reader(self: Arc<Self>) -> Box<dyn Reader> {
        let rows = FilesBuilder::new(self.request.projection.clone(), ROWS_PER_BATCH, is_known);
        let objects = self.bucket.remote.store.list(Some(&self.prefix)).fuse().boxed();
        Box::new(Pages { listing: self, objects, held: None, rows, path: Vec::new() })
    }
}

struct Pages {
    listing: Arc<Listing>,
    objects: BoxStream<'static, object_store::Result<ObjectMeta>>,
    /// The last object, whose type depends on the next.
    held: Option<ObjectMeta>,
    rows: FilesBuilder,
    path: Vec<u8>,
}

impl Reader for Pages {
    fn next_batch(&mut self) -> Result<Option<RecordBatch>> {
        let Listing { bucket, top, request, is_cancelled, .. } = &*self.listing;
        if is_cancelled.load(Relaxed) {
            return Err(Error::Cancelled);
        }
        let page = bucket
            .remote
            .runtime
            .block_on((&mut self.objects).take(ROWS_PER_BATCH).try_collect::<Vec<_>>());
        let page = page.map_err(|cause| bucket.failure(cause))?;
        if page.is_empty() && self.held.is_none() {
            return Ok(None);
        }
        request.monitor.add_progress(Progress { done: page.len() as u64, total: 0 });
        let end = page.is_empty().then_some(None);
        for next in page.into_iter().map(Some).chain(end) {
            let Some(object) = std::mem::replace(&mut self.held, next) else { continue };
            let below_top = object
                .location
                .as_ref()
                .strip_prefix(top.as_ref())
                .unwrap_or_default()
                .trim_start_matches('/');
            // object_store drops the slash of a folder's marker. Its contents come right after it.
            let has_contents = self
                .held
                .as_ref()
                .is_some_and(|next| next.location.prefix_matches(&object.location));
            let is_folder = below_top.is_empty() || (object.size == 0 && has_contents);
            self.path.clear();
            self.path.push(b'/');
            self.path.extend_from_slice(below_top.as_bytes());
            let mut row = FileRow {
                kind: Some(if is_folder { FileKind::Dir } else { FileKind::File }),
                size: object.size.try_into().ok(),
                mtime: Some(object.last_modified.timestamp_micros()),
                own: &[object.e_tag.as_deref().map(|tag| tag.trim_matches('"').as_bytes())],
                ..FileRow::default()
            };
            row.set_path(&self.path);
            self.rows.push(&row);
        }
        Ok(Some(self.rows.finish()?))
    }
}

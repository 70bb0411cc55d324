//! GUFI's index, and its traces.

mod index;
pub(crate) mod sqlite;
mod trace;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::text::TextReading;
use crate::tree::{Traversal, open_top};
use crate::{Error, LocalStorage, Reading, Request, Result, Source, Storage};

/// A GUFI index of any version, rolled up or not, or the trace files that one is made from.
#[derive(Clone)]
pub struct Gufi {
    location: PathBuf,
    skips_bad: bool,
    storage: Arc<dyn Storage>,
}

impl Gufi {
    /// A folder of an index; or a trace file, a folder or glob of them, or the prefix that they
    /// were written with.
    pub fn new(location: impl Into<PathBuf>) -> Self {
        Self { location: location.into(), skips_bad: false, storage: Arc::new(LocalStorage) }
    }

    /// Whether to pass over a trace's bad records, and give a notice of how many. By default the
    /// first fails the query.
    #[must_use]
    pub fn skip_bad_records(self, skips_bad: bool) -> Self {
        Self { skips_bad, ..self }
    }

    /// Opens traces through this.
    #[must_use]
    pub fn with_storage(self, storage: Arc<dyn Storage>) -> Self {
        Self { storage, ..self }
    }

    fn trace_files(&self) -> std::io::Result<Vec<String>> {
        let location = self.location.to_string_lossy();
        self.storage.list(&location).or_else(|cause| {
            let mut numbered =
                self.storage.list(&format!("{}.[0-9]*", glob::Pattern::escape(&location)))?;
            numbered.retain(|name| {
                let plain = name.trim_end_matches(".gz").trim_end_matches(".zst");
                plain.rsplit('.').next().is_some_and(|thread| thread.parse::<u32>().is_ok())
            });
            if numbered.is_empty() { Err(cause) } else { Ok(numbered) }
        })
    }
}

/// Whether a database is in this folder, or in one of the first few below it.
fn is_index(folder: &Path, levels: usize) -> bool {
    let below = || {
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(|it| it.file_type().is_ok_and(|it| it.is_dir()))
            .take(4)
    };
    folder.join(index::DATABASE).symlink_metadata().is_ok()
        || (levels > 0 && below().any(|entry| is_index(&entry.path(), levels - 1)))
}

impl fmt::Display for Gufi {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "gufi={}", self.location.display())
    }
}

impl Source for Gufi {
    fn own_columns(&self) -> Vec<String> {
        vec![crate::DEVICE_COLUMN.into()]
    }

    fn knows(&self, column: metafusion_schema::FileColumn) -> bool {
        crate::is_from_stat(column)
    }

    fn can_prune(&self) -> bool {
        true
    }

    fn start(&self, request: Request) -> Result<Arc<dyn Reading>> {
        if is_index(&self.location, 6) {
            return Ok(Traversal::start(
                &self.location,
                open_top(&self.location)?,
                request,
                index::Databases::default(),
            ));
        }
        let files =
            self.trace_files().map_err(|cause| Error::io(self.location.display(), cause))?;
        if files.is_empty() {
            return Err(Error::refused(
                self.location.display(),
                "not a GUFI index or trace: it has no db.db, and no other file",
            ));
        }
        Ok(TextReading::start(
            trace::Trace,
            Arc::clone(&self.storage),
            files,
            self.skips_bad,
            request,
        ))
    }
}

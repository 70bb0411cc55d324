//! Stores as their callers use them. One binary, because each takes seconds to link.

mod changelog;
mod diff;
mod faults;
mod history;
mod model;
mod publish;
mod queries;
mod refresh;
mod tags;

use std::path::PathBuf;

use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::prelude::{SessionConfig, SessionContext};
use metafusion_index::{Refresh, Settings, Source, Store, Version};
use tempfile::TempDir;

/// A store, in a session where `$store` stands for its location and `$listing` for its source.
struct Fixture {
    ctx: SessionContext,
    store: Store,
    location: String,
    folder: TempDir,
}

impl Fixture {
    /// The recorded source must not be read again as if it were whole.
    async fn assert_needs_source(&self) {
        let refused = self.store.refresh(metafusion_index::Refresh::default()).await.unwrap_err();
        assert!(refused.to_string().contains("name the source"));
    }

    /// Small batches make small leaves, and so a tall tree of few rows.
    fn new(batch_rows: usize) -> Self {
        let ctx = SessionContext::new_with_config(
            SessionConfig::new().with_batch_size(batch_rows).with_target_partitions(2),
        );
        metafusion_index::register(&ctx);
        let folder = tempfile::tempdir().unwrap();
        let location = folder.path().join("store").to_str().unwrap().to_owned();
        Self { store: Store::open(&ctx, &location).unwrap(), ctx, location, folder }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the listing of a model.
    fn export(&self, model: &model::Model) -> Source {
        std::fs::write(self.path("files.csv"), model.listing()).unwrap();
        let location = self.path("files.csv").to_str().unwrap().into();
        Source::Listing { location, layout: model::LAYOUT.into(), skip_bad_records: false }
    }

    async fn create(&self, model: &model::Model) -> Version {
        self.store.create(self.export(model), Settings::default()).await.unwrap()
    }

    async fn refresh(&self, model: &model::Model, patterns: &[&str]) -> Version {
        self.export(model);
        self.store
            .refresh(patterns.iter().copied().fold(Refresh::default(), Refresh::scan_pattern))
            .await
            .unwrap()
    }

    fn expand(&self, sql: &str) -> String {
        sql.replace("$store", &format!("'{}'", self.location))
    }

    /// The values as text. NULL is empty.
    async fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        let (frame, mut rows) = (self.ctx.sql(&self.expand(sql)).await.expect(sql), Vec::new());
        for batch in frame.collect().await.expect(sql) {
            let columns: Vec<_> = batch
                .columns()
                .iter()
                .map(|it| ArrayFormatter::try_new(it, &FormatOptions::default()).unwrap())
                .collect();
            rows.extend(
                (0..batch.num_rows()).map(|row| {
                    columns.iter().map(|it| it.value(row).to_string()).collect::<Vec<_>>()
                }),
            );
        }
        rows
    }

    /// Asserts that the newest version has the model's rows, and the index of those.
    async fn check(&self, model: &model::Model) {
        let sql = "SELECT path, fid, nlink, uid, size, is_primary FROM snapshot_files($store)";
        metafusion_testkit::assert_same("rows", self.rows(sql).await, model.rows());
        let sql = "SELECT file_count, size_total FROM snapshot_aggregates($store) WHERE principal = 'dir::/'";
        assert_eq!(self.rows(sql).await, [model.totals().map(|it| it.to_string())]);
        self.store.verify(None).await.unwrap();
    }

    /// The names in one of the store's folders.
    fn files_in(&self, folder: &str) -> Vec<PathBuf> {
        std::fs::read_dir(self.path("store").join(folder))
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .collect()
    }
}

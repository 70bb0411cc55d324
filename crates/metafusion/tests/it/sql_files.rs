//! Runs the `.slt` files on the demo. Their expected rows come from `testdata/demo-truth.tsv`.

use datafusion::error::{DataFusionError, Result};
use datafusion::prelude::{SessionConfig, SessionContext};
use metafusion_testkit::{demo, repository};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

use crate::support::as_text;

struct Database(SessionContext);

#[async_trait::async_trait]
impl AsyncDB for Database {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let path = demo().display().to_string();
        let batches = self.0.sql(&sql.replace("demo.mdt", &path)).await?.collect().await?;
        let mut rows = as_text(&batches, "NULL");
        // Of a plan, only what the scans say does not change with DataFusion or the thread count.
        if sql.starts_with("EXPLAIN") {
            let scans = rows[1][1].lines().filter_map(|line| line.split_once("DataSourceExec: "));
            rows = scans.map(|(_, scan)| vec![scan.into()]).collect();
        }
        rows.iter_mut().flatten().for_each(|value| *value = value.replace(&path, "demo.mdt"));
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)],
            rows,
        })
    }

    async fn shutdown(&mut self) {}
}

#[tokio::test(flavor = "multi_thread")]
async fn sql_files_pass_at_any_thread_count() {
    let files = std::fs::read_dir(repository().join("crates/metafusion/tests/it/slt")).unwrap();
    let files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    for (file, threads) in files.iter().flat_map(|file| [1, 2, 7].map(|threads| (file, threads))) {
        let connect = || async move {
            let ctx = SessionContext::new_with_config(
                SessionConfig::new().with_target_partitions(threads),
            );
            metafusion::register(&ctx);
            Ok(Database(ctx))
        };
        if let Err(error) = Runner::new(connect).run_file_async(file).await {
            panic!("with {threads} threads: {error}");
        }
    }
}

use std::path::PathBuf;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::Result;
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use metafusion::schema::text::unescape;
use metafusion_testkit::{Row, osts_in, percent_encode};
use tokio::runtime::Runtime;

/// A session in which `$mdts` stands for a list of devices, and `$osts` for the OSTs beside them.
pub struct Session {
    pub ctx: SessionContext,
    mdts: String,
    osts: String,
    runtime: Runtime,
}

impl Session {
    pub fn new(mdts: &[PathBuf], threads: usize) -> Self {
        // Small batches make small images cross the boundaries between them.
        let config = SessionConfig::new().with_target_partitions(threads).with_batch_size(1000);
        let ctx = SessionContext::new_with_config(config);
        metafusion::register(&ctx);
        let osts = mdts.first().and_then(|it| it.parent()).map(osts_in).unwrap_or_default();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(threads).build().unwrap();
        Self { ctx, mdts: list(mdts), osts: list(&osts), runtime }
    }

    fn expand(&self, sql: &str) -> String {
        sql.replace("$mdts", &self.mdts).replace("$osts", &self.osts)
    }

    pub fn batches(&self, sql: &str) -> Result<Vec<RecordBatch>> {
        let sql = self.expand(sql);
        self.runtime.block_on(async { self.ctx.sql(&sql).await?.collect().await })
    }

    /// The values as text. NULL is empty.
    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<Vec<String>> {
        as_text(&self.batches(sql).unwrap_or_else(|error| panic!("{sql}: {error}")), "")
    }

    #[track_caller]
    pub fn column(&self, sql: &str) -> Vec<String> {
        self.rows(sql).into_iter().map(|mut row| row.remove(0)).collect()
    }

    /// The rows by column name, with `path` and `target` as the recorded answers write them.
    #[track_caller]
    pub fn named_rows(&self, sql: &str) -> Vec<Row> {
        let batches = self.batches(sql).unwrap_or_else(|error| panic!("{sql}: {error}"));
        let names: Vec<_> =
            batches[0].schema().fields().iter().map(|field| field.name().clone()).collect();
        let named = |(name, value): (String, String)| match name.as_str() {
            "path" | "target" => (name, percent_encode(&unescape(&value))),
            _ => (name, value),
        };
        as_text(&batches, "")
            .into_iter()
            .map(|row| names.iter().cloned().zip(row).map(named).collect())
            .collect()
    }

    #[track_caller]
    pub fn error(&self, sql: &str) -> String {
        self.batches(sql).expect_err(sql).find_root().to_string()
    }

    /// The physical plan.
    pub fn explain(&self, sql: &str) -> String {
        self.rows(&format!("EXPLAIN {sql}")).remove(1).remove(1)
    }

    /// Runs a query, and adds up one of its scans' counters.
    pub fn count(&self, sql: &str, counter: &str) -> usize {
        fn total(plan: &dyn ExecutionPlan, counter: &str) -> usize {
            let own = plan
                .metrics()
                .and_then(|metrics| metrics.sum_by_name(counter))
                .map_or(0, |it| it.as_usize());
            own + plan.children().iter().map(|child| total(child.as_ref(), counter)).sum::<usize>()
        }
        self.runtime.block_on(async {
            let frame = self.ctx.sql(&self.expand(sql)).await.unwrap();
            let plan = frame.create_physical_plan().await.unwrap();
            collect(plan.clone(), self.ctx.task_ctx()).await.unwrap();
            total(plan.as_ref(), counter)
        })
    }
}

/// Paths as a list in SQL.
pub fn list(paths: &[PathBuf]) -> String {
    let paths: Vec<_> = paths.iter().map(|path| format!("'{}'", path.display())).collect();
    format!("[{}]", paths.join(", "))
}

pub fn as_text(batches: &[RecordBatch], null: &str) -> Vec<Vec<String>> {
    let options = FormatOptions::new().with_null(null);
    let rows = |batch: &RecordBatch| {
        let columns: Vec<_> = batch
            .columns()
            .iter()
            .map(|it| ArrayFormatter::try_new(it, &options).unwrap())
            .collect();
        (0..batch.num_rows())
            .map(|row| columns.iter().map(|it| it.value(row).to_string()).collect())
            .collect::<Vec<_>>()
    };
    batches.iter().flat_map(rows).collect()
}

/// The columns of each row that `names` lists, apart by spaces.
pub fn pick<'a>(rows: impl IntoIterator<Item = &'a Row>, names: &str) -> Vec<Vec<String>> {
    rows.into_iter().map(|row| names.split(' ').map(|name| row[name].clone()).collect()).collect()
}

/// `lustre_files` with the columns of a `truth.tsv`.
pub const FILES: &str = "
    SELECT * EXCEPT (atime, mtime, ctime), mdt_index AS mdt, CAST(atime AS BIGINT) / 1000000 AS atime,
           CAST(mtime AS BIGINT) / 1000000 AS mtime, CAST(ctime AS BIGINT) / 1000000 AS ctime
    FROM lustre_files($mdts)";

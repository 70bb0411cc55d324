//! Reads a source, or a part of it, in the order of its paths.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use chrono::{DateTime, Utc};
use datafusion::arrow::array::BooleanArray;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::TableProvider;
use datafusion::functions::string::expr_fn::starts_with;
use datafusion::logical_expr::utils::disjunction;
use datafusion::logical_expr::{Expr, ident, lit};
use datafusion::physical_plan::execute_stream_partitioned;
use datafusion::prelude::SessionContext;
use futures::{StreamExt, TryStreamExt};
use metafusion::extension::sort_by_first_column;
use metafusion::schema::FileColumn;
use metafusion::{Globs, Monitor, Report};
use tempfile::NamedTempFile;

use super::changelogs::Changelogs;
use super::repeats::once_each;
use super::slim::{NAME, Slim};
use crate::compare::{Rows, keys, retain, whole_groups};
use crate::tags::untagged;
use crate::tree::Node;
use crate::version::Layout;
use crate::{Error, Mark, Operation, Result, Source, Version};

pub struct Scanner {
    ctx: SessionContext,
    monitor: Monitor,
    /// As it is recorded, and as it is read.
    pub source: Source,
    readable: Source,
    _spool: Option<NamedTempFile>,
}

/// Some of a source's paths.
#[derive(Clone)]
struct Part {
    /// A filter that they pass, which tells the source what it need not read.
    hint: Expr,
    has: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

/// A scan that has ended, with its rows still to be taken.
pub struct Scan {
    pub schema: SchemaRef,
    pub report: Report,
    /// How many rows there are, and how many of them are not directories.
    pub count: u64,
    pub files: u64,
    /// Where the changelogs stood before it began, if it is whole.
    marks: Vec<Mark>,
    source: Source,
    monitor: Monitor,
    rows: Rows,
}

impl Scanner {
    /// `is_repeated` says that the source may be read more than once.
    pub fn new(ctx: &SessionContext, source: Source, is_repeated: bool) -> Result<Self> {
        // In a session of its own, a monitor changes nothing for the caller.
        let (ctx, source) = (SessionContext::new_with_state(ctx.state()), source.absolute()?);
        let spool = || {
            let mut file = NamedTempFile::new()?;
            std::io::copy(&mut std::io::stdin(), &mut file).map(|_| file)
        };
        let spool = (is_repeated && source.is_standard_input()).then(spool).transpose();
        let spool = spool
            .map_err(|cause| Error::refused(format!("cannot keep standard input: {cause}")))?;
        let readable = match &spool {
            Some(file) => source.clone().map_paths(|_| Ok(file.path().into()))?,
            None => source.clone(),
        };
        Ok(Self { monitor: metafusion::monitor(&ctx), ctx, source, readable, _spool: spool })
    }

    pub fn notice(&self, text: &str) {
        self.monitor.notice(text.into());
    }

    /// Forgets what could not be read so far, as it is about to be read again.
    pub fn start_over(&self, reason: &str) {
        let notices = self.monitor.take_report().notices;
        notices.iter().map(String::as_str).chain([reason]).for_each(|it| self.notice(it));
    }

    pub fn report(&self) -> Report {
        self.monitor.report()
    }

    /// Its changelogs, if it is Lustre.
    pub async fn changelogs(&self) -> Result<Option<Changelogs>> {
        Changelogs::of(&self.source, &self.ctx).await
    }

    /// A damaged changelog does not keep a scan from being stored.
    async fn marks(&self) -> Result<Vec<Mark>> {
        let Some(changelogs) = self.changelogs().await? else { return Ok(Vec::new()) };
        let marks = changelogs.marks().await;
        Ok(marks.inspect_err(|error| self.notice(&error.to_string())).unwrap_or_default())
    }

    async fn table(&self, globs: Option<&Globs>) -> Result<Arc<dyn TableProvider>> {
        self.readable.table_within(&self.ctx, globs).await
    }

    pub async fn schema(&self) -> Result<SchemaRef> {
        untagged(&self.table(None).await?.schema())
    }

    pub async fn has_files(&self) -> Result<bool> {
        let is_file = ident("type").is_null().or(ident("type").not_eq(lit("dir")));
        let files = self.ctx.read_table(self.table(None).await?)?.filter(is_file)?;
        let first = files.select_columns(&["type"])?.limit(0, Some(1))?.collect().await?;
        Ok(first.iter().any(|rows| rows.num_rows() > 0))
    }

    /// All the rows, or those that match `globs`.
    pub async fn scan(&self, globs: Option<&Globs>) -> Result<Scan> {
        let part = globs.cloned().and_then(|globs| {
            let hint = disjunction(
                globs.prefixes().map(|prefix| starts_with(ident("path"), lit(prefix))),
            )?;
            Some(Part { hint, has: Arc::new(move |path| globs.matches(path)) })
        });
        let marks = if globs.is_none() { self.marks().await? } else { Vec::new() };
        Ok(Scan { marks, ..self.read(self.table(globs).await?, part).await? })
    }

    /// The rows with these paths.
    pub async fn look_up(&self, paths: HashSet<String>) -> Result<Scan> {
        let hint = ident("path").in_list(paths.iter().map(lit).collect(), false);
        self.read(
            self.table(None).await?,
            Some(Part { hint, has: Arc::new(move |path| paths.contains(path)) }),
        )
        .await
    }

    /// In a part, every row is given as primary: the truth would take a whole scan.
    async fn read(&self, table: Arc<dyn TableProvider>, part: Option<Part>) -> Result<Scan> {
        let (schema, state) = (untagged(&table.schema())?, self.ctx.state());
        let slim = Arc::new(Slim::new(&schema));
        let left_out = part.is_some().then_some(FileColumn::IsPrimary as usize);
        let columns: Vec<_> =
            (0..schema.fields().len()).filter(|&at| at != NAME && Some(at) != left_out).collect();
        // The optimiser has nothing to add, and would take as long as a small scan.
        let hints: Vec<_> = part.iter().map(|part| part.hint.clone()).collect();
        let plan = table.scan(&state, Some(&columns), &hints, None).await?;
        let (context, counts) = (state.task_ctx(), Arc::new([0, 0].map(AtomicU64::new)));
        let partitions =
            execute_stream_partitioned(plan, Arc::clone(&context))?.into_iter().map(|batches| {
                let (slim, part, counts) = (Arc::clone(&slim), part.clone(), Arc::clone(&counts));
                batches.map(move |rows| {
                    let (_, mut columns, count) = rows?.into_parts();
                    left_out.into_iter().for_each(|at| {
                        columns.insert(at - 1, Arc::new(BooleanArray::from(vec![true; count])))
                    });
                    let mut rows = slim.rows(columns)?;
                    if let Some(Part { has, .. }) = &part {
                        rows = retain(&rows, |at| has(keys(&rows).value(at)))?;
                    }
                    counts[0].fetch_add(rows.num_rows() as u64, Relaxed);
                    counts[1].fetch_add(Slim::files_among(&rows) as u64, Relaxed);
                    Ok(rows)
                })
            });
        let sorted = sort_by_first_column(partitions.collect(), &slim.schema, &context).await?;
        let mut rows = sorted.map(move |rows| slim.restore(&rows?)).err_into().boxed();
        if self.source.is_strict_export() {
            rows = whole_groups(rows).map(|rows| once_each(rows?)).boxed();
        }
        let [count, files] = counts.each_ref().map(|it| it.load(Relaxed));
        let (report, source, monitor) = (self.report(), self.source.clone(), self.monitor.clone());
        Ok(Scan { schema, report, files, count, marks: Vec::new(), source, monitor, rows })
    }
}

impl Scan {
    pub fn notice(&mut self, text: String) {
        self.monitor.notice(text.clone());
        self.report.notices.push(text);
    }

    /// A live source has two rows for a file that was replaced while it was scanned.
    pub fn may_repeat(&self) -> bool {
        !self.source.is_strict_export()
    }

    pub fn take_rows(&mut self) -> Rows {
        std::mem::replace(&mut self.rows, futures::stream::empty().boxed())
    }

    pub fn unreadable(&self) -> u64 {
        self.report.unreadable_count + self.report.skipped_records
    }

    pub fn version(
        self,
        base: Option<&Version>,
        time: DateTime<Utc>,
        layout: Layout,
        root: Node,
    ) -> Version {
        Version {
            unreadable: self.unreadable(),
            gaps: self.unreadable(),
            number: base.map_or(0, |base| base.number + 1),
            operation: base.map_or(Operation::Create, |_| Operation::Refresh),
            store_id: base
                .map_or_else(|| uuid::Uuid::new_v4().to_string(), |base| base.store_id.clone()),
            time,
            is_source_reusable: !self.source.is_standard_input(),
            source: self.source,
            scan_patterns: Vec::new(),
            rows_scanned: self.count,
            notices: self.report.notices,
            marks: self.marks,
            layout,
            root,
        }
    }
}

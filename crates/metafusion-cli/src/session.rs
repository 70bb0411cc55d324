//! Runs SQL, prints its results, and tells the user what the scans found.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::execution::disk_manager::DiskManager;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{DFParserBuilder, Statement};
use datafusion::sql::sqlparser::dialect::{GenericDialect, dialect_from_str};
use indicatif::ProgressBar;
use metafusion::Monitor;
use metafusion::extension::checked_tokens;
use metafusion_index::Source;
use tokio::runtime::Handle;

use crate::arguments::{Common, Io};
use crate::copy::{flatten_for_csv, redirect};
use crate::memory::Pool;
use crate::output::{self, Format, tell};
use crate::signals::Signals;
use crate::{Error, Result, find, from_first, progress, url_tables};

/// How many unreadable inodes or directories are named.
const MAX_NAMED: usize = 1000;
/// How long an interrupted statement gets to remove its files. A device may hang for ever.
const TIME_TO_TIDY: Duration = Duration::from_secs(2);

pub struct Session {
    pub format: Format,
    pub timing: bool,
    ctx: SessionContext,
    monitor: Monitor,
    runtime: Handle,
    signals: Signals,
    source: Option<Source>,
    all_complete: bool,
    /// When the work that `--timing` will report began.
    started: Instant,
}

impl Session {
    pub fn new(arguments: &Common, runtime: Handle) -> Result<Self> {
        let mut config = metafusion::session_config()
            .with_information_schema(true)
            .with_target_partitions(arguments.threads().get());
        // DataFusion stops at 100 GB, and sorting a billion files takes more.
        let disk = DiskManager::builder().with_max_temp_directory_size(u64::MAX);
        let mut environment = RuntimeEnvBuilder::new().with_disk_manager_builder(disk);
        if let Some(limit) = arguments.memory_limit {
            environment = environment.with_memory_pool(Arc::new(Pool::new(limit)));
            // Each partition of a sort sets this aside, which must not use up a small limit.
            let reserve = &mut config.options_mut().execution.sort_spill_reservation_bytes;
            *reserve = (*reserve).min(limit / 8 / arguments.threads());
        }
        let ctx = SessionContext::new_with_config_rt(config, environment.build_arc()?);
        metafusion_index::register(&ctx);
        url_tables::enable(&ctx);
        if !arguments.sharers.is_empty() {
            metafusion_index::share_among(&ctx, arguments.sharers.clone());
        }
        let io = match arguments.io {
            Io::Auto => "auto",
            Io::Direct => "direct",
            Io::Buffered => "buffered",
        };
        let journal = (!arguments.ignore_journal).to_string();
        let retired = arguments.retired_mdts.as_deref().unwrap_or_default();
        for (key, value) in [("io", io), ("journal", &journal), ("retired_mdts", retired)] {
            ctx.state_ref()
                .write()
                .config_mut()
                .options_mut()
                .set(&format!("metafusion.{key}"), value)?;
        }
        let monitor = metafusion::monitor(&ctx);
        ctx.register_udf(find::was_read(monitor.clone()));
        Ok(Self {
            format: arguments.format,
            timing: arguments.timing,
            ctx,
            monitor,
            runtime,
            signals: Signals::new().map_err(Error::Start)?,
            source: None,
            all_complete: true,
            started: Instant::now(),
        })
    }

    pub fn register(&mut self, source: Source) -> Result<()> {
        self.runtime.block_on(crate::source::register(&self.ctx, self.source.insert(source)))
    }

    /// Whether no answer so far has lacked unreadable inodes or directories.
    pub fn all_complete(&self) -> bool {
        self.all_complete
    }

    /// Runs the statements of `sql` until one fails.
    pub fn run(&mut self, sql: &str) -> Result<()> {
        let parser = self.ctx.state_ref().read().config_options().sql_parser.clone();
        let dialect = dialect_from_str(parser.dialect).unwrap_or_else(|| Box::new(GenericDialect));
        self.started = Instant::now();
        let tokens = checked_tokens(sql, &*dialect)?;
        for statement in
            DFParserBuilder::new(tokens).with_dialect(&*dialect).build()?.parse_statements()?
        {
            let (format, source) = (self.format, self.source.clone());
            match self.perform(|ctx, bar| execute(ctx, statement, source, format, bar)) {
                // A later statement may write a file.
                Err(error) if error.is_closed_pipe() => {}
                other => other?,
            }
        }
        Ok(())
    }

    /// Does one piece of work, and then tells what its scans found.
    pub fn perform<F: Future<Output = Result<()>> + Send + 'static>(
        &mut self,
        work: impl FnOnce(SessionContext, ProgressBar) -> F,
    ) -> Result<()> {
        let bar = progress::bar();
        let outcome = self.watch(work(self.ctx.clone(), bar.clone()), &bar);
        self.tell_findings();
        outcome?;
        if self.timing {
            tell(format_args!("took {:.6} s", self.started.elapsed().as_secs_f64()));
            self.started = Instant::now();
        }
        Ok(())
    }

    /// Waits, unless Ctrl-C comes.
    pub fn pause(&mut self, duration: Duration) -> Result<()> {
        let sleep = async move {
            tokio::time::sleep(duration).await;
            Ok(())
        };
        self.watch(sleep, &ProgressBar::hidden())?;
        self.started = Instant::now();
        Ok(())
    }

    /// Runs work on the runtime's threads. This thread shows progress, and waits for Ctrl-C.
    fn watch(
        &self,
        work: impl Future<Output = Result<()>> + Send + 'static,
        bar: &ProgressBar,
    ) -> Result<()> {
        let mut task = self.runtime.spawn(work);
        let outcome = self.runtime.block_on(async {
            tokio::select! {
                outcome = &mut task => outcome.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())),
                Ok(signal) = self.signals.next() => {
                    task.abort();
                    self.monitor.cancel();
                    let _ = tokio::time::timeout(TIME_TO_TIDY, &mut task).await;
                    Err(Error::Interrupted(signal))
                }
                never = progress::show(&self.monitor, bar) => match never {},
            }
        });
        self.signals.rest();
        bar.finish_and_clear();
        outcome
    }

    fn tell_findings(&mut self) {
        let report = self.monitor.take_report();
        report.notices.iter().for_each(|notice| tell(format_args!("warning: {notice}")));
        report.unreadable.iter().take(MAX_NAMED).for_each(tell);
        if report.unreadable_count > 0 {
            self.all_complete = false;
            let named = if report.unreadable.len() > MAX_NAMED {
                format!("; the first {MAX_NAMED} are above")
            } else {
                String::new()
            };
            tell(format_args!("{}{named}", report.summary()));
        }
    }
}

impl Drop for Session {
    /// Tasks that were cut short may outlive the program, and would not remove their spills.
    fn drop(&mut self) {
        for folder in self.ctx.runtime_env().disk_manager.temp_dir_paths() {
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

async fn execute(
    ctx: SessionContext,
    mut statement: Statement,
    source: Option<Source>,
    format: Format,
    bar: ProgressBar,
) -> Result<()> {
    from_first::select_all(&mut statement);
    let mut plan = ctx.state().statement_to_plan(statement).await?;
    let mut publish = None;
    if let LogicalPlan::Copy(copy) = &mut plan {
        flatten_for_csv(copy)?;
        publish = redirect(copy, source.as_ref())?;
    }
    let is_silent = matches!(plan, LogicalPlan::Ddl(_));
    let mut frame = ctx.execute_logical_plan(plan).await?;
    if let Some(publish) = publish {
        let count = frame.collect().await?;
        publish()?;
        frame = ctx.read_batches(count)?;
    }
    if is_silent || frame.schema().fields().is_empty() {
        return Ok(frame.collect().await.map(drop)?);
    }
    output::print(frame.execute_stream().await?, &ctx, format, bar).await
}

//! The physical plan of a scan of a [`Source`], and its streams.

use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::AcqRel};

use datafusion::arrow::array::RecordBatch;
use datafusion::common::Statistics;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::{DataSource, OpenArgs};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::metrics::{BaselineMetrics, ExecutionPlanMetricsSet, RecordOutput};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, EmptyRecordBatchStream};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use metafusion_schema::Projection;
use metafusion_sources::{Reader, Reading, Request, Scope, Source};
use tokio::sync::OnceCell;

use super::primary::{HardLinks, Identity};
use crate::blocking::{off_runtime, off_runtime_or_cancel};
use crate::findings::Findings;
use crate::settings::Settings;
use crate::{explain, to_datafusion};

#[derive(Clone)]
pub struct FilesSource {
    source: Arc<dyn Source>,
    output: Projection,
    /// Set if `is_primary` must be worked out.
    identity: Option<Identity>,
    scope: Scope,
    partitions: usize,
    metrics: ExecutionPlanMetricsSet,
}

impl FilesSource {
    pub fn new(
        source: Arc<dyn Source>,
        output: Projection,
        identity: Option<Identity>,
        scope: Scope,
        partitions: usize,
    ) -> Self {
        Self {
            // An inode's first name may lie outside the scope.
            scope: if source.can_prune() && identity.is_none() { scope } else { Scope::default() },
            partitions: partitions.max(1),
            metrics: ExecutionPlanMetricsSet::new(),
            identity,
            source,
            output,
        }
    }
}

impl fmt::Debug for FilesSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}

impl DataSource for FilesSource {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.open_with_args(OpenArgs::new(partition, context))
    }

    fn create_sibling_state(&self, _: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Execution::new(self, self.partitions))
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let schema = Arc::clone(self.output.schema());
        // Partitions that share no queue cannot divide the work, so the first does it all.
        let execution = match args.sibling_state.and_then(|state| state.downcast().ok()) {
            Some(shared) => shared,
            None if args.partition == 0 => Execution::new(self, 1),
            None => return Ok(Box::pin(EmptyRecordBatchStream::new(schema))),
        };
        let partition = Partition { execution, context: args.context, reader: None, rest: None };
        let batches = futures::stream::try_unfold(partition, async |mut it| {
            Ok(it.next().await?.map(|batch| (batch, it)))
        });
        let baseline = BaselineMetrics::new(&self.metrics, args.partition);
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            schema,
            batches.map_ok(move |batch: RecordBatch| batch.record_output(&baseline)),
        )))
    }

    fn fmt_as(&self, format: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let mut parts = vec![self.source.to_string(), explain::projection(self.output.schema())];
        parts.extend(
            (!self.scope.is_everything())
                .then(|| format!("only_under={}", self.scope.common_prefix())),
        );
        parts.extend(self.identity.as_ref().map(|_| "sorts_hard_links=true".into()));
        explain::write(&parts, format, f)
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions)
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(self.output.schema()))
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(Statistics::new_unknown(self.output.schema()).into())
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn metrics(&self) -> ExecutionPlanMetricsSet {
        self.metrics.clone()
    }

    fn try_swapping_with_projection(
        &self,
        _: &ProjectionExprs,
    ) -> Result<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }
}

/// What the partitions of one execution share.
struct Execution {
    plan: FilesSource,
    started: OnceCell<Result<Started, Arc<DataFusionError>>>,
    unfinished: AtomicUsize,
}

struct Started {
    reading: Arc<dyn Reading>,
    findings: Findings,
    hard_links: Option<HardLinks>,
}

impl Execution {
    fn new(plan: &FilesSource, partitions: usize) -> Arc<Self> {
        Arc::new(Self {
            plan: plan.clone(),
            started: OnceCell::new(),
            unfinished: partitions.into(),
        })
    }

    async fn start(&self, context: &Arc<TaskContext>) -> Result<&Started> {
        let start = async || {
            let FilesSource { source, output, identity, scope, .. } = self.plan.clone();
            let findings = Findings::of(context.session_config().options());
            let request = Request {
                projection: identity.as_ref().map_or(output, |identity| identity.input.clone()),
                scope,
                share: Settings::of(context.session_config().options()).share,
                batch_rows: context.session_config().batch_size(),
                monitor: findings.monitor.clone(),
            };
            let reading =
                off_runtime(move || source.start(request)).await?.map_err(to_datafusion)?;
            Ok(Started {
                reading,
                findings,
                hard_links: identity.map(|it| HardLinks::start(&it, context)),
            })
        };
        let started = self.started.get_or_init(async || start().await.map_err(Arc::new)).await;
        started.as_ref().map_err(DataFusionError::from)
    }
}

struct Partition {
    execution: Arc<Execution>,
    context: Arc<TaskContext>,
    reader: Option<Box<dyn Reader>>,
    /// In the last partition to finish reading: the rows that were held back.
    rest: Option<BoxStream<'static, Result<RecordBatch>>>,
}

impl Partition {
    async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let Started { reading, findings, hard_links } = self.execution.start(&self.context).await?;
        loop {
            if let Some(rest) = &mut self.rest {
                return rest
                    .try_next()
                    .await?
                    .map_or_else(|| findings.raise().map(|()| None), |batch| Ok(Some(batch)));
            }
            let mut reader = self.reader.take().unwrap_or_else(|| Arc::clone(reading).reader());
            let (outcome, reader) =
                off_runtime_or_cancel(|| reading.cancel(), move || (reader.next_batch(), reader))
                    .await?;
            let Some(mut batch) = outcome.map_err(to_datafusion)? else {
                drop(reader);
                if self.execution.unfinished.fetch_sub(1, AcqRel) > 1 {
                    return Ok(None);
                }
                self.rest = Some(
                    hard_links
                        .as_ref()
                        .map_or_else(|| futures::stream::empty().boxed(), HardLinks::finish),
                );
                continue;
            };
            self.reader = Some(reader);
            if let Some((hard_links, identity)) =
                hard_links.as_ref().zip(self.execution.plan.identity.as_ref())
            {
                let [others, held] = identity.split(&batch)?;
                hard_links.hold(&held).await?;
                batch = others;
            }
            if batch.num_rows() > 0 {
                return Ok(Some(batch));
            }
        }
    }
}

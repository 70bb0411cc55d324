//! The leaf of a plan that stands for work on the workers. It has a partition for each.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::Statistics;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::datasource::source::{DataSource, OpenArgs};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::DisplayFormatType;
use datafusion::physical_plan::aggregates::AggregateExec;
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::{EmptyRecordBatchStream, RecordBatchStreamAdapter};
use futures::{StreamExt, TryStreamExt};
use metafusion::extension::{Gather, Identity};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::client::Batches;
use crate::error::refused;
use crate::hard_links::Diverted;
use crate::lease::Lease;
use crate::link::on_network;
use crate::portable::Above;
use crate::scan::Scan;
use crate::task::{Request, Task, write_rows};
use crate::{Cluster, Plan, owners};

type LeaseCell = OnceCell<Result<Arc<Lease>, Arc<DataFusionError>>>;

/// What the partitions of one execution share.
#[derive(Default)]
struct Shared {
    /// With one lease, the OSTs are read once.
    lease: Mutex<Weak<LeaseCell>>,
    diverted: Diverted,
}

#[derive(Clone, Debug)]
pub struct Remote {
    pub cluster: Cluster,
    pub workers: Vec<usize>,
    pub scan: Scan,
    pub above: Above,
    pub shown_filters: Vec<String>,
    pub identity: Option<Identity>,
}

impl Remote {
    /// The same, with the work of one more operator, if that can be sent.
    pub fn under(&self, operator: &Plan) -> Option<Self> {
        // A worker that stopped early would leave out names that decide which one is first.
        let has_limit = |it: &AggregateExec| it.limit_options().is_some();
        let may_stop = operator.fetch().is_some() || operator.downcast_ref().is_some_and(has_limit);
        if may_stop && self.identity.is_some() && !operator.is::<SortExec>() {
            return None;
        }
        Some(Self { above: self.above.under(operator)?, ..self.clone() })
    }

    /// The cells of the index of its rows.
    pub fn gathered(&self, gather: &Gather) -> Self {
        Self { scan: self.scan.clone().gathered(gather), ..self.clone() }
    }

    fn schema(&self) -> SchemaRef {
        if self.scan.cells.is_some() { Gather::schema() } else { self.above.plan.schema() }
    }

    async fn start(
        self,
        worker: usize,
        shared: Arc<Shared>,
        context: Arc<TaskContext>,
    ) -> Result<Batches> {
        let cell = {
            let mut known = shared.lease.lock();
            let cell = known.upgrade().unwrap_or_default();
            *known = Arc::downgrade(&cell);
            cell
        };
        let (clients, config) = (&self.cluster.clients, context.session_config().options());
        let take = async || self.cluster.lease(config).await.map_err(Arc::new);
        let lease =
            Arc::clone(cell.get_or_init(async || take().await.map(Arc::new)).await.as_ref()?);
        let columns = write_rows(&RecordBatch::new_empty(self.schema()), Vec::new())?;
        let request = Request::Scan(Scan { worker, columns, ..self.scan.clone() }.into());
        let payload = self.above.encoded.clone();
        let mut rows = clients[worker].run(Task { payload, ..lease.task(request) });
        if let Some(identity) = &self.identity {
            let replies = clients[worker].replies(lease.task(Request::HardLinks));
            let kept = shared.diverted.keep(replies, identity, self.workers.len(), &context);
            rows = futures::stream::select(rows, kept).boxed();
        }
        // The worker must be answered even while no one reads its rows.
        let answering =
            on_network(owners::answer(clients[worker].clone(), lease.task(Request::Owners)));
        let rows = until_end_of(rows, answering);
        let end = async move {
            lease.conclude(&self.cluster, [worker], context.session_config().options()).await?;
            drop((cell, lease));
            let marked = self.identity.as_ref().map(|it| shared.diverted.finish(it)).transpose()?;
            Result::<Batches>::Ok(match marked.flatten() {
                Some(rows) => self.scan.output(&self.above, rows, context).await?.boxed(),
                None => futures::stream::empty().boxed(),
            })
        };
        Ok(rows.chain(futures::stream::once(end).try_flatten()).boxed())
    }
}

/// The rows, or the error of some work that lasts as long as they do.
fn until_end_of(
    rows: Batches,
    work: impl Future<Output = Result<RecordBatch>> + Send + 'static,
) -> Batches {
    let rows = rows.map(Some).chain(futures::stream::iter([None]));
    let both = futures::stream::select(rows, futures::stream::once(work).map(Some));
    both.scan((), |(), item| std::future::ready(item)).boxed()
}

impl DataSource for Remote {
    fn open(
        &self,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        self.open_with_args(OpenArgs::new(partition, context))
    }

    fn create_sibling_state(&self, _: &ConfigOptions) -> Option<Arc<dyn Any + Send + Sync>> {
        Some(Arc::new(Shared::default()))
    }

    fn open_with_args(&self, args: OpenArgs) -> Result<SendableRecordBatchStream> {
        let schema = self.schema();
        let Some(&worker) = self.workers.get(args.partition) else {
            return Ok(Box::pin(EmptyRecordBatchStream::new(schema)));
        };
        let shared = args.sibling_state.and_then(|it| it.downcast().ok());
        let shared = shared.ok_or_else(|| refused("the workers' partitions must run together"))?;
        let batches =
            futures::stream::once(self.clone().start(worker, shared, args.context)).try_flatten();
        let checked = batches.map(move |batch| {
            let (_, columns, rows) = batch?.into_parts();
            Ok(RecordBatch::try_new_with_options(
                Arc::clone(&schema),
                columns,
                &RecordBatchOptions::new().with_row_count(Some(rows)),
            )?)
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), checked)))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let chain = std::iter::successors(Some(&self.above.plan), |it| it.children().pop());
        let operators: Vec<_> =
            chain.filter(|it| !it.children().is_empty()).map(|it| it.name()).collect();
        let (table, count) = (&self.scan.origin, self.workers.len());
        write!(
            f,
            "{table}, workers={count}, filters=[{}], on_workers=[{}]",
            self.shown_filters.join(", "),
            operators.join(", ")
        )
    }

    /// With one partition, an aggregate would have no partial step to send.
    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.workers.len().max(2))
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(self.schema())
    }

    fn partition_statistics(&self, _: Option<usize>) -> Result<Arc<Statistics>> {
        Ok(Statistics::new_unknown(&self.schema()).into())
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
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

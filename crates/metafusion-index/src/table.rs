//! A version's rows, or its index, as a table. The tree skips files, and DataFusion row groups.

use std::collections::HashSet;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, BooleanArray, Int64Array, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::pruning::PruningStatistics;
use datafusion::common::stats::Precision;
use datafusion::common::{Column, DFSchema, ScalarValue, Statistics};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::parquet::DefaultParquetFileReaderFactory;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::DataFusionError;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_optimizer::pruning::PruningPredicateBuilder;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use metafusion::extension::stands_alone;

use crate::storage::Storage;
use crate::tree::{self, Node};
use crate::{Result, Version};

#[derive(Debug)]
pub struct SnapshotTable {
    storage: Storage,
    root: Node,
    schema: SchemaRef,
    is_index: bool,
}

impl SnapshotTable {
    pub fn files(storage: &Storage, version: Version) -> Result<Arc<dyn TableProvider>> {
        let schema = version.layout.schema()?;
        Ok(Arc::new(Self { storage: storage.clone(), root: version.root, schema, is_index: false }))
    }

    pub fn aggregates(storage: &Storage, version: Version) -> Result<Arc<dyn TableProvider>> {
        let schema = version.layout.aggregate()?.partial().schema();
        Ok(Arc::new(Self { storage: storage.clone(), root: version.root, schema, is_index: true }))
    }

    async fn nodes_for(&self, session: &dyn Session, filters: &[Expr]) -> Result<Vec<Node>> {
        let schema = DFSchema::try_from(Arc::clone(&self.schema))?;
        let filter =
            conjunction(filters.to_vec()).map(|it| session.create_physical_expr(it, &schema));
        let pruning = filter.transpose()?.and_then(|filter| {
            PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema)).build(filter)
        });
        let choose = |nodes: &mut Vec<Node>| {
            if let Some(pruning) = &pruning {
                let mut may_match = pruning.prune(&Bounds { table: self, nodes })?.into_iter();
                nodes.retain(|_| may_match.next().unwrap_or(true));
            }
            Ok(())
        };
        self.storage.nodes(&self.root, choose).await
    }
}

#[async_trait]
impl TableProvider for SnapshotTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>, DataFusionError> {
        use TableProviderFilterPushDown::{Inexact, Unsupported};
        Ok(filters
            .iter()
            .map(|filter| if stands_alone(filter) { Inexact } else { Unsupported })
            .collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let (nodes, mut statistics) =
            (self.nodes_for(session, filters).await?, Statistics::new_unknown(&self.schema));
        let objects = if self.is_index {
            tree::aggregates(nodes)
        } else {
            let leaves = tree::leaves_among(nodes);
            statistics.num_rows =
                Precision::Exact(leaves.iter().map(|leaf| leaf.rows as usize).sum());
            tree::bodies(leaves)
        };
        if objects.is_empty() {
            return Ok(Arc::new(EmptyExec::new(datafusion::common::project_schema(
                &self.schema,
                projection,
            )?)));
        }
        let files =
            objects.into_iter().map(|object| PartitionedFile::new(object.name, object.bytes));
        let groups =
            FileGroup::new(files.collect()).split_files(session.config().target_partitions());
        let source = ParquetSource::new(Arc::clone(&self.schema))
            .with_table_parquet_options(session.table_options().parquet.clone())
            .with_metadata_size_hint(32 << 10)
            .with_parquet_file_reader_factory(Arc::new(DefaultParquetFileReaderFactory::new(
                self.storage.objects.clone(),
            )));
        // The factory does all the reading, so the store need not be registered under a URL.
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(statistics)
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }
}

/// The bounds of some nodes below the root.
struct Bounds<'a> {
    table: &'a SnapshotTable,
    nodes: &'a [Node],
}

impl Bounds<'_> {
    fn side(&self, name: &str, side: usize) -> Option<ArrayRef> {
        let texts = |text: &dyn Fn(&Node) -> Option<String>| -> ArrayRef {
            Arc::new(StringArray::from_iter(self.nodes.iter().map(text)))
        };
        let data_type = self.table.schema.field_with_name(name).ok()?.data_type();
        Some(match name {
            // Their part of the index is of directories within their paths.
            "principal" if self.table.is_index => {
                texts(&|node| Some(format!("dir::{}", node.paths()[side])))
            }
            "key" if self.table.is_index => texts(&|node| Some(node.paths()[side].into())),
            "kind" if self.table.is_index => texts(&|_| Some("dir".into())),
            _ if self.table.is_index => return None,
            _ if data_type.is_string() => texts(&|node| Some(node.texts.get(name)?[side].clone())),
            _ => {
                let numbers = self.nodes.iter().map(|node| Some(node.numbers.get(name)?[side]));
                cast(&Int64Array::from_iter(numbers), data_type).ok()?
            }
        })
    }
}

impl PruningStatistics for Bounds<'_> {
    fn min_values(&self, column: &Column) -> Option<ArrayRef> {
        self.side(&column.name, 0)
    }

    fn max_values(&self, column: &Column) -> Option<ArrayRef> {
        self.side(&column.name, 1)
    }

    fn num_containers(&self) -> usize {
        self.nodes.len()
    }

    fn null_counts(&self, _: &Column) -> Option<ArrayRef> {
        None
    }

    fn row_counts(&self) -> Option<ArrayRef> {
        None
    }

    /// This serves lists that are too long to be compared item by item.
    fn contained(&self, column: &Column, values: &HashSet<ScalarValue>) -> Option<BooleanArray> {
        let mut texts =
            values.iter().map(|value| value.try_as_str()?).collect::<Option<Vec<_>>>()?;
        texts.sort_unstable();
        let holds_none = |node: &Node| {
            let [least, most] = node.texts.get(&column.name).filter(|_| !self.table.is_index)?;
            let next = texts.get(texts.partition_point(|text| *text < least.as_str()));
            next.is_none_or(|text| *text > most.as_str()).then_some(false)
        };
        Some(self.nodes.iter().map(holds_none).collect())
    }
}

//! A version's rows, or its index, as a table. The tree skips files, and DataFusion row groups.

use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::stats::Precision;
use datafusion::common::{DFSchema, Statistics, project_schema};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::datasource::physical_plan::{FileGroup, FileScanConfigBuilder, ParquetSource};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::DataFusionError;
use datafusion::execution::SessionState;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion::functions_nested::expr_fn::array_empty;
use datafusion::logical_expr::utils::conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType, ident, lit};
use datafusion::physical_optimizer::pruning::{PruningPredicate, PruningPredicateBuilder};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::empty::EmptyExec;
use datafusion::prelude::SessionContext;
use metafusion::Report;
use metafusion::extension::{deliver, max_depth, share, stands_alone};

use crate::bounds::{Bounds, Of};
use crate::storage::{Object, Storage};
use crate::tags::{RuleBook, TAGS, TaggedScan};
use crate::tree::{self, Node};
use crate::{Result, Version};

#[derive(Clone, Debug)]
pub struct SnapshotTable {
    pub schema: SchemaRef,
    storage: Storage,
    version: Version,
    book: Option<Arc<RuleBook>>,
    is_index: bool,
}

pub fn whole_file(object: Object) -> PartitionedFile {
    PartitionedFile::new(object.name, object.bytes)
}

impl SnapshotTable {
    /// The rows of a version, and its index.
    pub async fn both(storage: &Storage, version: Version) -> Result<[Arc<dyn TableProvider>; 2]> {
        let (schema, book) =
            (version.schema()?, storage.rule_book(&version.root).await?.map(Arc::new));
        let index = version.layout.aggregate()?.partial().schema();
        let files = Self { schema, storage: storage.clone(), version, book, is_index: false };
        Ok([Arc::new(files.clone()), Arc::new(Self { schema: index, is_index: true, ..files })])
    }

    /// The rules, if the table has tags.
    fn book(&self) -> Option<&RuleBook> {
        self.book.as_deref().filter(|_| !self.is_index)
    }

    /// A scan of some of its Parquet files.
    pub fn read(
        &self,
        session: &dyn Session,
        files: Vec<PartitionedFile>,
        projection: Option<&Vec<usize>>,
        rows: Option<usize>,
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        if files.is_empty() {
            return Ok(Arc::new(EmptyExec::new(project_schema(&self.schema, projection)?)));
        }
        let groups = FileGroup::new(files).split_files(session.config().target_partitions());
        let source = ParquetSource::new(Arc::clone(&self.schema))
            .with_table_parquet_options(session.table_options().parquet.clone())
            .with_pushdown_filters(true)
            .with_metadata_size_hint(32 << 10)
            .with_parquet_file_reader_factory(self.storage.parquet_readers());
        let rows = rows.map_or(Precision::Absent, Precision::Exact);
        // The factory does all the reading, so the store need not be registered under a URL.
        let scan = FileScanConfigBuilder::new(ObjectStoreUrl::local_filesystem(), Arc::new(source))
            .with_file_groups(groups)
            .with_statistics(Statistics::new_unknown(&self.schema).with_num_rows(rows))
            .with_projection_indices(projection.cloned())?
            .with_limit(limit);
        Ok(DataSourceExec::from_data_source(scan.build()))
    }

    /// The index of a version whose rules are newer than some of its files. The rows of the tags are
    /// worked out afresh.
    async fn index_with_fresh_tags(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let Some(state) = session.as_any().downcast_ref::<SessionState>() else {
            return datafusion::common::plan_err!("re-tag the store, or use a SessionContext");
        };
        let (ctx, is_tag) =
            (SessionContext::new_with_state(state.clone()), ident("kind").eq(lit("tag")));
        let files = Self { schema: self.version.schema()?, is_index: false, ..self.clone() };
        let tagged = ctx.read_table(Arc::new(files))?.filter(!array_empty(ident(TAGS)))?;
        let fresh = self.version.layout.aggregate()?.max_depth(0).scan(tagged).await?.index;
        let stored = ctx.read_table(Arc::new(Self { book: None, ..self.clone() }))?;
        let all = stored.filter(!is_tag.clone())?.union(fresh.filter(is_tag)?)?;
        let wanted = project_schema(&self.schema, projection)?;
        all.select(wanted.fields().iter().map(|it| ident(it.name())))?.create_physical_plan().await
    }

    fn pruning(
        &self,
        session: &dyn Session,
        filters: &[Expr],
    ) -> Result<Option<Arc<PruningPredicate>>> {
        let schema = DFSchema::try_from(Arc::clone(&self.schema))?;
        let filter =
            conjunction(filters.to_vec()).map(|it| session.create_physical_expr(it, &schema));
        Ok(filter.transpose()?.and_then(|filter| {
            PruningPredicateBuilder::new().with_file_schema(Arc::clone(&self.schema)).build(filter)
        }))
    }

    async fn nodes_for(
        &self,
        pruning: Option<&PruningPredicate>,
        tagged: Option<&TaggedScan<'_>>,
        depth: Option<usize>,
    ) -> Result<Vec<Node>> {
        let choose = |nodes: &mut Vec<Node>| {
            nodes.retain(|node| depth.is_none_or(|it| node.shared_depth() < it));
            nodes.retain(|node| tagged.is_none_or(|it| it.may_match(node)));
            if let Some(pruning) = pruning {
                let of = if self.is_index { Of::Directories } else { Of::Files };
                let mut may_match =
                    pruning.prune(&Bounds { schema: &self.schema, of, nodes })?.into_iter();
                nodes.retain(|_| may_match.next().unwrap_or(true));
            }
            Ok(())
        };
        self.storage.nodes(&self.version.root, choose).await
    }

    /// Whether the filters let through any row of a tag.
    fn wants_tags(&self, pruning: Option<&PruningPredicate>) -> Result<bool> {
        let bounds = Bounds {
            schema: &self.schema,
            of: Of::Tags,
            nodes: std::slice::from_ref(&self.version.root),
        };
        Ok(pruning.map(|it| it.prune(&bounds)).transpose()?.is_none_or(|it| it[0]))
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
        let support = |filter: &&Expr| match self.book() {
            _ if !stands_alone(filter) => TableProviderFilterPushDown::Unsupported,
            Some(book) if book.decides(filter) => TableProviderFilterPushDown::Exact,
            _ => TableProviderFilterPushDown::Inexact,
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>, DataFusionError> {
        let share = share(session.config_options());
        if self.version.gaps > 0 {
            let Version { number, gaps, .. } = self.version;
            let notice = format!(
                "version {number} may lack rows, or have old ones: directories, inodes or records that its scans could not read: {gaps}"
            );
            deliver(
                Report { notices: vec![notice], ..Report::default() },
                session.config_options(),
            )?;
        }
        let (root, output) = (&self.version.root, project_schema(&self.schema, projection)?);
        let tagged =
            self.book().and_then(|book| TaggedScan::new(self, book, session, &output, filters));
        if let Some(count) = tagged
            .as_ref()
            .filter(|_| share.is_none())
            .map(|it| it.count(root))
            .transpose()?
            .flatten()
        {
            return Ok(count);
        }
        let pruning = self.pruning(session, filters)?;
        let has_old_tags = self.book.as_ref().is_some_and(|book| root.edition < book.edition);
        if self.is_index && has_old_tags && self.wants_tags(pruning.as_deref())? {
            return self.index_with_fresh_tags(session, projection).await;
        }
        let depth =
            filters.iter().filter(|_| self.is_index).filter_map(|it| max_depth(it, "key")).min();
        let nodes = self.nodes_for(pruning.as_deref(), tagged.as_ref(), depth).await?;
        let files = |objects: Vec<Object>| objects.into_iter().map(whole_file).collect();
        if self.is_index {
            return self.read(session, files(tree::aggregates(nodes)), projection, None, limit);
        }
        let leaves = tree::leaves_among(nodes).into_iter().enumerate();
        let leaves: Vec<_> =
            leaves.filter(|it| share.is_none_or(|share| share.has(it.0))).map(|it| it.1).collect();
        if let Some(tagged) = tagged {
            return tagged.plan(leaves);
        }
        let rows = leaves.iter().map(|leaf| leaf.rows as usize).sum();
        self.read(session, files(tree::bodies(leaves)), projection, Some(rows), limit)
    }
}

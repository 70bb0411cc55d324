use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::Result;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::{
    BinaryExpr, Expr, Operator, TableProviderFilterPushDown, TableType,
};
use datafusion::physical_plan::ExecutionPlan;
use metafusion_schema::{FileColumn, Projection};
use metafusion_sources::{Globs, Gufi, Listing, Scope, Source, Walk};

use super::bucket::{self, Bucket};
use super::primary::Identity;
use super::source::FilesSource;
use super::store::Remote;
use crate::constraint::{Texts, Values, stands_alone};
use crate::functions::DEPTH;
use crate::settings::Settings;

/// The `files` table of a [`Gufi`] index, a [`Listing`], a [`Walk`] or a bucket. Each query reads
/// the source afresh.
///
/// ```
/// # fn main() -> datafusion::error::Result<()> {
/// # let ctx = datafusion::prelude::SessionContext::new();
/// use metafusion::{FilesTable, Walk};
///
/// let table = FilesTable::from(Walk::new("/home").one_file_system(true));
/// ctx.register_table("files", std::sync::Arc::new(table))?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct FilesTable {
    origin: Origin,
    schema: SchemaRef,
    globs: Option<Globs>,
}

#[derive(Clone)]
enum Origin {
    Local(Arc<dyn Source>),
    /// These two find their object store in the session that runs them.
    RemoteListing(Box<Listing>),
    Bucket(String),
}

impl FilesTable {
    /// The objects under a URL such as `s3://bucket/prefix`.
    pub fn bucket(url: impl Into<String>) -> Self {
        Self::new(&[bucket::ETAG_COLUMN.into()], Origin::Bucket(url.into()))
    }

    /// Lets scans pass over what cannot match `globs`. They may still give some such rows.
    #[must_use]
    pub fn pruned_by(self, globs: Globs) -> Self {
        Self { globs: Some(globs), ..self }
    }

    /// Whether its rows can have a value in a shared column, other than those of the path.
    pub fn knows(&self, column: FileColumn) -> bool {
        match &self.origin {
            Origin::Local(source) => source.knows(column),
            Origin::RemoteListing(listing) => listing.knows(column),
            Origin::Bucket(_) => bucket::is_known(column),
        }
    }

    /// What works out `is_primary` for a scan of some columns, if that takes any work.
    pub fn hard_links(&self, projection: Option<&Vec<usize>>) -> Result<Option<Identity>> {
        let output = self.projection(projection)?;
        let is_needed = self.knows(FileColumn::Fid) && output.has(FileColumn::IsPrimary);
        is_needed.then(|| Identity::new(&self.schema, &output)).transpose()
    }

    fn projection(&self, positions: Option<&Vec<usize>>) -> Result<Projection> {
        let positions =
            positions.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        Ok(Projection::new(&self.schema, positions)?)
    }

    fn new(own_columns: &[String], origin: Origin) -> Self {
        Self { origin, schema: Projection::schema_with(own_columns).into(), globs: None }
    }

    fn local(source: impl Source) -> Self {
        Self::new(&source.own_columns(), Origin::Local(Arc::new(source)))
    }

    fn source(&self, runtime: &RuntimeEnv) -> Result<Arc<dyn Source>> {
        Ok(match &self.origin {
            Origin::Local(source) => Arc::clone(source),
            Origin::RemoteListing(listing) => Arc::new(
                listing
                    .clone()
                    .with_storage(Arc::new(Remote::connect(listing.location(), runtime)?)),
            ),
            Origin::Bucket(url) => Arc::new(Bucket::new(url, Remote::connect(url, runtime)?)),
        })
    }

    fn scope(&self, session: &dyn Session, filters: &[Expr]) -> Result<Scope> {
        let schema = DFSchema::try_from(Arc::clone(&self.schema))?;
        let mut allowed = Vec::new();
        for filter in filters {
            let filter = session.create_physical_expr(filter.clone(), &schema)?;
            allowed.push(Texts::allowed_by(&filter, &|column| {
                column.index() == FileColumn::Path as usize
            }));
        }
        Ok(Texts::all(allowed)
            .map(|texts| Scope::new(texts.exact, texts.prefixes))
            .unwrap_or_default()
            .matching(self.globs.clone())
            .down_to(filters.iter().filter_map(|it| max_depth(it, FileColumn::Path.name())).min()))
    }
}

/// The limit in `path_depth(column) <= n`.
pub fn max_depth(filter: &Expr, column: &str) -> Option<usize> {
    let Expr::BinaryExpr(BinaryExpr { left, op: Operator::LtEq, right }) = filter else {
        return None;
    };
    match (&**left, &**right) {
        (Expr::ScalarFunction(call), &Expr::Literal(ScalarValue::Int64(Some(depth)), _))
            if call.name() == DEPTH && call.args[0].try_as_col()?.name == column =>
        {
            depth.try_into().ok()
        }
        _ => None,
    }
}

impl From<Gufi> for FilesTable {
    fn from(gufi: Gufi) -> Self {
        Self::local(gufi)
    }
}

impl From<Walk> for FilesTable {
    fn from(walk: Walk) -> Self {
        Self::local(walk)
    }
}

impl From<Listing> for FilesTable {
    fn from(listing: Listing) -> Self {
        if listing.location().contains("://") {
            return Self::new(&listing.own_columns(), Origin::RemoteListing(listing.into()));
        }
        Self::local(listing)
    }
}

impl fmt::Debug for FilesTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Local(source) => source.fmt(f),
            Origin::RemoteListing(listing) => write!(f, "{listing}"),
            Origin::Bucket(url) => write!(f, "bucket={url}"),
        }
    }
}

#[async_trait]
impl TableProvider for FilesTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> Result<Vec<TableProviderFilterPushDown>> {
        let support = |filter: &&Expr| {
            let is_on_path =
                filter.column_refs().iter().any(|column| column.name == FileColumn::Path.name());
            match is_on_path && stands_alone(filter) {
                true => TableProviderFilterPushDown::Inexact,
                false => TableProviderFilterPushDown::Unsupported,
            }
        };
        Ok(filters.iter().map(support).collect())
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        // A share cannot tell, so that is left to whoever joins the shares.
        let identity = self
            .hard_links(projection)?
            .filter(|_| Settings::of(session.config_options()).share.is_none());
        let (source, scope) = (self.source(session.runtime_env())?, self.scope(session, filters)?);
        let partitions = if matches!(self.origin, Origin::Bucket(_)) {
            1
        } else {
            session.config().target_partitions()
        };
        Ok(DataSourceExec::from_data_source(FilesSource::new(
            source,
            self.projection(projection)?,
            identity,
            scope,
            partitions,
        )))
    }
}
